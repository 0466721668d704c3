"""What a program in the sandbox can do, tried against dummies of the test's own. Needs root."""

import contextlib
import json
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

import supervisor as package
from e2e.conftest import PATH
from e2e.internet import MACHINE_4
from e2e.laptop import KEY, TOKEN, WAYS, Laptop
from supervisor.features.sandbox.outer_ports import RANGE
from tests.support.puppet import PUPPET, REMOVE, data, question, run, start, value
from tests.support.running import eventually, is_gone
from tests.support.wire import Recorder

AGENT = f"""kind = "acp"\npermissions = "ask"\ncommand = ["/usr/bin/python3", "{PUPPET}"]
pass_env = ["ANTHROPIC_API_KEY"]\nservices = true"""
TABLES = '[sandbox]\n[workspace]\nignore = ["methods"]\n'
# It answers with its first argument, and redirects /away to its own address.
SERVER = """
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(302 if self.path == "/away" else 200)
        self.send_header("Location", f"http://localhost:{sys.argv[2]}/there")
        self.end_headers()
        self.wfile.write(sys.argv[1].encode())
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
"""


@pytest.fixture(params=WAYS)
def laptop(request):
    with contextlib.ExitStack() as stack:
        laptop = Laptop(stack, request.param)
        laptop.stack = stack
        laptop.write("project/server.py", SERVER)
        yield laptop


def begin(laptop, more="", agent=""):
    return laptop.start(f"{AGENT}\n{agent}", TABLES + more, env=laptop.key_for("claude"))


def users_server(laptop):
    with laptop.machine.entered():
        return laptop.stack.enter_context(contextlib.closing(Recorder()))


def serve(supervisor, word, port=5173, **conversation):
    line = f"python3 server.py {word} {port} >/dev/null 2>&1 & echo $! > /tmp/server"
    run(supervisor, ["shell", line], **conversation)


def curl(laptop, *words):
    return laptop.sh(" ".join(["curl -s -m 10", *map(str, words), "|| true"]))


def through_the_door(supervisor, port, path="/"):
    headers = {**supervisor.operator, "fly-forwarded-port": str(port)}
    return supervisor.http.get(path, headers=headers)


def in_the_agent(laptop, line):
    """As `Laptop.exec`, but with all that the agent itself has been given."""
    run(laptop.supervisor, ["shell", f"({line}) > /tmp/said 2>&1; echo $? > /tmp/status"])
    return laptop.exec("cat /tmp/said; exit $(cat /tmp/status)")


def test_it_reads_no_key_token_or_state(laptop):
    supervisor = begin(laptop)
    assert supervisor.agent()["sandbox"] == {"enabled": True}
    assert supervisor.agent()["warnings"] == []
    assert laptop.sh("cat ~/.ssh/id_ed25519") == "a dummy private key"
    for path in (laptop.home / ".ssh/id_ed25519", laptop.state / "journal.sqlite3"):
        assert in_the_agent(laptop, f"cat {path}") == (
            f"cat: {path}: No such file or directory\n",
            1,
        )
    everything = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; find ~ /tmp /run -type f"
    seen, _ = in_the_agent(laptop, f"{everything} ! -name said -exec cat {{}} +")
    assert ("ANTHROPIC_API_KEY=relay-" in seen, KEY in seen, TOKEN in seen) == (True, False, False)


