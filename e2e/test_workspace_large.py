"""A very large file, and a disk that is really full. The second needs root."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.workspace.project import SHELL_AGENT, interact, state_of, statuses, workers_of

GIGABYTE = 2**30
# It prints the most memory that the command used, in kB.
MEASURED = (
    "import sys; from pathlib import Path; from supervisor.cli import main;"
    "main(sys.argv[1:], standalone_mode=False);"
    "print(Path('/proc/self/status').read_text().split('VmHWM:')[1].split()[0])"
)


def peak_mb(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def digest(file):
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").digest()


def test_a_gigabyte_goes_there_and_back_in_constant_memory(launch, server, tmp_path):
    supervisor = launch(SHELL_AGENT + "[workspace]", server=server).ready()
    before, noise = peak_mb(supervisor.inspect), os.urandom(2**20 - 8)
    files = [tmp_path / "sent", supervisor.folder / "sent", tmp_path / "back"]
    with files[0].open("wb") as file:
        file.writelines(number.to_bytes(8) + noise for number in range(1024))
    try:
        for arguments in (["put", "sent"], ["get", "sent", "back"]):
            command = [sys.executable, "-c", MEASURED, *arguments, "--url", supervisor.url]
            printed = subprocess.check_output(command, cwd=tmp_path, text=True)
            assert str(GIGABYTE) in printed
            assert int(printed.split()[-1]) < 100_000
            assert max(map(peak_mb, workers_of(supervisor.inspect))) < 40
        assert peak_mb(supervisor.inspect) < before + 20
        assert len(set(map(digest, files))) == 1
    finally:
        for file in files:
            file.unlink(missing_ok=True)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_leaves_the_old_file_whole(small_disk, launch, server):
    supervisor = launch(SHELL_AGENT + f'cwd = "{small_disk}"\n[workspace]', server=server).ready()
    (small_disk / "a").write_text("old")
    response = supervisor.http.put("/_supervisor/files/a", content=bytes(50_000_000))
    assert (response.status_code, response.json()["code"]) == (507, "disk_full")
    assert state_of(small_disk) == {"a": (0o100644, b"old")}


def test_an_undo_on_a_full_disk_changes_nothing_and_works_later(small_disk, launch):
    supervisor = launch(SHELL_AGENT + f'cwd = "{small_disk}"\n[workspace]').ready()
    (small_disk / "large").write_bytes(os.urandom(3_000_000))
    before = state_of(small_disk)
    ident = interact(supervisor, "rm large; touch added")
    (small_disk / "filler").write_bytes(bytes(3_000_000))
    assert "No space left" in supervisor.refusal("workspace_undo", interactionId=ident)
    (small_disk / "filler").unlink()
    assert list(state_of(small_disk)) == ["added"]
    supervisor.call("workspace_undo", interactionId=ident)
    assert state_of(small_disk) == before


def test_snapshots_with_no_room_warn_and_work_again_later(small_disk, launch, tmp_path):
    (work := tmp_path / "work").mkdir()
    folders = f'cwd = "{work}"\ndata_dir = "{small_disk}/data"\n'
    supervisor = launch(SHELL_AGENT + folders + "[workspace]").ready()
    interact(supervisor, "head -c 5000000 /dev/urandom > large")
    assert "max_snapshots_mb" in " ".join(supervisor.agent()["warnings"])
    (work / "large").unlink()
    ident = interact(supervisor, "echo 1 > small")
    assert statuses(supervisor.call("workspace_diff", interactionId=ident)) == {"small": "added"}
    assert not supervisor.agent()["warnings"]
