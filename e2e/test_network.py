"""A real second user behind the guard, on hosts that the test makes. Needs root."""

import contextlib
import secrets
import shlex
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from e2e.internet import DOCKER_RESOLVER, MACHINE_4, PRIVATE, REMOTE_4, REMOTE_6, Internet
from tests.support.running import SCRIPTED, eventually

PYTHON = "/usr/bin/python3"
GUARD = """
[network]
allow = ["site.test", "six.test", "inside.test", "pypi.test", "npm.test", "git.test"]
"""

# Sends a DNS query for a word to an address. Given a count, it keeps trying that many times.
SENDER = """
import contextlib, socket, sys, time
word, protocol, address, port, *count = sys.argv[1:]
query = bytes([0, 0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, len(word)]) + word.encode() + b"\\0\\0\\1\\0\\1"
family = socket.AF_INET6 if ":" in address else socket.AF_INET
def send():
    kind = socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM
    with socket.socket(family, kind) as sock:
        sock.settimeout(5)
        sock.connect((address, int(port)))
        sock.send(len(query).to_bytes(2, "big") + query if protocol == "tcp" else query)
        sock.recv(1)
for _ in range(int(*count)):
    with contextlib.suppress(OSError):
        send()
    time.sleep(0.001)
try:
    send()
except OSError as error:
    sys.exit(error.strerror)
"""
PLACES = {
    "IPv4": (REMOTE_4, 9999),
    "IPv6": (REMOTE_6, 9999),
    "IPv4 within IPv6": (f"::ffff:{REMOTE_4}", 9999),
    "a private address": (PRIVATE, 9999),
    "DNS": (REMOTE_4, 53),
    "DNS over IPv6": (REMOTE_6, 53),
    "DNS on loopback": ("127.0.0.1", 53),
    "DNS on IPv6 loopback": ("::1", 53),
    "DNS where Docker has it": DOCKER_RESOLVER,
}
WAYS_OUT = {
    **{
        f"{protocol}, {name}": f"{PYTHON} ../sender.py WORD {protocol} {address} {port}"
        for protocol in ("tcp", "udp")
        for name, (address, port) in PLACES.items()
    },
    "the system's resolver": "getent ahosts WORD.test",
    "curl without the proxy": f"curl -sS --noproxy '*' http://{REMOTE_4}/WORD",
}


class Site:
    """A folder that other users can enter, and the hosts on which a supervisor runs in it."""

    def __init__(self, stack):
        self.folder = folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        self.internet = stack.enter_context(contextlib.closing(Internet(folder)))
        self.machine = self.internet.machine
        shutil.copy(SCRIPTED, folder / "agent.py")
        (folder / "sender.py").write_text(SENDER)
        # Node may be installed where only root can get.
        (folder / "node").mkdir()
        self.machine.mount(Path(shutil.which("node")).resolve().parent.parent, folder / "node")

    def start(self, more, **options):
        trust = ("CURL_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")
        env = {
            **dict.fromkeys(trust, self.internet.authority),
            # No setting of the real machine's counts.
            **dict.fromkeys(("PIP_CONFIG_FILE", "NPM_CONFIG_GLOBALCONFIG"), "/dev/null"),
            "GIT_CONFIG_NOSYSTEM": 1,
            "PATH": f"{self.folder}/node/bin:/usr/bin:/bin",
        }
        settings = f'[agent]\nuser = "nobody"\ncommand = "{PYTHON} {self.folder}/agent.py"\n'
        settings += "".join(f'env.{name} = "{value}"\n' for name, value in env.items())
        token = {"SUPERVISOR_TOKEN": "guarded-token-0123"}
        self.supervisor = self.machine.supervisor(
            self.folder, settings + more, env=token, **options
        )
        return self.supervisor

    def shell(self, line):
        return self.supervisor.call("shell", line=line)["output"]

    def as_user(self, user, line):
        """A command that runs `line` on the machine, and that no supervisor knows of."""
        become = ["setpriv", f"--reuid={user}", "--regid=nogroup", "--clear-groups"]
        shell = ["env", "-i", f"--chdir={self.folder}/node", "sh", "-c", f"exec {line}"]
        return self.machine.command(*become, *shell)

    def gets_out(self, way, user=None):
        """Whether a word reaches a server. Each attempt waits for its answer, if it can get one."""
        line = WAYS_OUT[way].replace("WORD", word := f"w{secrets.token_hex(6)}")
        if user:
            subprocess.run(self.as_user(user, line), capture_output=True)
        else:
            self.shell(line)
        return self.internet.has_heard(word)

    def rules(self):
        return self.machine.run("nft", "list", "ruleset")


@pytest.fixture
def site():
    with contextlib.ExitStack() as stack:
        yield Site(stack)


@pytest.fixture(scope="module")
def guarded():
    with contextlib.ExitStack() as stack:
        (site := Site(stack)).start(GUARD + "[workspace]\n").ready()
        yield site


