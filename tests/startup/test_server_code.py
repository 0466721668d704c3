"""Which paths on a server's command line count as its code. e2e/ tries them with real users."""

import shlex

import pytest

from supervisor.runtime.launch import Launch
from supervisor.startup.server_code import code_paths
from tests.support.server_commands import AS_CODE, AS_DATA, lay_out


@pytest.fixture
def reached(tmp_path):
    """The paths in the agent's folder that a command line takes code from."""
    ours, agents = tmp_path / "ours", tmp_path / "agents"
    lay_out(ours, agents)

    def reached(line, *data, **env):
        command = shlex.split(line.format(ours=ours, agents=agents))
        env = {name: value.format(agents=agents) for name, value in env.items()}
        launch = Launch("box", tuple(command), ours, env={"PATH": "/usr/bin:/bin", **env})
        paths = code_paths(launch, [agents / each for each in data])
        return [path for path in paths if path.resolve().is_relative_to(agents)]

    return reached


@pytest.mark.parametrize("line", AS_CODE)
def test_code_in_the_agents_folder_is_seen(reached, line):
    assert reached(line)


@pytest.mark.parametrize("line", AS_DATA)
def test_the_agents_folder_passes_only_if_it_is_declared_as_data(reached, line):
    assert (reached(line, "."), bool(reached(line))) == ([], True)


def test_what_is_inside_declared_data_is_not_declared(reached):
    assert reached("python3 {agents}/server {agents}", ".")


def test_no_secret_is_among_the_paths(tmp_path):
    env = {"PATH": "/usr/bin", "KEY": "/hunter2", "OTHER": "hunter2"}
    launch = Launch("box", ("server", "-phunter2"), tmp_path, env=env)
    assert "hunter2" not in str(code_paths(launch, []))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PYTHONPATH", "/usr/lib:{agents}"),
        ("NODE_OPTIONS", "--no-warnings --require {agents}/hook"),
        ("NODE_OPTIONS", "--import=file://{agents}/hook"),
        ("LD_PRELOAD", "libc.so.6 {agents}/hook"),
        ("PATH", "{agents}/bin:/usr/bin"),
        ("HOME", "{agents}"),
    ],
)
def test_a_variable_that_loads_code_is_seen(reached, name, value):
    assert reached("some-server", **{name: value})


def test_a_script_that_is_its_own_interpreter_ends_the_search(reached, tmp_path):
    (tmp_path / "ours/loop").write_text(f"#!{tmp_path}/ours/loop\n")
    assert reached("./loop") == []
