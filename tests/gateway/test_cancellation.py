"""A caller may leave at any await of a gateway call. Nothing leaks, and the trace stays true."""

import asyncio
import contextlib
import itertools
import json

import pytest

from supervisor.features.tools.gateway import Gateway
from supervisor.features.tools.policy import Refusal
from supervisor.features.tools.remote import Network
from supervisor.features.tools.trace import TraceDraft
from supervisor.journal.service import Journal
from supervisor.runtime.tasks import stop
from supervisor.settings.model import Settings
from tests.support.cancelling import cancellation_points, nothing_leaks, settles
from tests.support.toolbox import Toolbox, tool
from tests.support.wire import View, response

pytestmark = pytest.mark.anyio

TOOLS = [tool("look"), tool("save"), tool("wipe", outputSchema={"type": "object"})]
LISTS = {"read": ["look"], "write": ["save"], "approve": ["wipe"]}
TEXTS = map(str, itertools.count())


class HttpToolbox(View):
    def __init__(self):
        self.calls = []
        super().__init__(self._serve)

    def _serve(self, wire):
        with contextlib.suppress(Exception):  # The caller may have left at any point.
            message = json.loads(wire.read().body)
            if message["method"] == "tools/call":
                self.calls.append(message["params"])
            result = {"supportedVersions": ["2026-07-28"], "tools": TOOLS}
            result |= {"content": [], "structuredContent": {}}
            body = json.dumps({"id": message["id"], "result": result}).encode()
            wire.send(response(body, b"Content-Type: application/json", b"Connection: close"))


class Rig:
    def __init__(self, gateway, box, journal):
        self.gateway, self.box, self.journal = gateway, box, journal

    async def call(self, name, text, draft=None):
        """The tool's result, or the gateway's refusal."""
        try:
            calls = self.gateway.calls
            return await calls.call(draft or TraceDraft(), f"box__{name}", {"text": text}, None)
        except Refusal as refusal:
            return refusal

    async def approve(self, text):
        ident = (await self.call("wipe", text)).approval
        await self.journal.questions.answer(ident, "allow", None, "owner")

    async def outcome(self, draft, stage="invocation"):
        events = await self.gateway.trace.events(draft.id, None, stage, 10)
        return events[-1]["outcome"] if events else None

    async def times_received(self, text):
        await self.call("look", "behind all earlier calls")
        return [call["arguments"]["text"] for call in self.box.calls].count(text)


@pytest.fixture(scope="module", params=["stdio", "http"])
async def rig(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    with contextlib.ExitStack() as stack:
        if request.param == "stdio":
            box = Toolbox(folder, "box", *TOOLS)
            address = {"command": box.command}
        else:
            box = stack.enter_context(contextlib.closing(HttpToolbox()))
            address = {"url": f"http://127.0.0.1:{box.port}"}
        servers = [{"name": "box", **address, **LISTS}]
        settings = Settings.model_validate({"state_dir": str(folder / "state"), "servers": servers})
        journal = stack.enter_context(contextlib.closing(Journal(settings)))
        network = Network(None, (), set())
        gateway = Gateway(settings, network, None, lambda *verdict: None, journal, None)
        stack.callback(gateway.close)
        running = asyncio.create_task(gateway.run())
        rig = Rig(gateway, box, journal)
        await rig.call("save", "to start all that a call needs")
        yield rig
        await stop(running)


@pytest.mark.parametrize("name", ["look", "save", "wipe"])
async def test_a_cancelled_call_leaks_nothing_and_is_recorded_truly(rig, name):
    async for point in cancellation_points():
        text, draft = next(TEXTS), TraceDraft()
        if name == "wipe":
            await rig.approve(text)
        async with nothing_leaks():
            await point.run(rig.call(name, text, draft))
        outcome, received = await rig.outcome(draft), await rig.times_received(text)
        # Over HTTP, a request that was cut short counts as sent, though nothing came of it.
        in_doubt = {"cancelled"} if isinstance(rig.box, HttpToolbox) else set()
        true = {"ok", "cancelled"} if received else {None, "not_sent", *in_doubt}
        assert outcome in true, point
        assert point.cancelled == point.reached


async def test_an_approval_is_spent_only_if_its_call_was_sent(rig):
    outcomes = set()
    async for point in cancellation_points():
        text, draft = next(TEXTS), TraceDraft()
        await rig.approve(text)
        await point.run(rig.call("wipe", text, draft))
        outcomes.add(outcome := await rig.outcome(draft))
        spent = isinstance(await rig.call("wipe", text), Refusal)
        assert spent == (outcome in ("ok", "cancelled")), point
        assert await rig.times_received(text) <= 1, point
    assert outcomes == {None, "not_sent", "cancelled", "ok"}


async def test_a_request_for_approval_is_in_the_trace_whenever_it_was_made(rig):
    async for point in cancellation_points():
        draft = TraceDraft()
        await point.run(rig.call("wipe", next(TEXTS), draft))
        waiting = [
            trace for (trace,) in await rig.journal.database.read("SELECT trace FROM approvals")
        ]
        recorded = await rig.outcome(draft, "authorization") == "approval_required"
        assert recorded == (draft.id in waiting), point


async def test_an_approval_that_is_given_back_serves_the_same_call_made_meanwhile(rig):
    await rig.approve(text := next(TEXTS))
    draft, upstream = TraceDraft(), rig.gateway.catalog.upstreams["box"]
    held = []

    async def hold(*arguments):
        held.append(True)
        await asyncio.Event().wait()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(upstream, "invoke", hold)
        first = asyncio.create_task(rig.call("wipe", text, draft))
        await settles(lambda: held)
    assert (await rig.call("wipe", text)).code == "approval_required"
    await stop(first)
    assert "structuredContent" in await rig.call("wipe", text)
    assert (await rig.call("wipe", text)).code == "approval_required"