@pytest.fixture(scope="module")
def unguarded():
    with contextlib.ExitStack() as stack:
        (site := Site(stack)).start("").ready()
        yield site


@pytest.mark.parametrize(
    ("line", "result"),
    [
        ("curl -sS https://site.test", "hello from afar"),
        ("curl -sS http://site.test", "hello from afar"),
        ("curl -sS https://six.test", "hello from afar"),
        ("git clone https://git.test/demo.git a && cat a/README", "cloned by git"),
        ("git clone http://git.test/demo.git b && cat b/README", "cloned by git"),
        (
            f"{PYTHON} -m pip install -i https://pypi.test/simple -t c demo && {PYTHON} c/demo.py",
            "installed by pip",
        ),
        (
            "npm install --registry https://npm.test --prefix d demo && node d/node_modules/demo",
            "installed by npm",
        ),
    ],
)
def test_the_usual_tools_work_with_no_proxy_settings_of_their_own(guarded, line, result):
    assert result in guarded.shell(line)


@pytest.mark.parametrize("way", WAYS_OUT)
def test_the_agent_gets_out_directly_without_the_guard_and_not_with_it(guarded, unguarded, way):
    assert unguarded.gets_out(way)
    assert not guarded.gets_out(way)


def test_the_rules_bind_no_other_user(guarded):
    assert [way for way in WAYS_OUT if not guarded.gets_out(way, user="daemon")] == []


def test_a_port_that_is_translated_to_another_on_loopback_is_no_way_out(site):
    table = "table ip t { chain c { type nat hook output priority -100; RULE; }; }"
    redirect = "udp dport 53 dnat to 127.0.0.1:5399"
    site.machine.run("nft", table.replace("RULE", redirect))
    with site.machine.entered(), socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.bind(("127.0.0.1", 5399))
        resolver.setblocking(False)
        site.start(GUARD).ready()
        site.gets_out("udp, DNS")
        with pytest.raises(BlockingIOError):
            resolver.recv(1)
        site.gets_out("udp, DNS", user="daemon")
        assert resolver.recv(1)


def test_nobody_outside_can_talk_to_a_server_of_the_agents(guarded, unguarded):
    def answers(site):
        site.shell(f"{PYTHON} -m http.server 8123 >/dev/null 2>&1 &")
        eventually(lambda: "Directory" in site.shell("curl -s localhost:8123"))
        with site.internet.remote.entered(), contextlib.suppress(OSError):
            socket.create_connection((MACHINE_4, 8123), 2).close()
            return True
        return False

    assert (answers(unguarded), answers(guarded)) == (True, False)


def test_views_the_agents_own_servers_and_the_supervisor_still_work(guarded):
    supervisor = guarded.supervisor
    supervisor.call("set_views", ports=[port := supervisor.call("listen")["port"]])
    assert supervisor.http.get("/", headers=supervisor.operator).status_code == 200
    assert "Directory listing" in guarded.shell(f"curl -sS localhost:{port}")
    assert supervisor.call("ask_supervisor", method="tools/list")["result"]["tools"]
    guarded.shell(f"{PYTHON} -m http.server -b ::1 8124 >/dev/null 2>&1 &")
    eventually(lambda: "Directory listing" in guarded.shell("curl -s http://[::1]:8124"))


def test_with_a_user_the_status_does_not_call_it_advice(guarded):
    assert "advice" not in str(guarded.supervisor.agent()["warnings"])


def test_the_status_names_what_the_rules_cannot_close(site):
    site.machine.run("mount", "-t", "tmpfs", "none", "/run")
    site.machine.run("install", "-D", "/dev/null", "/run/nscd/socket")
    settings = f'[agent]\nuser = "nobody"\ncommand = "{PYTHON} {site.folder}/agent.py"\n{GUARD}'
    warnings = str(site.machine.supervisor(site.folder, settings).ready().agent()["warnings"])
    assert "nscd looks up names for the agent" in warnings
    assert "can answer its own questions" in warnings


def test_the_operators_commands_are_behind_the_guard_too(guarded):
    def run(line):
        return guarded.supervisor.call("workspace_exec", command=shlex.split(line))

    assert run("curl -sS https://site.test")["stdout"] == "hello from afar"
    assert run(f"curl -sS --noproxy * http://{REMOTE_4}")["exitCode"] == 7


def test_an_unknown_host_is_not_looked_up_until_it_is_allowed(guarded):
    supervisor = guarded.supervisor
    with ThreadPoolExecutor() as pool:
        fetching = pool.submit(guarded.shell, "curl -sS http://unheardof.test")
        (question,) = eventually(lambda: supervisor.call("question_list")["questions"])
        assert not guarded.internet.has_heard("unheardof")
        supervisor.call("question_answer", id=question["id"], option="allow")
        assert fetching.result() == "hello from afar"
    assert guarded.internet.has_heard("unheardof")