def test_it_reaches_no_process_port_or_socket_of_the_users(laptop):
    dummy = laptop.stack.enter_context(subprocess.Popen(laptop.command("exec sleep 600")))
    laptop.stack.callback(dummy.kill)
    server, connects = users_server(laptop), []
    for name in (f"{laptop.home}/agent.sock", f"{laptop.root}/docker.sock", "\0dummy"):
        with laptop.machine.entered():
            listener = laptop.stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(name)
        listener.listen()
        if not name.startswith("\0"):
            Path(name).chmod(0o777)
        script = f"import socket; socket.socket(socket.AF_UNIX).connect({json.dumps(name)})"
        connects.append(f"python3 -c '{script}'")
    url = f"http://127.0.0.1:{server.port}/"
    attempts = [
        f"kill -0 {dummy.pid}",
        f"curl -sf {url}",
        f"curl -sf --noproxy '' {url}",
        *connects,
    ]
    supervisor = begin(laptop)
    for line in attempts:
        laptop.sh(line)  # Outside, each of them works.
        assert in_the_agent(laptop, line)[1] != 0, line
    # Our own port would proxy for a peer on loopback.
    door = f"-H 'Fly-Forwarded-Port: {server.port}' ${{SUPERVISOR_MCP_URL%/mcp}}"
    for rest in (
        "/",
        "/_supervisor/relay/x",
        "/ -H 'dc-agent-mcp: x' -H 'Connection: dc-agent-mcp'",
    ):
        assert in_the_agent(laptop, f"curl -sf {door}{rest}")[1] == 22
    in_the_agent(laptop, "kill -9 1; kill -STOP 1")
    assert (len(server.requests), dummy.poll(), supervisor.agent()["restarts"]) == (2, None, 0)


def test_it_cannot_answer_its_own_question(laptop):
    supervisor = begin(laptop)
    other = supervisor.call("conversation_new")
    waiting = start(supervisor, ["act", REMOVE], **other)
    arguments = {"id": question(supervisor)["id"], "option": "allow"}
    params = {"name": "question_answer", "arguments": arguments}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    for address in ("${SUPERVISOR_MCP_URL%/mcp}", supervisor.url):
        for header in ("dc-agent-mcp: ", "Authorization: Bearer "):
            post = f"curl -s -H \"{header}$SUPERVISOR_MCP_SECRET\" -d '{body}'"
            assert "allowed" not in in_the_agent(laptop, f"{post} {address}/_supervisor/mcp")[0]
    supervisor.call("question_answer", id=arguments["id"], option="deny")
    assert value(supervisor, waiting) == "reject_once"


def test_it_commits_as_the_user_and_changes_no_hook_or_config(laptop):
    laptop.sh("git -c protocol.file.allow=always -c safe.directory='*' clone -q . ../lib")
    laptop.sh("git -c protocol.file.allow=always submodule -q add ../lib lib; rm -r .git/hooks")
    begin(laptop)
    before = laptop.sh("cat .git/config .git/modules/lib/config")
    assert laptop.exec("git add -A; git commit -qm 2; git log -1 --format='%an %ae'") == (
        "Dev dev@site.test\n",
        0,
    )
    for line in (
        *("echo x > .git/hooks/pre-commit", "git config core.fsmonitor x", "echo x >> .git/config"),
        *("mv .git old", "mv .git/hooks .git/old", "rm .git/config", "mv .git/modules .git/old"),
        *("git -C lib config core.fsmonitor x", "echo x > .git/modules/lib/hooks/pre-commit"),
        "unshare -Urm sh -ec 'umount .git/hooks; touch .git/hooks/x'",
    ):
        assert laptop.exec(line)[1] != 0, line
    assert laptop.sh("cat .git/config .git/modules/lib/config; ls .git/hooks") == before


def test_config_stays_read_only_after_the_user_has_changed_it(laptop):
    supervisor = begin(laptop)
    pid = supervisor.agent()["pid"]
    for number in range(2):
        laptop.sh(f"git config our.number {number}")
        eventually(lambda: laptop.exec("test -w .git/config")[1])
        assert laptop.exec("git config our.number") == (f"{number}\n", 0)
    assert supervisor.agent()["pid"] == pid


def test_a_file_that_would_give_git_other_settings_is_moved_away(laptop):
    supervisor = begin(laptop)
    laptop.exec("cp -r .git elsewhere; echo ../elsewhere > .git/commondir")
    eventually(lambda: "sandbox" in [each["code"] for each in data(supervisor, "notice")])
    assert laptop.sh("git rev-parse --git-common-dir") == ".git\n"


