import sys
from pathlib import Path

from tests.support.commands import output

EXAMPLE = Path(__file__).parent.parent / "examples" / "agent.py"


def test_the_example_agent_runs(launch):
    supervisor = launch(f"[agent]\ncommand = {[sys.executable, str(EXAMPLE)]!r}").ready()
    assert output("run", "hello", against=supervisor) == {"value": "HELLO"}
