"""A new conversation's checkout, beside `git worktree add`: scripts/bench checkouts

Both start from one repository, in turn. Ours is made in a sandbox, and timed from the call to its
answer.
"""

import argparse
import contextlib
import statistics
import subprocess
import time
from functools import partial

from bench.rig import Rig, call_tool, connect, free_port, require, table
from bench.snapshots import GIT, fill, milliseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--sandbox", choices=("true", "false"), default="true")
    options = parser.parse_args()
    require("git", "bwrap")
    with Rig() as rig:
        port, folder = free_port(), fill(rig.folder / "project", options.files)
        git = partial(subprocess.run, cwd=folder, check=True)
        for line in ("init -q", "add --all", "commit -qm first", "repack -qad"):
            git([*GIT, *line.split()])
        time.sleep(2)  # Git reads every file again that is as young as its index.
        git([*GIT, "update-index", "--refresh"])
        agent = f'kind = "command"\ncwd = "{folder}"\n[sandbox]\nenabled = {options.sandbox}'
        rig.enter_context(rig.supervisor(port, ["true"], agent_settings=agent))
        connection = rig.enter_context(contextlib.closing(connect(port)))
        times: dict[str, list[float]] = {"conversation_new": [], "git worktree add": []}
        for number in range(options.rounds + 1):
            ours = partial(call_tool, connection, "conversation_new", {"checkout": True})
            plain = partial(git, [*GIT, "worktree", "add", "-q", "--detach", f"../tree-{number}"])
            for each, work in zip(times.values(), (ours, plain), strict=True):
                subprocess.run(["sync"], check=True)
                time.sleep(1)  # The supervisor measures a new checkout's size.
                each.append(milliseconds(work))

    medians = [statistics.median(each[1:]) for each in times.values()]
    table(
        [f"{options.files} files", "First, ms", "Median, ms", "Slowest, ms"],
        [
            [name, f"{each[0]:.0f}", f"{median:.0f}", f"{max(each[1:]):.0f}"]
            for (name, each), median in zip(times.items(), medians, strict=True)
        ],
    )
    print(f"Each after the first takes {medians[0] / medians[1]:.2f} times git's.")


if __name__ == "__main__":
    main()
