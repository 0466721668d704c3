"""Deleting and measuring folders that an agent has filled. Everything here blocks."""

import subprocess
from pathlib import Path

SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"

_ENV = {"PATH": SYSTEM_PATH}


def remove(path: Path) -> None:
    """Delete whatever is there, however deep, and even if it is read-only, as Go's cache is."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    script = 'rm -rf "$0" 2>/dev/null || { chmod -R u+rwX "$0" 2>/dev/null; rm -rf "$0"; }'
    command = ["/bin/sh", "-c", script, str(path)]
    if said := subprocess.run(command, env=_ENV, capture_output=True, errors="replace").stderr:
        raise OSError(said.strip().rpartition("\n")[2][-300:])


def size_of(folder: Path) -> int:
    """The bytes that it takes on the disk, as far as it can be read."""
    said = subprocess.run(["du", "-sk", folder], env=_ENV, capture_output=True).stdout
    return int(said.split()[0]) * 1024 if said else 0
