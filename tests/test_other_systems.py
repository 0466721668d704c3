"""What differs on macOS and on a lean kernel, shown with stand-ins for those."""

import contextlib
import subprocess

import psutil

from supervisor.features.network import kernel
from supervisor.runtime import process_tree
from supervisor.runtime.database import Database


def test_a_process_whose_environment_cannot_be_read_is_passed_over(monkeypatch):
    def fail(process):
        raise SystemError

    monkeypatch.setattr(psutil.Process, "environ", fail)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as child:
        tree = process_tree.ProcessTree(process_tree.new_marker(), child.pid)
        assert [each.pid for each in tree.members()] == [child.pid]


def test_a_durable_write_asks_macos_to_reach_the_disk(tmp_path):
    with contextlib.closing(Database(tmp_path / "file", ["CREATE TABLE t (a)"])) as database:
        asked = database.write_now(
            lambda db: db.execute("PRAGMA fullfsync").fetchone(), durable=True
        )
        assert asked == (1,)


def test_a_kernel_without_reject_drops(monkeypatch, tmp_path):
    (nft := tmp_path / "nft").write_text(
        '#!/bin/sh\n/bin/cat > "$0.rules"; ! /bin/grep -q reject "$0.rules"'
    )
    nft.chmod(0o755)
    monkeypatch.setattr(kernel, "_nft", lambda: str(nft))
    kernel.confine(1234, tmp_path)
    assert "drop" in (tmp_path / "nft.rules").read_text()