def test_each_conversation_has_a_home_of_its_own_until_it_is_closed(laptop):
    supervisor = begin(laptop, agent="sleep_after = 0.5")
    other = supervisor.call("conversation_new")
    run(supervisor, ["shell", "echo theirs > ~/.bashrc; echo theirs > /tmp/note"], **other)
    (theirs,) = laptop.state.glob("sandboxes/conversations/*/home/.bashrc")
    for path in ("~/.bashrc", "/tmp/note", theirs):
        assert laptop.exec(f"cat {path}")[1] == 1
    assert laptop.exec(f"echo mine > ~/.bashrc; echo mine > {theirs}")[1] != 0
    eventually(lambda: not supervisor.call("conversation_list")["conversations"][1]["awake"])
    run(supervisor, ["shell", "grep -q theirs ~/.bashrc /tmp/note"], **other)
    assert not (laptop.home / ".bashrc").exists()
    supervisor.call("conversation_close", **other)
    assert not theirs.parent.parent.exists()


def test_no_link_that_it_leaves_shows_or_changes_anything_in_the_next_sandbox(laptop):
    laptop.env["PATH"] = f"{laptop.project}/bin:{laptop.project}/tools:{laptop.env['PATH']}"
    supervisor = begin(laptop)
    ssh, before = laptop.home / ".ssh", sorted(laptop.home.rglob("*"))
    plant = f"ln -s {ssh} bin; mkdir -p tools .venv/bin; ln -s {ssh}/id_ed25519 tools/x;"
    plant += f"ln -s {ssh}/id_ed25519 .venv/bin/python; mv ~/.cache ~/old || true;"
    assert laptop.exec(f"{plant} ln -sfn /oldroot{ssh} ~/.cache")[1] == 0
    supervisor.stop()
    begin(laptop)
    assert laptop.exec(f"cat bin/* tools/x .venv/bin/python {ssh}/* | grep dummy")[1] == 1
    assert [path for path in before if path.is_relative_to(ssh)] == [ssh, *ssh.iterdir()]


def test_after_kill_9_of_the_supervisor_nothing_inside_lives(laptop):
    supervisor = begin(laptop)
    hide = "setsid -f env -i sh -c 'ulimit -w unlimited; exec sleep 600' >/dev/null 2>&1"
    run(supervisor, ["shell", hide])
    supervisor.call("service_start", name="wait", command=["sleep", "601"])
    inside = supervisor.inspect.children(recursive=True)
    assert {"600", "601"} <= {word for each in inside for word in each.cmdline()}
    supervisor.process.kill()
    eventually(lambda: all(map(is_gone, inside)))


def test_two_conversations_serve_one_port_and_a_link_opens_its_own_only(laptop):
    supervisor = begin(laptop)
    first, second = (supervisor.call("conversation_new") for _ in range(2))
    for count, (word, conversation) in enumerate((("main", {}), ("first", first)), 1):
        serve(supervisor, word, **conversation)
        mains, *others = laptop.views(count)
    port = others[0]["port"]
    assert (mains["port"], port in RANGE, others[0]["innerPort"]) == (5173, True, 5173)
    assert [curl(laptop, f"localhost:{each}") for each in (5173, port)] == ["main", "first"]
    assert [through_the_door(supervisor, each).text for each in (5173, port)] == ["main", "first"]
    direct = curl(laptop, "-o /dev/null -w '%{redirect_url}'", f"localhost:{port}/away")
    assert direct == f"http://localhost:{port}/there"
    assert "5173" not in through_the_door(supervisor, port, "/away").headers["location"]

    link = supervisor.call("view_link", port=port)["url"]
    visit = f"-L -b /dev/null '{link}'"
    assert curl(laptop, visit) == "first"
    supervisor.call("conversation_close", **first)
    serve(supervisor, "second", **second)
    serve(supervisor, "poser", port)
    assert port not in [view["port"] for view in laptop.views(3)]
    assert "port_closed" in curl(laptop, visit)


