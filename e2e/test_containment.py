"""A real second user tries to get out. Needs root, and a /usr/bin/python3 that anyone may run."""

import contextlib
import os
import pwd
import shlex
import shutil
import struct
import tempfile
from pathlib import Path

import psutil
import pytest

from e2e.namespaces import Namespace
from tests.support.puppet import PUPPET, puppet
from tests.support.running import SCRIPTED, eventually, is_gone
from tests.support.server_commands import AS_CODE, AS_DATA, lay_out
from tests.support.toolbox import SERVER, Toolbox, entry, tool
from tests.support.wire import Recorder

TOKEN = "contained-token-0123"
ENV = {"SUPERVISOR_TOKEN": TOKEN, "PROVIDER_KEY": "provider-key-0123"}
NOBODY = pwd.getpwnam("nobody")


@pytest.fixture
def folder():
    """Unlike pytest's own folders, one that other users can enter."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        (home := Path(name, "home")).mkdir(0o755)
        shutil.copy(SCRIPTED, home / "agent.py")
        yield home


@pytest.fixture
def contained(folder, launch):
    settings = f'[agent]\nuser = "nobody"\ncommand = "/usr/bin/python3 {folder}/agent.py"\n'
    return lambda more="", env=None, **options: launch(
        settings + more, folder=folder, env=ENV | (env or {}), **options
    )


def test_the_agent_has_its_own_folder_and_nothing_of_ours(contained, folder):
    supervisor = contained().ready()
    supervisor.call("view_link", port=3000)
    pid = supervisor.process.pid

    def shell(line):
        return supervisor.call("shell", line=line)

    assert shell("id -u; id -G; touch mine; pwd; echo $HOME")["output"].split() == [
        *(str(NOBODY.pw_uid), str(NOBODY.pw_gid)),
        *[f"{folder}/.supervisor-agent"] * 2,
    ]
    assert (folder / ".supervisor-agent" / "mine").exists()
    for attempt in (
        f"cat /proc/{pid}/environ",
        f"cat /proc/{pid}/mem",
        f"ls /proc/{pid}/fd",
        f"kill -0 {pid}",
        f"ls {supervisor.state_dir}",
        f"cat {supervisor.state_dir}/links.sqlite3",
        f"echo >> {folder}/supervisor.toml",
        f"touch {folder}/psutil.py",
        f"mv {folder}/.supervisor-agent {folder}/moved",
        f"touch {Path(psutil.__file__)}",
    ):
        assert "ermi" in shell(attempt)["output"], attempt  # permission denied, or not permitted
    visible = shell(f"env; cat /proc/self/environ /proc/{pid}/cmdline")["output"]
    assert not [secret for secret in ENV.values() if secret in visible]


def test_only_the_agents_ports_are_views(contained, closing):
    supervisor, roots = contained().ready(), closing(Recorder())
    own = supervisor.call("listen")["port"]
    for port, status in ((own, 200), (roots.port, 403)):
        supervisor.call("set_views", ports=[port])
        assert supervisor.http.get("/", headers=supervisor.operator).status_code == status
    assert roots.connections == 0


def test_a_killed_supervisor_leaves_nothing_of_the_other_users(contained):
    supervisor = contained().ready()
    stray = psutil.Process(supervisor.call("spawn", detached=True)["pid"])
    supervisor.process.kill()
    eventually(lambda: is_gone(stray))


@pytest.mark.parametrize("how", ["mode", "owner"])
@pytest.mark.parametrize("name", ["supervisor.toml", ".supervisor", ".supervisor/x", ".", ".."])
def test_start_up_fails_if_the_agent_could_write_what_is_ours(contained, folder, name, how):
    (folder / ".supervisor").mkdir()
    for file in ("supervisor.toml", ".supervisor/x"):
        (folder / file).touch()
    path = (folder / name).resolve()
    path.chmod(0o777) if how == "mode" else shutil.chown(path, "nobody")
    supervisor = contained(env={"SUPERVISOR_STATE_DIR": ".supervisor"})
    assert supervisor.exit_code() == 2
    assert f"nobody can write {path}," in supervisor.log


@pytest.mark.parametrize("how", ["mode", "owner", "acl"])
def test_start_up_fails_if_the_agent_could_write_a_library_that_loads_later(folder, how):
    (late := folder / "libraries/mcp_types/methods.py").parent.mkdir(parents=True)
    for file in (late, late.with_name("__init__.py")):
        file.touch()
    if how == "acl":
        # The entries are for the owner, the named user, the group, the mask and others.
        entries = [(1, 6, -1), (2, 6, NOBODY.pw_uid), (4, 4, -1), (16, 6, -1), (32, 4, -1)]
        packed = b"".join(struct.pack("<HHi", *entry) for entry in entries)
        os.setxattr(late, "system.posix_acl_access", struct.pack("<I", 2) + packed)
    else:
        late.chmod(0o666) if how == "mode" else shutil.chown(late, "nobody")
    env = {**ENV, "PYTHONPATH": str(folder / "libraries")}
    with contextlib.closing(Namespace()) as host:
        supervisor = host.supervisor(folder, '[agent]\nuser = "nobody"', env=env)
        assert supervisor.exit_code() == 2
        assert f"nobody can write {late}," in supervisor.log


def test_the_agents_project_may_lie_in_a_working_folder_that_is_on_the_path(folder):
    (folder / "shop").mkdir()
    for name in ("shop/__init__.py", "notes.py"):
        (folder / name).touch()
    for name in ("shop", "shop/__init__.py", "notes.py"):
        shutil.chown(folder / name, "nobody")
    settings = f'[agent]\nuser = "nobody"\ncommand = "/usr/bin/python3 {folder}/agent.py"\n'
    with contextlib.closing(Namespace()) as host:
        supervisor = host.supervisor(folder, settings, env={**ENV, "PYTHONPATH": str(folder)})
        assert supervisor.ready().agent()["state"] == "ready"


def test_a_server_runs_as_a_third_user_whose_keys_the_agent_cannot_read(contained, folder):
    shutil.copy(SERVER, folder / "server.py")
    (shared := folder.parent / "shared").mkdir()
    shared.chmod(0o777)
    box = Toolbox(shared, "box", tool("look"))
    command = ["/usr/bin/python3", "-u", f"{folder}/server.py", str(box.path)]
    server = entry(
        "box", command=command, read=["*"], pass_env=["PROVIDER_KEY"], data=[str(box.path)]
    )
    for user in ("", 'user = "nobody"'):
        refused = contained(server + user)
        assert (refused.exit_code(), "a user of its own" in refused.log) == (2, True)

    supervisor = contained(server + 'user = "daemon"').ready()
    params = {"name": "capability_call", "arguments": {"id": "box__look"}}
    answer = supervisor.call("ask_supervisor", method="tools/call", params=params)
    assert answer["result"]["structuredContent"]["uid"] == pwd.getpwnam("daemon").pw_uid
    (process,) = (each for each in supervisor.inspect.children() if each.username() == "daemon")
    assert (
        "ermission denied"
        in supervisor.call("shell", line=f"cat /proc/{process.pid}/environ")["output"]
    )

    supervisor.stop()
    refused = contained(f'{server}user = "daemon"\ncwd = "{shared}"')
    assert (refused.exit_code(), f"can write {shared}," in refused.log) == (2, True)
    (folder / "server.py").chmod(0o666)
    refused = contained(server + 'user = "daemon"')
    assert (refused.exit_code(), "server.py" in refused.log) == (2, True)


@pytest.fixture
def with_server(contained, folder):
    """Starts a supervisor with one server, whose command may name a folder of the agent's."""
    lay_out(folder, agents := folder.parent / "agents")
    shutil.chown(agents, "nobody")

    def with_server(line, **more):
        command = shlex.split(line.format(ours=folder, agents=agents))
        return contained(entry("box", command=command, user="daemon", **more))

    return with_server


