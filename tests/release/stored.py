"""A project as the release 9e04757 left it, with every file of its state.

Its folder has the databases as SQL text, the snapshots' git objects, and in `seen.json` what the
release answered about them. Whatever expires was made under a clock that was fifty years ahead.
"""

import contextlib
import json
import sqlite3
import subprocess
from pathlib import Path

RELEASE = Path(__file__).with_name("9e04757")
SEEN = json.loads((RELEASE / "seen.json").read_text())
FILES = {
    ".gitignore": "log\nmethods\n.env\n",
    ".env": "A=1\n",
    "a.txt": "one\n",
    "notes.md": "mine\nmore\n",
}


def lay_out(folder):
    for name, text in FILES.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o644)
    (folder / "link").symlink_to("a.txt")
    (folder / "empty").mkdir()

    (state := folder / ".supervisor").mkdir(0o700)
    for file in RELEASE.glob("*.sql"):
        with contextlib.closing(sqlite3.connect(state / f"{file.stem}.sqlite3")) as database:
            database.executescript(file.read_text())
    for name in SEEN["markers"]:
        (state / name).touch()

    git = ["git", "--git-dir", folder / ".supervisor-agent/snapshots.git"]
    (folder / ".supervisor-agent").mkdir(0o700)
    subprocess.run([*git, "init", "--quiet", "--bare", "--template="], check=True)
    for kind, content in json.loads((RELEASE / "snapshots.json").read_text()):
        command = [*git, "hash-object", "-w", "-t", kind, "--stdin"]
        subprocess.run(command, input=content.encode("latin-1"), check=True, capture_output=True)
    return folder
