"""A guard in a thread of its own. Its resolver is a table, so no real name is ever looked up."""

import asyncio
import contextlib
import gc
import socket
import time

import pytest
from anyio.from_thread import start_blocking_portal

from supervisor.gateway.network.guard import NetworkGuard
from supervisor.journal.service import Journal
from supervisor.settings.model import Settings
from supervisor.settings.network import NetworkSettings
from tests.support.running import eventually
from tests.support.wire import Recorder, Wire


class Guarded:
    def __init__(self, portal, folder, allow, otherwise, ttl):
        self.running, self.lookups, self.names, self.own_ports = [], [], {}, set()
        self.skipped = 0  # The seconds by which its clock is ahead.
        self._portal, self._wires = portal, []
        self.journal = Journal(Settings(state_dir=folder), self._now)
        self.guard = NetworkGuard(
            NetworkSettings(allow=allow, otherwise=otherwise),
            state_dir=folder,
            questions=self.journal.questions,
            question_ttl=ttl,
            running=lambda: self.running,
            own_ports=self.own_ports,
            resolve=self._resolve,
            wall_clock=self._now,
        )
        self.port = self.guard.proxy.agent_port
        self._task = portal.call(self._start)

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
        rows = self._portal.call(self.guard.hosts_of_interaction, number)
        return [(r["host"], r["port"], r["allowed"], r["connections"], r["shared"]) for r in rows]

    def close(self):
        if self._task:
            self._portal.call(self._stop)
            self._task = None
            self.guard.close()
            self.journal.close()
        for wire in self._wires:
            wire.close()

    async def _start(self):
        self._faults = []
        asyncio.get_running_loop().set_exception_handler(lambda _, why: self._faults.append(why))
        return asyncio.create_task(self.guard.run())

    async def _stop(self):
        self._task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._task
        await self.journal.log.flush()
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