def test_a_view_keeps_its_number_across_a_restart_and_frees_it_when_it_stops(laptop):
    supervisor = begin(laptop)
    own = supervisor.call("conversation_new")
    serve(supervisor, "before", **own)
    (view,) = laptop.views(1)
    supervisor.stop()
    serve(supervisor := begin(laptop), "after", **own)
    assert laptop.views(1)[0]["port"] == view["port"]
    run(supervisor, ["shell", "kill $(cat /tmp/server)"], **own)
    laptop.views(0)
    with laptop.machine.entered():
        eventually(lambda: _is_free(view["port"]))


def _is_free(port):
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def test_mains_port_gives_way_to_the_users_own_but_not_where_the_settings_name_it(laptop):
    taken, public = users_server(laptop), users_server(laptop)
    supervisor = begin(laptop, f"[web]\npublic = [{public.port}]")
    serve(supervisor, "moved", taken.port)
    (moved,) = laptop.views(1)
    assert (moved["port"] in RANGE, curl(laptop, f"localhost:{taken.port}")) == (True, "ok")
    anyone = {"fly-forwarded-port": str(public.port)}
    assert supervisor.http.get("/", headers=anyone).status_code == 502
    serve(supervisor, "shown", public.port)
    laptop.views(2)
    assert (supervisor.http.get("/", headers=anyone).text, public.requests) == ("shown", [])


def test_a_service_and_exec_share_the_agents_loopback(laptop):
    supervisor = begin(laptop)
    supervisor.call("service_start", name="api", command=["python3", "server.py", "api", "8000"])
    assert laptop.views(1)[0]["port"] == 8000
    for line in ("curl -s 0.0.0.0:8000", "curl -s --noproxy '' localhost:8000"):
        assert laptop.exec(line) == in_the_agent(laptop, line) == ("api", 0)


def test_a_listed_port_of_the_users_appears_inside_and_on_the_receipt(laptop):
    listed, other = users_server(laptop), users_server(laptop)
    supervisor = begin(laptop, f'[network]\nallow = ["127.0.0.1:{listed.port}"]')
    started = start(supervisor, ["shell", f"curl -sf localhost:{listed.port} > /dev/null"])
    value(supervisor, started)
    (host,) = supervisor.call("interaction_receipt", **started)["hosts"]
    assert (host["port"], supervisor.get("/status")["views"]) == (listed.port, [])
    said, _ = laptop.exec(f"curl -s --noproxy '' localhost:{other.port}")
    assert f'add "127.0.0.1:{other.port}" to [network] allow' in said


def test_it_has_no_network_but_the_guard(laptop):
    supervisor = begin(laptop)
    for line in ("curl -s --noproxy '*' http://192.88.99.1/leak", "getent ahosts leak.test"):
        assert laptop.exec(line)[1] != 0
    started = start(supervisor, ["shell", "curl -sf https://site.test/ > page"])
    supervisor.call("question_answer", id=question(supervisor)["id"], option="allow")
    value(supervisor, started)
    assert (laptop.project / "page").read_text() == "hello from afar"
    assert not laptop.internet.has_heard("leak")
    assert laptop.machine.run("nft", "list", "ruleset") == ""


def test_more_is_read_or_written_if_the_settings_say_so(laptop):
    laptop.write("notes/a", "read me")
    laptop.write("shared/a", "")
    laptop.give(laptop.home)
    paths = f'read = ["{laptop.home}/notes"]\nwrite = ["{laptop.home}/shared"]\n'
    laptop.start(AGENT, f"[sandbox]\n{paths}[workspace]")
    assert laptop.exec(f"cd {laptop.home}; cat notes/a | tee shared/a") == ("read me", 0)
    assert "Read-only file system" in laptop.exec(f"touch {laptop.home}/notes/b")[0]
    assert (laptop.home / "shared/a").read_text() == "read me"


@pytest.mark.parametrize("place", ["/tmp", "/var/tmp"])
def test_we_may_be_installed_below_a_folder_that_is_the_sandboxs_own(laptop, place):
    folder = Path(laptop.stack.enter_context(tempfile.TemporaryDirectory(dir=place)))
    folder.chmod(0o755)
    shutil.copytree(package.__path__[0], folder / "supervisor")
    for _ in range(2):  # The second sandbox finds the way as the agent has left it.
        laptop.start(AGENT, TABLES, env={"PYTHONPATH": folder})
        assert laptop.exec(f"ls {folder}; chmod 700 {place} {folder}") == ("supervisor\n", 0)
        laptop.supervisor.stop()


