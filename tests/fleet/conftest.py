"""The fleet against the stand-in API, on a clock that jumps ahead whenever all tasks wait."""

import asyncio
import json
import selectors
from collections import defaultdict

import httpx
import pytest

from supervisor.fleet.api import MachinesApi
from supervisor.fleet.commands import Commands
from supervisor.fleet.fleet import Fleet
from supervisor.settings.fleet import FleetSettings
from tests.support import machines_api
from tests.support.machines_api import API_TOKEN, ORG


class JumpingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.now = 0.0
        selector = selectors.DefaultSelector()
        selector.select = self._jump
        super().__init__(selector)

    def time(self):
        return self.now

    def _jump(self, timeout):
        assert timeout is not None, "every task waits for ever"
        self.now += timeout
        return []


class World:
    """Fly, with pretended supervisors on its Machines, and an owner who runs commands.

    The image `crashes` never answers, and in the image `fails` the agent has failed.
    """

    def __init__(self, runner):
        self.fly = machines_api.MachinesApi(self)
        self.settings = {"org": ORG, "prefix": "team", "image": "v1"}
        self.environments = {}  # Of each Machine that runs, by its id.
        self.boots = []  # When each was, and of which version of a Machine.
        self.asked = []  # The apps that a request went to through Fly Proxy.
        self.work = defaultdict(lambda: {"running": False, "questions": 0})
        self.boot_seconds = 2
        self.runner = runner
        self.loop = runner.get_loop()
        self._http = httpx.AsyncClient(transport=httpx.MockTransport(self._answer), trust_env=False)

    def fleet(self, token=API_TOKEN):
        api = MachinesApi(self._http, "http://api.test", token)
        return Fleet(FleetSettings(**self.settings), api, self._http)

    def commands(self):
        return Commands(self.fleet(), self)

    def run(self, command):
        """Run a command after a pause in which Fly's limits recover, and count only its calls."""
        self.runner.run(asyncio.sleep(10))
        self.fly.calls.clear()
        self.asked.clear()
        self.task = self.loop.create_task(command)
        return self.loop.run_until_complete(self.task)

    def create(self, *names, image=None, wait=True, repository=None):
        return self.run(self.commands().create(names, image, wait, repository))

    def list(self):
        return self.run(self.commands().overview())

    def start(self, *names):
        return self.run(self.commands().start(names, True))

    def stop(self, *names):
        return self.run(self.commands().stop(names))

    def update(self, *names, image="v2", seconds=30, rekey=False):
        return self.run(self.commands().update(names, image, seconds, rekey))

    def destroy(self, *names):
        async def confirmed():
            return await self.commands().destroy(list(await self.commands().losses(names)))

        return self.run(confirmed())

    def app(self, name):
        return self.fly.apps[f"team-{name}"]

    def environment(self, name):
        return self.environments[self.app(name).machine["id"]]

    def images(self):
        return [app.machine["config"]["image"] for _, app in sorted(self.fly.apps.items())]

    def changes(self):
        """The last command's requests that could have changed something."""
        return [call.action for call in self.fly.calls if call.method != "GET"]

    def begin(self, total):
        pass

    def step(self, name, text):
        pass

    def finish(self, result):
        pass

    async def boot(self, app, machine):
        await asyncio.sleep(self.boot_seconds)
        self.environments[machine["id"]] = self.fly.environment(app, machine)
        self.boots.append((self.loop.now, machine["version"]))

    async def halt(self, machine):
        if self.environments.pop(machine["id"], None):
            await asyncio.sleep(1)

    async def _answer(self, request):
        await asyncio.sleep(0.05)
        url, authorization = request.url, request.headers["authorization"]
        if url.host == "api.test":
            sent = json.loads(request.content or "null")
            query = dict(url.params)
            status, body = await self.fly.handle(
                request.method, url.path, query, sent, authorization
            )
        else:
            status, body = await self._as_supervisor(url, authorization)
        content = httpx.ByteStream(json.dumps(body).encode())
        return httpx.Response(status, stream=content, headers={"supervisor-flow": "x"})

    async def _as_supervisor(self, url, authorization):
        self.asked.append(app := url.host.removesuffix(".fly.dev"))
        machine = await self.fly.route(app, url.port)
        if not machine or machine["config"]["image"] == "crashes":
            await asyncio.sleep(15)
            return 502, None
        environment = self.environments[machine["id"]]
        if authorization != f"Bearer {environment['SUPERVISOR_TOKEN']}":
            return 401, None
        if url.path == "/_supervisor/work":
            return 200, self.work[app]
        if machine["config"]["image"] == "fails":
            return 200, {"agent": {"state": "failed", "error": f"Bad: {environment}"}}
        return 200, {"agent": {"state": "ready"}}


@pytest.fixture
def new_world(monkeypatch):
    monkeypatch.setenv("SUPERVISOR_TOKEN", "the-owners-made-up-token")
    monkeypatch.setenv("FLY_API_TOKEN", API_TOKEN)
    monkeypatch.setenv("FLY_FLAPS_BASE_URL", "http://127.0.0.1:1")
    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        yield lambda: World(runner)


@pytest.fixture
def world(new_world):
    return new_world()
