"""The guard's parts, put together: each connection is judged, counted, dialled and carried."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection, Container
from pathlib import Path

from supervisor.gateway.network.answers import MOST_QUESTIONS, Answers
from supervisor.gateway.network.dialling import Dialler, Resolve, system_resolver
from supervisor.gateway.network.file import open_network_file
from supervisor.gateway.network.ledger import Ledger
from supervisor.gateway.network.proxy import Proxy, most_connections
from supervisor.gateway.network.requests import ProxyRequest
from supervisor.gateway.network.rules import Refused, forbidden, is_listed, is_public, subject_of
from supervisor.gateway.network.streams import Stream, race
from supervisor.gateway.network.tally import Tally
from supervisor.journal.events import Origin
from supervisor.journal.questions import DENY, Answer, Questions
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.tasks import uninterrupted
from supervisor.runtime.types import Clock, Json
from supervisor.settings.network import Address, Host, NetworkSettings, parse_host

_IDLE_SECONDS = 900.0


class NetworkGuard:
    """`running` gives the interactions under way. The proxy's ports belong in `own_ports`."""

    def __init__(
        self,
        settings: NetworkSettings,
        *,
        state_dir: Path,
        questions: Questions,
        question_ttl: float,
        running: Callable[[], Collection[Origin]],
        own_ports: Container[int],
        resolve: Resolve = system_resolver,
        wall_clock: Clock = time.time,
    ) -> None:
        self._settings = settings
        self._running = running
        self._dialler = Dialler(settings.allow, own_ports, resolve)
        self._waiting = 0  # The connections that wait for a person.
        self._revocable: dict[asyncio.Event, Host] = {}  # Each event ends one connection.
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(contextlib.closing(open_network_file(state_dir)))
            self._answers = Answers(file, questions, question_ttl, wall_clock)
            self._ledger = Ledger(file)
            self.proxy = stack.enter_context(contextlib.closing(Proxy(self._serve)))
            self.close = stack.pop_all().close

    async def run(self) -> None:
        """Serve until this is cancelled."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.proxy.run())
                tasks.create_task(self._ledger.run())
        finally:
            self._answers.close()
            await uninterrupted(self._ledger.flush())

    async def hosts_of_interaction(self, number: int) -> list[Json]:
        """Rows of `{host, port, allowed, connections, shared}`. Raises `StorageError`."""
        return await self._ledger.of_interaction(number)

    def report(self) -> Json:
        listed = [
            {"host": str(pattern), "source": "settings", "allowed": True}
            for pattern in self._settings.allow
        ]
        return {"otherwise": self._settings.otherwise, "hosts": listed + self._answers.report()}

    async def revoke(self, text: str) -> None:
        """Take back an answer, and end the connections that it allowed."""
        await uninterrupted(self._revoke(text))

    async def _revoke(self, text: str) -> None:
        with contextlib.suppress(ValueError):
            subject = subject_of(parse_host(text))
            if await self._answers.revoke(subject):
                for revoked, allowed in self._revocable.items():
                    if allowed == subject:
                        revoked.set()
                return
        if text.lower() in map(str, self._settings.allow):
            raise SupervisorError(f"{text} is in [network] allow. Take it out there, and restart.")
        raise SupervisorError(f"No answer about {text[:300]!r} holds. See `supervisor hosts`.")

    async def _serve(self, request: ProxyRequest, client: Stream, on_shared_port: bool) -> None:
        target, revoked = request.target, asyncio.Event()
        tally = Tally(self._ledger, target, self._running, is_shared=on_shared_port)
        with contextlib.ExitStack() as stack:
            try:
                if self._needs_an_answer(target):
                    await self._get_permission(target, client, tally.origin)
                    self._revocable[revoked] = subject_of(target)
                    stack.callback(self._revocable.pop, revoked)
                addresses = await self._dialler.addresses_of(target)
            except BaseException as error:
                # A name that is allowed may still fail to resolve.
                tally.count(allowed=isinstance(error, Refused) and error.status != 403)
                raise
            tally.count(allowed=True)
            client.on_read = tally.count_newcomers
            await race(_cut_off(client, revoked), self._carry(request, addresses))

    def _needs_an_answer(self, target: Host) -> bool:
        # Only the settings can allow a private address, and the dialler holds it to them.
        is_private = (address := target.address) is not None and not is_public(address)
        return not (is_private or is_listed(target, self._settings.allow))

    async def _get_permission(self, target: Host, client: Stream, origin: Origin) -> None:
        """Return if the operator allows `target`, or raise `Refused`."""
        subject = subject_of(target)
        if self._answers.option_for(subject) is None:
            if self._settings.otherwise == "deny":
                cure = "The operator can allow it, in [network] allow."
                raise forbidden(target, "it is not an allowed host", cure)
            if (await self._wait_for_answer(target, client, origin)).state == "expired":
                raise forbidden(target, "nobody answered the question about it in time")
        if self._answers.option_for(subject) in (None, DENY):
            raise forbidden(target, "it was denied")

    async def _wait_for_answer(self, target: Host, client: Stream, origin: Origin) -> Answer:
        if (answer := self._answers.ask(subject_of(target), origin)) is None:
            raise forbidden(target, f"{MOST_QUESTIONS} other hosts wait for an answer already")
        with contextlib.ExitStack() as stack:
            stack.callback(answer.cancel)
            # Most of the room is kept for connections to hosts that are allowed.
            if self._waiting >= most_connections() // 4:
                raise forbidden(target, "too many connections wait for an answer")
            self._waiting += 1
            try:
                await race(_done(answer), client.hang_up())
            finally:
                self._waiting -= 1
            if not answer.done():
                raise ConnectionResetError
            return answer.result()

    async def _carry(self, request: ProxyRequest, addresses: list[Address]) -> None:
        server = await self._dialler.dial(request.target, addresses)
        try:
            await request.carry(server)
        finally:
            server.abort()


async def _cut_off(client: Stream, revoked: asyncio.Event) -> None:
    await race(revoked.wait(), client.silence(_IDLE_SECONDS))
    raise ConnectionAbortedError


async def _done(future: asyncio.Future[Answer]) -> None:
    await asyncio.wait([future])