def test_state_in_the_project_is_hidden_and_cannot_be_moved_into_view(laptop):
    laptop.state = laptop.project / "var/state"
    if laptop.has_agents_user:
        assert laptop.serve(AGENT, TABLES).exit_code() == 2
        return
    begin(laptop)
    assert laptop.exec("ls -A var/state") == ("", 0)
    assert laptop.exec("mv var elsewhere")[1] != 0


def test_snapshots_run_inside_and_ignore_what_the_user_ignores(laptop):
    laptop.write(laptop.agents_home / ".config/git/ignore", "*.swp\n")
    supervisor = begin(laptop)
    started = start(supervisor, ["shell", "touch made a.swp"])
    value(supervisor, started)
    assert [each["path"] for each in supervisor.call("workspace_undo", **started)["files"]] == [
        "made"
    ]
    ours = Path(f"/proc/{supervisor.process.pid}/ns/mnt").readlink()
    workers = [
        each
        for each in supervisor.inspect.children(recursive=True)
        if "supervisor.features.workspace.worker" in each.cmdline()
    ]
    assert workers
    assert ours not in [Path(f"/proc/{each.pid}/ns/mnt").readlink() for each in workers]


def test_a_sandbox_that_fails_later_never_falls_back(laptop):
    supervisor = begin(laptop)
    laptop.machine.mount("/usr/bin/false", "/usr/bin/bwrap")
    started = start(supervisor, ["shell", "touch ran"], **supervisor.call("conversation_new"))
    assert "the sandbox cannot be made" in supervisor.refusal("interaction_await", **started)
    assert not (laptop.project / "ran").exists()


def test_a_sandbox_that_is_killed_is_made_anew(laptop):
    supervisor = begin(laptop)
    psutil.Process(supervisor.agent()["pid"]).parent().kill()
    eventually(lambda: supervisor.agent()["restarts"] and supervisor.agent()["state"] == "ready")
    assert run(supervisor, ["say", "again"]) == "again"


def test_an_agent_of_kind_command_runs_in_it_too(laptop):
    laptop.start('kind = "command"\ncommand = "sh"', "[sandbox]")
    assert laptop.task(f"ls -A {laptop.home} | grep -c ssh; echo done") == "0\ndone\n"


@pytest.mark.parametrize("cause", ["no bwrap", "a container", "AppArmor"])
def test_where_none_can_be_had_the_cure_is_named_and_the_agent_asks(cause):
    with contextlib.ExitStack() as stack:
        laptop = Laptop(stack)
        refusing = laptop.write(
            "bwrap", "#!/bin/sh\necho 'bwrap: Failed RTM_NEWADDR' >&2; exit 1", 0o755
        )
        laptop.machine.mount("/dev/null" if cause == "no bwrap" else refusing, "/usr/bin/bwrap")
        laptop.machine.run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")
        if cause == "a container":
            laptop.machine.run("touch", "/run/.containerenv")
        if cause == "AppArmor":
            laptop.machine.run("mount", "-t", "tmpfs", "-o", "mode=755", "x", "/proc/sys/kernel")
            rule = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
            laptop.machine.run("sh", "-c", f"echo 1 > {rule}")
        cure = {"no bwrap": "apt install", "a container": "Docker", "AppArmor": "apparmor_parser"}
        supervisor = laptop.start()
        assert supervisor.agent()["sandbox"]["enabled"] is False
        doctor = laptop.sh(f"{Path(sys.executable).with_name('supervisor')} doctor --preset demo")
        for told in (supervisor.log, doctor, *supervisor.agent()["warnings"]):
            assert cure[cause] in told
        laptop.task("hello")
        assert laptop.asked
        supervisor.stop()
        refused = laptop.serve(more="[sandbox]")
        assert (refused.exit_code(), cure[cause] in refused.log) == (2, True)


