"""Snapshots around a real agent's interactions, and across a crash."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.running import eventually, is_gone
from tests.workspace.project import SHELL_AGENT, interact, state_of, statuses, workers_of

pytestmark = pytest.mark.slow

FILES = 400


def test_on_a_laptop_our_own_files_are_in_no_diff_and_no_undo(launch):
    supervisor = launch(SHELL_AGENT + "[workspace]").ready()
    ident = interact(supervisor, "echo 1 > a; echo '# more' >> supervisor.toml")
    assert statuses(supervisor.call("workspace_diff")) == {"a": "added"}
    assert statuses(supervisor.call("workspace_undo", interactionId=ident)) == {"a": "deleted"}
    assert "# more" in (supervisor.folder / "supervisor.toml").read_text()
    assert f"owner undid {ident}" in eventually(
        lambda: "undid" in supervisor.log and supervisor.log
    )


def test_a_failed_snapshot_warns_and_does_not_stop_the_task(launch):
    supervisor = launch(SHELL_AGENT + "[workspace]\nmax_files = 1").ready()
    interact(supervisor, "touch a b")
    ident = interact(supervisor, "touch c")
    assert (supervisor.folder / "c").exists()
    assert "max_files" in " ".join(supervisor.agent()["warnings"])
    assert "max_files" in supervisor.refusal("workspace_diff", interactionId=ident)


@pytest.fixture
def restart(launch, tmp_path):
    (tmp_path / "work").mkdir()
    settings = f'drain_timeout = 0.1\n{SHELL_AGENT}cwd = "work"\n[workspace]'
    return lambda: launch(settings, folder=tmp_path).ready()


def kill(supervisor):
    """As a power cut would, this gives its workers no time either."""
    for process in (processes := [*workers_of(supervisor.inspect), supervisor.inspect]):
        process.suspend()
    for process in processes:
        process.kill()
    eventually(lambda: all(map(is_gone, processes)))


def test_work_that_is_cancelled_or_cut_off_by_a_shutdown_has_its_own_diff(restart, tmp_path):
    first, idents = restart(), {}
    for name, end in (("a", "interaction_cancel"), ("b", None)):
        idents[name] = first.call("interaction_start", input=f"touch {name}; sleep 100")
        eventually((tmp_path / "work" / name).exists)
        first.call(end, **idents[name]) if end else first.stop()
    (tmp_path / "work/by-hand").touch()
    second = restart()
    for name, ident in idents.items():
        assert statuses(second.call("workspace_diff", **ident)) == {name: "added"}


def test_work_that_a_crash_cut_off_can_be_undone(restart, tmp_path):
    first = restart()
    ident = first.call("interaction_start", input="touch a; sleep 100")["interactionId"]
    eventually((tmp_path / "work/a").exists)
    kill(first)
    time.sleep(2.1)
    (tmp_path / "work/by-hand").touch()
    undone = restart().call("workspace_undo", interactionId=ident)
    assert statuses(undone) == {"a": "deleted"}
    assert "cut off" in undone["notes"][0]


@pytest.mark.parametrize("stage", ["new content is staged", "files are replaced"])
def test_an_undo_that_is_killed_is_finished_and_can_be_undone(restart, tmp_path, stage):
    work, first = tmp_path / "work", restart()
    for number in range(FILES):
        (work / f"old{number}").write_text(str(number))
    before = state_of(work)
    ident = interact(first, f"rm old*; for n in $(seq {FILES}); do echo $n > new$n; done")
    after = state_of(work)

    (worker,) = workers_of(first.inspect)
    with ThreadPoolExecutor() as pool:
        pool.submit(first.result, "workspace_undo", interactionId=ident)
        sign = ".supervisor-tmp" if stage == "new content is staged" else "old"
        for _ in range(100_000):  # The worker goes on in short steps, so that we see every stage.
            worker.suspend()
            if any(name.startswith(sign) for name in os.listdir(work)):  # noqa: PTH208
                break
            worker.resume()
            time.sleep(0.0005)
        kill(first)
    assert state_of(work) not in (before, after)

    second = restart()
    undo = re.search(r"undo-\w+", second.refusal("workspace_undo", interactionId=ident))[0]
    assert state_of(work) == before
    second.call("workspace_undo", undoId=undo)
    assert state_of(work) == after
