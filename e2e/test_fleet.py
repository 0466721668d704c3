"""The fleet's commands, as processes, with real supervisors behind the stand-in for Fly.io."""

import asyncio
import contextlib
import json
import signal
import ssl
import subprocess
import threading

import httpx
import pytest

from e2e.fly import COMMAND, OWNERS_TOKEN, Fly
from tests.support.machines_api import App, at

PATIENCE = 120


class Owner:
    """Someone at a shell, with the fleet's settings and tokens."""

    def __init__(self, fly, stack):
        self.fly = fly
        self._stack = stack

    def begin(self, line, **env):
        process = subprocess.Popen(
            [*COMMAND, *line.split()],
            cwd=self.fly.folder,
            env=self.fly.environment | env,
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def run(self, line, status=0, typed="", **env):
        """What it printed on stdout and on stderr, in which there is never a secret."""
        process = self.begin(line, **env)
        stdout, stderr = process.communicate(typed, PATIENCE)
        assert process.returncode == status, stderr
        secrets = [v for app in self.fly.api.apps.values() for v in app.secrets[-1].values()]
        assert not [s for s in (*secrets, OWNERS_TOKEN, "fm2_") if s in stdout + stderr]
        return stdout, stderr

    def json(self, line, **options):
        return json.loads(self.run(line, **options)[0])

    def app(self, name):
        return self.fly.api.apps[f"team-{name}"]


@pytest.fixture(scope="module", autouse=True)
def children_take_ctrl_c():
    """A background job ignores SIGINT, and its children would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@contextlib.contextmanager
def new_owner(folder):
    with Fly(folder) as fly, contextlib.ExitStack() as stack:
        yield Owner(fly, stack)
    for log in folder.glob("*.log"):
        assert "Traceback" not in log.read_text()


@pytest.fixture
def owner(tmp_path):
    with new_owner(tmp_path) as owner:
        yield owner


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with new_owner(tmp_path_factory.mktemp("fly")) as owner:
        owner.created = owner.json("fleet create ann bob")["agents"]
        yield owner


def test_create_prints_each_agents_address(team):
    assert [(agent["name"], agent["url"]) for agent in team.created] == [
        ("ann", "https://team-ann.fly.dev:442"),
        ("bob", "https://team-bob.fly.dev:442"),
    ]


def test_a_client_command_reaches_the_named_agent_alone(team):
    team.fly.proxied.clear()
    assert team.json("run hello --agent bob", SUPERVISOR_URL="127.0.0.1:1") == {"value": "hello"}
    assert set(team.fly.proxied) == {"team-bob"}


def test_the_console_is_the_agents_own(team):
    printed = team.run("console --print --agent ann")[0]
    assert printed.startswith("https://team-ann.fly.dev:442/console#code=")


def test_only_its_own_token_unlocks_an_agent(team):
    ann, bob = (team.app(name).secrets[-1]["SUPERVISOR_TOKEN"] for name in ("ann", "bob"))
    trusted = ssl.create_default_context(cafile=team.fly.environment["SSL_CERT_FILE"])
    proxy = team.fly.environment["HTTPS_PROXY"]
    with httpx.Client(proxy=proxy, verify=trusted, trust_env=False, timeout=PATIENCE) as http:
        statuses = [
            http.get(
                "https://team-ann.fly.dev:442/status", headers={"authorization": f"Bearer {t}"}
            )
            for t in (ann, bob, OWNERS_TOKEN)
        ]
    assert [response.status_code for response in statuses] == [200, 401, 401]


def test_no_token_is_sent_to_a_strangers_app(team):
    team.fly.api.apps["team-eve"] = App("team-eve", "others", "default")
    assert "did not make" in team.run("status --agent eve", status=1)[1]
    assert "team-eve" not in team.fly.proxied


def test_list_leaves_a_stopped_agent_asleep_and_a_client_command_wakes_it(team):
    team.run("fleet stop bob")
    team.fly.proxied.clear()
    listed = {agent["name"]: agent["state"] for agent in team.json("fleet list")["agents"]}
    assert (listed, team.fly.proxied) == ({"ann": "started", "bob": "stopped"}, [])
    assert team.json("run again --agent bob") == {"value": "again"}


def test_update_waits_for_running_work(team):
    ident = team.json("call interaction_start " + r'{"input":"sleep\u0020600"} --agent ann')
    update = team.begin("fleet update ann --image demo:2")
    assert any("waiting for running work" in line for line in update.stderr)
    assert team.json(f"cancel {ident['interactionId']} --agent ann")["wasActive"]
    assert json.loads(update.communicate(timeout=PATIENCE)[0])["agents"][0]["image"] == "demo:2"


def test_update_waits_for_an_answer_and_keeps_the_history(owner):
    owner.run("fleet create ann --image asking:1")
    ident = owner.json("start hello --agent ann")["interactionId"]
    following = owner.begin(f"await {ident} --agent ann")
    assert any("supervisor answer --agent ann " in line for line in following.stderr)
    assert "an open question" in owner.run("fleet update --image asking:2 --timeout 1", 1)[1]
    owner.run(f"cancel {ident} --agent ann")
    owner.run("fleet update --image asking:2")
    assert owner.json(f"status {ident} --agent ann") == {"state": "cancelled"}


def test_update_stops_at_an_agent_that_fails_and_says_why(owner):
    owner.run("fleet create ann bob --no-wait")
    ann, bob = owner.json("fleet update --image broken:1", status=1)["agents"]
    assert "/no/such/agent" in ann["error"]
    assert owner.app("bob").machine["config"]["image"] == "demo:1", bob


def test_a_changed_token_is_named_and_rekey_cures_it(owner):
    new = {"SUPERVISOR_TOKEN": "another-made-up-token"}
    owner.run("fleet create ann")
    assert "update --rekey ann" in owner.run("status --agent ann", status=3, **new)[1]
    owner.run("fleet update --rekey ann", **new)
    assert owner.json("run hello --agent ann", **new) == {"value": "hello"}


def test_a_second_run_finishes_a_create_that_sigint_cut_short(owner):
    reached = threading.Event()

    async def never_answered(call, effect):
        await effect()
        reached.set()
        await asyncio.Future()

    owner.fly.api.fault = at("create_volume", never_answered)
    create = owner.begin("fleet create ann")
    assert reached.wait(PATIENCE)
    create.send_signal(signal.SIGINT)
    assert create.wait(PATIENCE) == 130
    owner.run("fleet create ann")
    assert (len(owner.app("ann").machines), len(owner.app("ann").volumes)) == (1, 1)


def test_destroy_names_the_loss_and_goes_on_only_after_a_yes(owner):
    owner.run("fleet create ann --no-wait")
    (volume,) = owner.app("ann").volumes
    for typed in ("", "\n", "n\n"):
        assert volume in owner.run("fleet destroy ann", status=1, typed=typed)[1]
    assert owner.json("fleet destroy ann", typed="y\n")["agents"][0]["state"] == "destroyed"
    assert (owner.json("fleet destroy ann"), owner.fly.api.apps) == ({"agents": []}, {})