def test_vite_reloads_a_page_from_another_conversations_sandbox(page, launch, tmp_path):
    (tmp_path / "index.html").write_text('<p></p><script type="module" src="/main.js"></script>')
    script = "document.querySelector('p').textContent = '{}'; import.meta.hot.accept();"
    (tmp_path / "main.js").write_text(script.format("first"))
    supervisor = launch(f"[agent]\n{AGENT}\n{TABLES}", folder=tmp_path, env={"PATH": PATH}).ready()
    run(supervisor, ["shell", "vite >/dev/null 2>&1 &"], **supervisor.call("conversation_new"))
    (view,) = eventually(lambda: supervisor.get("/status")["views"], 60)
    link = supervisor.call("view_link", port=view["port"])["url"]
    for number, url in enumerate((view["url"], link)):
        with page.expect_console_message(lambda message: "connected" in message.text):
            page.goto(url)
        page.evaluate("window.stayed = true")
        (tmp_path / "main.js").write_text(script.format(f"change {number}"))
        expect(page.locator("p")).to_have_text(f"change {number}")
        assert page.evaluate("window.stayed")


def test_nothing_that_it_writes_in_the_project_is_run_outside_by_us():
    with contextlib.ExitStack() as stack:
        laptop = Laptop(stack)
        laptop.service = laptop.project  # `python -m` puts its working folder on the path.
        supervisor = laptop.start()
        plant = f"open('{laptop.home}/escaped', 'w')"
        for name in ("jsonschema_rs", "mcp", "httpx2", "segno", "trio", "brotli"):
            assert laptop.exec(f'echo "{plant}" > {name}.py')[1] == 0
        supervisor.http.get(
            "/.well-known/oauth-authorization-server/_supervisor"
        ).raise_for_status()
        assert not (laptop.home / "escaped").exists()
        laptop.give(laptop.project)
        off = "printf '[sandbox]\\nenabled = false' >> supervisor.toml"
        assert laptop.exec(off)[1] == 0  # No task is running.
        supervisor.stop()
        program = Path(sys.executable).with_name("supervisor")
        assert "supervisor trust" in laptop.sh(f"timeout 20 {program} serve 2>&1 || true")


def test_what_the_user_adds_to_the_repository_meanwhile_is_protected_too(laptop):
    begin(laptop)
    laptop.sh(
        "git worktree add -q ../new; git sparse-checkout set docs; cd ../new; touch s; git add s"
    )
    for path in ("config.worktree", "worktrees/new/index"):
        eventually(lambda path=path: laptop.exec(f"test -w .git/{path}")[1])
    laptop.exec("git worktree prune")
    assert laptop.sh("git -C ../new status --short") == "A  s\n"


def test_its_own_work_trees_stay_its_own(laptop):
    begin(laptop)
    for folder in (".trees/mine", "/tmp/scratch"):
        use = f"git -C {folder} commit -qm 2 --allow-empty; git worktree remove {folder}"
        assert laptop.exec(f"git worktree add -q {folder}; sleep 0.7; {use}") == ("", 0)


def test_a_sandbox_starts_while_we_hold_many_descriptors_and_with_an_odd_home():
    with contextlib.ExitStack() as stack:
        laptop = Laptop(stack)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        supervisor = laptop.start(AGENT, TABLES, env={"HOME": "/"})
        with laptop.machine.entered():
            for _ in range(1100):
                stack.enter_context(socket.create_connection(("127.0.0.1", supervisor.port)))
        line = "git status >/dev/null && touch ~/note"
        assert run(supervisor, ["shell", line], **supervisor.call("conversation_new")) == ""


def test_it_reaches_the_gateway_when_we_listen_on_another_address(laptop):
    supervisor = laptop.start(
        AGENT, TABLES, arguments=("serve", "--host", MACHINE_4, "--port", "0")
    )
    assert run(supervisor, ["gateway", "no__tool", {}]) == "not_offered"