@pytest.mark.parametrize(
    "line", [*AS_CODE, "python3 .supervisor-agent/later.py", "python3 /tmp/not-yet-there.py"]
)
def test_start_up_fails_if_the_agent_could_write_or_create_a_servers_code(with_server, line):
    refused = with_server(line)
    assert refused.exit_code() == 2
    assert "choose the code that the server box runs as daemon" in refused.log


def test_start_up_fails_if_a_link_to_a_servers_code_passes_the_agents_folder(with_server, folder):
    (folder.parent / "agents/hop").symlink_to(folder / "server.py")
    (folder / "start").symlink_to("../agents/hop")
    assert with_server("python3 start").exit_code() == 2


@pytest.mark.parametrize("line", AS_DATA)
def test_a_server_may_be_given_the_agents_folder_as_data(with_server, folder, line):
    assert with_server(line, data=[str(folder.parent / "agents")]).listening().agent()


def test_an_acp_agents_own_port_is_no_view_where_root_may_not_trace(folder):
    shutil.copy(PUPPET, folder / "puppet.py")
    (folder / "serving.py").write_text(
        "import http.server as h, runpy, subprocess, sys, threading\n"
        "server = h.HTTPServer(('127.0.0.1', 4001), h.SimpleHTTPRequestHandler)\n"
        "threading.Thread(target=server.serve_forever).start()\n"
        "command = [sys.executable, '-m', 'http.server', '-b', '127.0.0.1', '4002']\n"
        "subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)\n"
        f"runpy.run_path('{folder}/puppet.py')"
    )
    settings = puppet(command=["/usr/bin/python3", f"{folder}/serving.py"], user="nobody")
    as_in_docker = ["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"]
    with contextlib.closing(Namespace()) as host:
        supervisor = host.supervisor(folder, settings, env=ENV, through=as_in_docker).ready()
        views = eventually(lambda: supervisor.get("/status")["views"])
        assert [view["port"] for view in views] == [4002]
