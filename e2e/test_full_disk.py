"""The history on a real disk that fills up."""

import contextlib
import subprocess

import psutil
import pytest

from tests.support.running import eventually

SETTINGS = 'state_dir = "disk/state"\n[agent]\nkind = "command"\ncommand = "sh"'


@pytest.fixture
def disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=6m", "tmpfs", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    with contextlib.suppress(OSError), (disk / "filler").open("ab", buffering=0) as file:
        while file.write(bytes(512)):
            pass


def start(supervisor, script):
    return supervisor.call("interaction_start", input=script)


def test_a_result_that_does_not_fit_ends_with_the_cause_and_a_warning(disk, launch):
    supervisor = launch(SETTINGS, folder=disk.parent).ready()
    large = start(supervisor, "head -c 1000000 /dev/zero")  # As JSON, it fills the whole disk.
    assert "disk is full" in supervisor.refusal("interaction_await", **large)
    assert supervisor.call("interaction_cancel", **large)["wasActive"] is False
    assert "disk is full" in supervisor.agent()["warnings"][0]


@pytest.mark.parametrize("victim", ["agent", "supervisor"])
def test_a_death_on_a_full_disk_leaves_the_history_readable(disk, launch, victim):
    supervisor = launch(SETTINGS, folder=disk.parent).ready()
    kept = start(supervisor, "echo kept")
    supervisor.call("interaction_await", **kept)
    cut = start(supervisor, "sleep 600")
    fill(disk)
    if victim == "agent":
        psutil.Process(supervisor.agent()["pid"]).kill()
        eventually(
            lambda: supervisor.agent()["restarts"] and supervisor.agent()["state"] == "ready"
        )
    else:
        supervisor.process.kill()
        supervisor = launch(SETTINGS, folder=disk.parent).ready()
    assert supervisor.call("interaction_await", **kept) == {"value": "kept\n"}
    assert "cut off" in supervisor.refusal("interaction_await", **cut)

    (disk / "filler").unlink()
    eventually(lambda: supervisor.call("event_list", **cut)["events"][-1]["kind"] == "end")
    assert supervisor.call("interaction_await", **start(supervisor, "echo on")) == {"value": "on\n"}


def test_after_a_clean_exit_the_history_opens_on_a_full_disk(disk, launch):
    first = launch(SETTINGS, folder=disk.parent).ready()
    first.call("interaction_await", **(kept := start(first, "echo kept")))
    first.stop()
    fill(disk)
    second = launch(SETTINGS, folder=disk.parent).ready()
    assert second.call("interaction_await", **kept) == {"value": "kept\n"}
    assert "disk is full" in second.refusal("interaction_start", input="true")


def test_a_task_that_is_running_when_the_disk_fills_keeps_its_result(disk, launch):
    supervisor = launch(SETTINGS, folder=disk.parent).ready()
    running = start(supervisor, "until [ -e go ]; do sleep 0.1; done; seq 20000")
    fill(disk)
    (disk.parent / "go").touch()
    assert supervisor.call("interaction_await", **running)["value"].endswith("\n20000\n")
    assert "No task starts" in supervisor.refusal("interaction_start", input="true")
