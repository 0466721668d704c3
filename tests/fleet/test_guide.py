"""The documented counts of calls are what the commands make."""

import re
from pathlib import Path

import pytest

GUIDE = (Path(__file__).parents[2] / "docs" / "benchmarks.md").read_text()
COUNTS = re.findall(r"^\| (`.*) \| (\d+) \| (\d+) \|$", GUIDE, re.MULTILINE)


def look_up(world, *names):
    async def each():
        for name in names:
            await world.fleet().require(name)

    world.run(each())


# For each row, the commands that lead up to it, and last its own.
SCENES = {
    "`create`": ["create NAMES"],
    "`create`, of an agent that runs": ["create NAMES", "create NAMES"],
    "`list`": ["create NAMES", "list"],
    "`start`": ["create NAMES", "stop", "start"],
    "`stop`": ["create NAMES", "stop"],
    "`update`, of an agent that runs": ["create NAMES", "update"],
    "`update`, of a stopped agent": ["create NAMES", "stop", "update"],
    "`update`, of an agent that is up to date": ["create NAMES", "update", "update"],
    "`destroy`": ["create NAMES", "destroy NAMES"],
    "`--agent`": ["create NAMES", "look_up NAMES"],
}


@pytest.mark.parametrize("row", SCENES)
@pytest.mark.parametrize("agents", ["ann", "ann bob"])
def test_the_counts_of_calls(world, row, agents):
    world.look_up = lambda *names: look_up(world, *names)
    for line in SCENES[row]:
        command, *names = line.replace("NAMES", agents).split()
        getattr(world, command)(*names)
    ((once, for_each),) = [map(int, counts) for name, *counts in COUNTS if name == row]
    assert len(world.fly.calls) == once + for_each * len(agents.split())


def test_no_row_goes_unchecked():
    assert [row for row, *_ in COUNTS] == list(SCENES)