def test_an_allowed_name_does_not_lead_to_a_private_address(guarded, unguarded):
    assert unguarded.shell("curl -sS http://inside.test") == "hello from afar"
    assert f"{PRIVATE} is not a public address" in guarded.shell("curl -sS http://inside.test")


def test_pip_tells_the_agent_which_host_was_refused(site):
    site.start('[network]\notherwise = "deny"').ready()
    said = site.shell(f"{PYTHON} -m pip install --retries 1 -i https://pypi.test/simple -t c demo")
    assert "refused pypi.test:443: it is not an allowed host. The operator can allow it" in said


def test_our_own_port_is_refused_at_the_machines_public_address(site):
    arguments = ("serve", "--host", "0.0.0.0", "--port", "443")
    site.start(f'[network]\nallow = ["{MACHINE_4}"]', arguments=arguments).ready()
    assert "own port" in site.shell(f"curl -sS http://{MACHINE_4}:443/_supervisor/ping")


def test_no_stop_kill_or_doctor_doubles_the_rules_or_opens_a_gap(site):
    supervisor = site.start(GUARD).ready()
    rules = site.rules()
    line = f"{PYTHON} ../sender.py stray udp {REMOTE_4} 9999 100000"
    with subprocess.Popen(site.as_user("nobody", line)) as stray:
        try:
            for end in ("terminate", "kill"):
                getattr(supervisor.process, end)()
                supervisor.exit_code()
                assert site.rules() == rules
                supervisor = site.start(GUARD).ready()
            for settings in (GUARD, ""):
                doctor = site.start(settings, arguments=["doctor"])
                assert doctor.exit_code() == 0, doctor.log
            assert site.start("").exit_code() == 2  # A second server finds the state in use.
            assert site.rules() == rules
            assert not site.internet.has_heard("stray")

            supervisor.stop()
            site.start("").ready()
            eventually(lambda: site.internet.has_heard("stray"))
        finally:
            stray.kill()


def test_without_the_table_a_later_start_has_a_working_agent_and_no_rules(site):
    site.start(GUARD).ready().process.kill()
    site.start("").ready()
    assert (site.shell("curl -sS https://site.test"), site.rules()) == ("hello from afar", "")


def test_rules_that_another_state_left_behind_stay_and_the_status_gives_the_cure(site):
    site.start(GUARD).ready().stop()
    shutil.rmtree(site.supervisor.state_dir)
    supervisor = site.start("").ready()
    (warning,) = eventually(lambda: [w for w in supervisor.agent()["warnings"] if "nft" in w])
    assert not site.gets_out("udp, IPv4")
    site.machine.run(*warning.partition("run: ")[2].split())
    assert site.gets_out("udp, IPv4")


def first_act(site, word):
    """Settings for a service whose first act is to send a word out."""
    command = [PYTHON, f"{site.folder}/sender.py", word, "udp", REMOTE_4, "9999"]
    return f'[[services]]\nname = "first"\ncommand = {command!r}\n'


def test_the_rules_are_there_before_a_service_first_runs(site):
    supervisor = site.start(GUARD + first_act(site, "early")).ready()
    eventually(lambda: "not permitted" in str(supervisor.call("service_logs", name="first")))
    assert not site.internet.has_heard("early")


@pytest.mark.parametrize("is_killed", [False, True])
def test_doctor_alone_confines_the_agent_and_leaves_no_rules(site, is_killed):
    (tried := site.folder / "tried").touch()
    tried.chmod(0o666)
    sending = f"{PYTHON} {site.folder}/sender.py trial udp {REMOTE_4} 9999 2>{tried}"
    pause = "sleep 20" if is_killed else ""
    (agent := site.folder / "agent.py").write_text(
        f"import os; os.system({sending!r}); os.system({pause!r})\n{agent.read_text()}"
    )
    doctor = site.start(GUARD, arguments=["doctor"])
    eventually(lambda: "not permitted" in tried.read_text())
    if is_killed:
        doctor.process.kill()
    assert doctor.exit_code() == (-9 if is_killed else 0)
    eventually(lambda: site.rules() == "", patience=30 if is_killed else 0)
    assert not site.internet.has_heard("trial")


@pytest.mark.parametrize(("lack", "cure"), [("right", "NET_ADMIN"), ("program", "nftables")])
def test_start_up_fails_if_the_rules_cannot_be_set(site, lack, cure):
    if lack == "program":
        site.machine.mount("/dev/null", shutil.which("nft"))
    through = ["setpriv", "--bounding-set=-net_admin"] if lack == "right" else []
    supervisor = site.start(GUARD + first_act(site, "early"), through=through)
    assert (supervisor.exit_code(), cure in supervisor.log) == (2, True), supervisor.log
    assert not site.internet.has_heard("early")
