"""A guard in a thread of its own. Its resolver is a table, so no real name is ever looked up."""

import asyncio
import contextlib
import gc
import socket
import time

import pytest
from anyio.from_thread import start_blocking_portal

from supervisor.agent.actors import Actors
from supervisor.features.network.guard import NetworkGuard
from supervisor.journal.events import Origin
from supervisor.journal.service import Journal
from supervisor.runtime.ports import Ports
from supervisor.settings.model import Settings
from supervisor.settings.network import NetworkSettings
from tests.support.running import eventually
from tests.support.wire import Recorder, Wire


class Guarded:
    """It serves the agent of the conversation `main` at `port`, and one more program at each of
    `other_port` and `service_port`."""

    def __init__(self, portal, folder, allow, otherwise, ttl):
        self.lookups, self.names, self.own_ports = [], {}, set()
        self.skipped = 0  # The seconds by which its clock is ahead.
        self._portal, self._wires = portal, []
        network = NetworkSettings(allow=allow, otherwise=otherwise)
        settings = Settings(state_dir=folder, network=network, agent={"question_ttl": ttl})
        self.journal = Journal(settings, self._now)
        self.guard = NetworkGuard(settings, self.journal, self.own_ports, self._resolve)
        self.actors = Actors(has_conversations=True)
        self._working = contextlib.ExitStack()
        self._stack = contextlib.AsyncExitStack()
        self.port, self.other_port, self.service_port = portal.call(self._start)

    def work_on(self, *origins):
        self._working.close()
        for origin in origins:
            self._working.enter_context(self.actors.during(origin))

    def send(self, data, port=None):
        self._wires.append(wire := Wire.to(port or self.port))
        wire.send(data.encode() if isinstance(data, str) else data)
        return wire

    def connect(self, authority, port=None):
        return self.send(f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n", port)

    def get(self, authority, port=None):
        return self.send(f"GET http://{authority}/ HTTP/1.1\r\nHost: {authority}\r\n\r\n", port)

    def questions(self):
        return self._portal.call(self.journal.questions.pending)

    def answer(self, option):
        (question,) = eventually(self.questions)
        self._portal.call(self.journal.questions.answer, question.id, option, None, "owner")
        return question

    def hosts(self):
        return {row["host"]: row for row in self._portal.call(self.guard.report)["hosts"]}

    def revoke(self, host):
        self._portal.call(self.guard.revoke, host)

    def counted(self, number):
        rows = self._portal.call(self.journal.actions.of_interaction, number).hosts()
        return [(r["host"], r["port"], r["allowed"], r["connections"], r["shared"]) for r in rows]

    def close(self):
        if self._stack:
            self._portal.call(self._stop)
            self._stack = None
            self.guard.close()
            self.journal.close()
        for wire in self._wires:
            wire.close()

    async def _start(self):
        self._faults = []
        asyncio.get_running_loop().set_exception_handler(lambda _, why: self._faults.append(why))
        ports = []
        for conversation, is_agent in (("main", True), ("other", True), ("main", False)):
            listener = self._stack.enter_context(Ports().listening())
            actor = self.actors.new(Origin(conversation), is_agent=is_agent)
            await self._stack.enter_async_context(self.guard.serving(listener, actor))
            ports.append(listener.getsockname()[1])
        self.own_ports.update(ports)
        return ports

    async def _stop(self):
        await self._stack.aclose()
        self.guard.withdraw_questions()
        await self.journal.flush()
        gc.collect(1)  # A task's failure is reported only when the task is freed.
        assert not self._faults

    def _now(self):
        return time.time() + self.skipped

    def _resolve(self, name):
        self.lookups.append(name)
        if name.startswith("missing"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return self.names.get(name, ["127.0.0.1"])


@pytest.fixture(scope="module")
def portal():
    with start_blocking_portal(backend_options={"use_uvloop": True}) as portal:
        yield portal


@pytest.fixture
def guarded(portal, tmp_path, closing):
    """Starts a guard that allows `hosts`, and unless told otherwise the address 127.0.0.1."""

    def start(*hosts, otherwise="ask", ttl=60, loopback=True):
        allow = [*hosts, *(["127.0.0.1"] if loopback else [])]
        return closing(Guarded(portal, tmp_path / "state", allow, otherwise, ttl))

    return start


@pytest.fixture
def site(closing):
    """A server on loopback, which is where every name leads."""
    site = closing(Recorder())
    site.authority = f"site.test:{site.port}"
    return site
