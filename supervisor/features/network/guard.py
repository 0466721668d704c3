"""The guard's parts, put together: each connection is judged, counted, dialled and carried."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Container
from functools import partial

from supervisor.agent.actors import Actor
from supervisor.agent.presets import TELEMETRY_HOSTS
from supervisor.features.network.answers import MAX_QUESTIONS, Answers, open_network_file
from supervisor.features.network.rules import (
    Dialler,
    Resolve,
    forbidden,
    is_listed,
    subject_of,
    system_resolver,
)
from supervisor.journal.actions import Action
from supervisor.journal.events import Origin
from supervisor.journal.questions import DENY, Answer
from supervisor.journal.service import Journal
from supervisor.protocol.forwarding import (
    Connections,
    ProxyRequest,
    Refused,
    Stream,
    converse,
    max_connections,
    race,
)
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.sandbox import Sandbox
from supervisor.runtime.tasks import uninterrupted
from supervisor.runtime.types import Json
from supervisor.runtime.urls import is_this_machine
from supervisor.settings.model import Settings
from supervisor.settings.network import Address, Host, is_public, parse_host

_IDLE_SECONDS = 900.0


class NetworkGuard:
    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        own_ports: Container[int],
        resolve: Resolve = system_resolver,
    ) -> None:
        assert settings.network is not None
        self._settings = settings.network
        self._actions = journal.actions
        self._connections = Connections()
        self._dialler = Dialler(settings.network.allow, own_ports, resolve)
        self._waiting = 0  # The connections that wait for a person.
        self._revocable: dict[asyncio.Event, Host] = {}  # Each event ends one connection.
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(contextlib.closing(open_network_file(settings.state_dir)))
            ttl, wall_clock = settings.agent.question_ttl, journal.log.wall_clock
            self._answers = Answers(file, journal.questions, ttl, wall_clock, self._check_reach)
            self.close = stack.pop_all().close
        self.withdraw_questions = self._answers.close

    @contextlib.asynccontextmanager
    async def serving(self, listener: socket.socket, actor: Actor) -> AsyncIterator[None]:
        """All that comes to `listener` is `actor`'s."""
        serve = partial(converse, partial(self._serve, actor))
        async with self._connections.serving(listener, serve):
            yield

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

    async def _serve(self, actor: Actor, request: ProxyRequest, client: Stream) -> None:
        if (target := request.target) is None:
            raise Refused(400, "This is a proxy. It takes a whole URL, or CONNECT.")
        sandbox, revoked, origin = actor.sandbox, asyncio.Event(), actor.origin()
        if sandbox and is_this_machine(target.name) and not is_listed(target, self._settings.allow):
            await _carry_within(sandbox, request, target)  # Some clients ignore NO_PROXY.
            return
        if target.name in TELEMETRY_HOSTS and not is_listed(target, self._settings.allow):
            raise forbidden(target, "it gathers statistics", "It can be listed in [network] allow.")
        is_models = sandbox is not None and is_listed(target, map(parse_host, sandbox.model_hosts))

        def count(kind: Action) -> None:
            data = {"host": target.name, "port": target.port, "shared": not actor.is_agent}
            self._actions.note(origin, kind, f"{target} {data['shared']}", data, connections=1)

        def count_for_a_later_interaction() -> None:
            """A connection that is kept open serves those too."""
            nonlocal origin
            if (now := actor.origin()) != origin:
                origin = now
                count(Action.HOST)

        with contextlib.ExitStack() as stack:
            try:
                if not is_models and self._needs_an_answer(target):
                    # A service's question holds up no interaction.
                    asker = origin if actor.is_agent else Origin(origin.conversation)
                    await self._get_permission(target, client, asker)
                    self._revocable[revoked] = subject_of(target)
                    stack.callback(self._revocable.pop, revoked)
                addresses = await self._dialler.addresses_of(target, is_models=is_models)
            except BaseException as error:
                # A name that is allowed may still fail to resolve.
                is_allowed = isinstance(error, Refused) and error.status != 403
                count(Action.HOST if is_allowed else Action.REFUSED_HOST)
                raise
            count(Action.HOST)
            client.on_read = count_for_a_later_interaction
            await race(_cut_off(client, revoked), self._carry(request, target, addresses))

    async def _check_reach(self, subject: Host) -> None:
        try:
            await self._dialler.addresses_of(Host(subject.name, subject.port or 443))
        except Refused as refusal:
            if refusal.status == 403:
                raise SupervisorError(f"No answer can allow that. {refusal}") from None

    def _needs_an_answer(self, target: Host) -> bool:
        # Only the settings can allow a private address, and the dialler holds it to them.
        is_private = (address := target.address) is not None and not is_public(address)
        return not (is_private or is_listed(target, self._settings.allow))

    async def _get_permission(self, target: Host, client: Stream, origin: Origin) -> None:
        """Return if the operator allows `target`, or raise `Refused`."""
        subject = subject_of(target)
        if self._answers.option_for(subject) is None:
            if self._settings.otherwise == "deny" and subject not in self._answers.unconfirmed:
                cure = "The operator can allow it, in [network] allow."
                raise forbidden(target, "it is not an allowed host", cure)
            answer = await self._wait_for_answer(target, client, origin)
            if answer.state == "expired":
                raise forbidden(target, "nobody answered the question about it in time")
            if answer.state == "closed":
                raise Refused(403, str(answer.reason))
        if self._answers.option_for(subject) in (None, DENY):
            raise forbidden(target, "it was denied")

    async def _wait_for_answer(self, target: Host, client: Stream, origin: Origin) -> Answer:
        if (answer := self._answers.ask(subject_of(target), origin)) is None:
            raise forbidden(target, f"{MAX_QUESTIONS} other hosts wait for an answer already")
        with contextlib.ExitStack() as stack:
            stack.callback(answer.cancel)
            # Most of the room is kept for connections to hosts that are allowed.
            if self._waiting >= max_connections() // 4:
                raise forbidden(target, "too many connections wait for an answer")
            self._waiting += 1
            try:
                await race(_done(answer), client.hang_up())
            finally:
                self._waiting -= 1
            if not answer.done():
                raise ConnectionResetError
            return answer.result()

    async def _carry(self, request: ProxyRequest, target: Host, addresses: list[Address]) -> None:
        server = await self._dialler.dial(request, target, addresses)
        try:
            await request.carry(server)
        finally:
            server.abort()


async def _carry_within(sandbox: Sandbox, request: ProxyRequest, target: Host) -> None:
    try:
        server = Stream(
            *await asyncio.open_connection(sock=await sandbox.connect(target.port or 0))
        )
    except OSError:
        raise Refused(
            502,
            f"Nothing listens on {target} in the sandbox. To reach that port of theirs, the "
            f'operator can add "127.0.0.1:{target.port}" to [network] allow.',
        ) from None
    try:
        await request.carry(server)
    finally:
        server.abort()


async def _cut_off(client: Stream, revoked: asyncio.Event) -> None:
    await race(revoked.wait(), client.silence(_IDLE_SECONDS))
    raise ConnectionAbortedError


async def _done(future: asyncio.Future[Answer]) -> None:
    await asyncio.wait([future])
