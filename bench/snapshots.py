"""What snapshots add to an interaction, beside git by hand: scripts/bench snapshots

Two supervisors run the same command, which changes one file, in like folders. One takes snapshots.
The peer is `git add --all` and `git commit`, before and after the same change.
"""

import argparse
import contextlib
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from bench.rig import Rig, call_tool, connect, free_port, require, table

CHANGE = ["sh", "-c", "date +%N >> 0/0/0.py"]
GIT = ["git", "-c", "user.name=n", "-c", "user.email=n@example.com", "-c", "gc.auto=0"]


def fill(folder: Path, files: int) -> Path:
    """Ten files of about 1 kB to a folder."""
    for number in range(files):
        file = folder / f"{number // 1000}/{number // 10 % 100}/{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number}\n" * 80)
    return folder


def interact(connection: HTTPConnection) -> dict[str, str]:
    started = call_tool(connection, "interaction_start", {"input": "go"})
    call_tool(connection, "interaction_await", started)
    return {"interactionId": started["interactionId"]}


def by_hand(folder: Path) -> None:
    commit = [[*GIT, "add", "--all"], [*GIT, "commit", "--quiet", "--allow-empty", "--message=m"]]
    for command in (*commit, CHANGE, *commit):
        subprocess.run(command, cwd=folder, check=True)


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    require("git")
    with Rig() as rig:
        connections = {}
        for name in ("false", "true"):
            port, folder = free_port(), fill(rig.folder / name, options.files)
            agent = f'kind = "command"\ncwd = "{folder}"\n[workspace]\nsnapshots = {name}'
            rig.enter_context(rig.supervisor(port, CHANGE, agent_settings=agent))
            connections[name] = rig.enter_context(contextlib.closing(connect(port)))
        folder = fill(rig.folder / "git", options.files)
        subprocess.run([*GIT, "init", "--quiet"], cwd=folder, check=True)
        runs = {
            "no snapshots": partial(interact, connections["false"]),
            "snapshots": partial(interact, connections["true"]),
            "git by hand": partial(by_hand, folder),
        }
        time.sleep(2)  # Git reads every file again that is as young as its index.
        times: dict[str, list[float]] = {name: [] for name in runs}
        for _ in range(options.rounds + 1):
            for name, run in runs.items():
                times[name].append(milliseconds(run))
        diff = call_tool(connections["true"], "workspace_diff", interact(connections["true"]))
        if [file["path"] for file in diff["files"]] != ["0/0/0.py"]:
            raise RuntimeError(diff)

    medians = {name: statistics.median(each[1:]) for name, each in times.items()}
    table(
        [f"{options.files} files", "First, ms", "Median, ms", "Slowest, ms"],
        [
            [name, f"{each[0]:.0f}", f"{medians[name]:.0f}", f"{max(each[1:]):.0f}"]
            for name, each in times.items()
        ],
    )
    added = medians["snapshots"] - medians["no snapshots"]
    print(
        f"Snapshots add {added:.0f} ms, or {added / medians['git by hand']:.2f} times git by hand."
    )


if __name__ == "__main__":
    main()
