"""Mixed load while processes are killed at random, and the state's disk fills once.

scripts/bench stress [--seconds 600] [--only stalls|door|tasks|branches]. It mounts a small tmpfs
for the state, so it needs root. It exits 1 on any fault.
"""

import argparse
import sys

from bench import stalls, stress_branches, stress_door, stress_tasks


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--only", choices=["stalls", "door", "tasks", "branches"])
    options, faults = parser.parse_args(), []
    if options.only in (None, "stalls"):
        stalls.main()
    for name, part in (
        ("door", stress_door),
        ("tasks", stress_tasks),
        ("branches", stress_branches),
    ):
        if options.only in (None, name):
            faults += part.main(options.seconds)
    if faults:
        sys.exit("\n".join(["FAULTS:", *faults[:30]]))


if __name__ == "__main__":
    main()
