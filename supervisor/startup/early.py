"""The services that it takes to listen, to start the agent and to proxy. The rest load late."""

import asyncio
import contextlib
import dataclasses
import time
from pkgutil import resolve_name

from supervisor.agent.idle import exit_when_idle
from supervisor.agent.lifecycle import Agent
from supervisor.door.access.link_store import LinkStore
from supervisor.door.access.links import Signer
from supervisor.door.access.rules import Rules
from supervisor.door.access.token_store import TokenStore
from supervisor.door.addresses import PublicOrigins, port_domains
from supervisor.door.classify import Flow
from supervisor.door.metrics import FlowTally
from supervisor.door.proxy.http import HttpProxy
from supervisor.door.proxy.pool import Pool
from supervisor.door.proxy.ports import PortGuard
from supervisor.door.proxy.websocket import WebSocketProxy
from supervisor.door.web import Web
from supervisor.feature import Base, Core, Feature
from supervisor.journal.service import Journal
from supervisor.migrations.interactions import import_released
from supervisor.runtime.checkouts import Checkouts
from supervisor.runtime.errors import SettingsError, StorageError
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.logs import Warnings
from supervisor.runtime.ports import Ports
from supervisor.runtime.sandbox import Sandboxes
from supervisor.runtime.tasks import uninterrupted
from supervisor.runtime.urls import local_ports
from supervisor.settings.model import Settings
from supervisor.startup.containment import contain
from supervisor.startup.features import FEATURES
from supervisor.startup.state import State


class Services:
    """Making this blocks. If it raises a `SupervisorError`, it has let go of all that it took."""

    def __init__(self, settings: Settings) -> None:
        with contextlib.ExitStack() as stack:
            self._make(settings, stack)
            self.close = stack.pop_all().close

    def _make(self, settings: Settings, stack: contextlib.ExitStack) -> None:
        kinds: list[type[Feature]] = list(map(resolve_name, FEATURES))
        for kind in kinds:
            settings = kind.complete(settings)
        self.state = stack.enter_context(contextlib.closing(State(settings)))
        self.settings = settings = self.state.settings
        user = contain(settings)

        token = settings.token.get_secret_value().encode() if settings.token else b""
        folder, machine = settings.state_dir, settings.machine or ""
        # In local mode there are no tokens, and those of an earlier run are left as they are.
        self.tokens: TokenStore | None = None
        if token:
            self.tokens = TokenStore(
                folder, token, machine, time.time, is_made=settings.token_is_made
            )
            stack.callback(self.tokens.close)
        self.links = LinkStore(folder, machine, time.time, self.tokens)
        stack.callback(self.links.close)

        journal = stack.enter_context(contextlib.closing(Journal(settings)))
        is_linked = self.links.is_linked
        base = Base(settings, journal, Ports(), Warnings(), is_linked, Sandboxes(), Checkouts())
        self.features: list[Feature] = []
        for kind in kinds:
            self.features.append(feature := stack.enter_context(contextlib.closing(kind(base))))
            base = dataclasses.replace(
                base,
                sandboxes=feature.sandboxes or base.sandboxes,
                checkouts=feature.checkouts or base.checkouts,
            )
        base.ports.reserved |= local_ports([url for each in self.features for url in each.urls])
        base.ports.reserved.update(filter(None, [settings.metrics_port]))
        self.lifetime = lifetime = Lifetime()
        self.agent = agent = Agent(base, self.features, lifetime, time.monotonic)

        self.rules = self._rules(token)
        self.tallies = {flow: FlowTally() for flow in Flow}
        self.core = Core(**vars(base), lifetime=lifetime, agent=agent, tokens=self.tokens)

        guard = PortGuard(base.ports.reserved, user.uid if user and token else None, time.monotonic)
        pool = Pool(
            settings.limits.connect_timeout, guard, base.sandboxes, on_refused=agent.views.drop
        )
        stack.callback(pool.close)
        keep_host = settings.web.keep_host
        websockets = WebSocketProxy(pool, settings.limits.websocket_message, keep_host)
        lifetime.on_drain(websockets.drain)
        origins = PublicOrigins(settings, lambda p: p in agent.view_ports() or is_linked(p))
        http = HttpProxy(
            pool,
            keep_host,
            origins,
            lambda port, caller, status: agent.note_error(port, caller.method, caller.path, status),
        )
        self.web = Web(agent, self.rules, self.links, http, websockets)

    async def run(self, url: str | None, ports: set[int]) -> None:
        """Do the background work until cancelled. `url` and `ports` are the listener's."""
        core = self.core
        core.ports.origin = url
        core.ports.own.update(ports, filter(None, [self.settings.metrics_port]))
        for feature in self.features:
            await feature.open()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.state.run())
                tasks.create_task(core.journal.run())
                for feature in self.features:
                    tasks.create_task(feature.run(self.agent))
                tasks.create_task(self.agent.run(self._open_history))
                if self.tokens:
                    tasks.create_task(self.tokens.run())
                if seconds := self.settings.idle_timeout:
                    await exit_when_idle(
                        seconds, self.lifetime, self.agent.was_working, time.monotonic
                    )
        finally:
            await uninterrupted(self._finish())

    async def _finish(self) -> None:
        await self.core.journal.flush()
        await asyncio.gather(*(feature.finish() for feature in self.features))

    async def _open_history(self) -> str | None:
        """Bring in what earlier releases stored. Return why that cannot be done now, if so."""
        if (interactions := self.agent.interactions) is None:
            return None
        conversations, folder = self.agent.conversations, self.settings.agent_data_dir
        launch = self.agent.launcher.keyless
        try:
            if self.agent.acp:
                await conversations.adopt_sessions()
            warning = await import_released(self.core.journal, conversations, folder, launch)
        except StorageError as error:
            return f"The earlier interactions cannot be imported. {error}"
        finally:
            interactions.opened.set()
        self.core.warnings.set("history", warning)
        return None

    def _rules(self, token: bytes) -> Rules:
        settings, web = self.settings, self.settings.web
        if web.domain and (settings.token_is_made or not token):
            raise SettingsError("[web] domain needs SUPERVISOR_TOKEN. Set that.")
        return Rules(
            allowed_hosts=tuple(host.encode() for host in web.allowed_hosts),
            allowed_origins=frozenset(origin.encode() for origin in web.allowed_origins),
            domains=port_domains(settings),
            token=token,
            views_are_open=settings.token_is_made,
            find_token=self.tokens.by_access if self.tokens else lambda secret: None,
            signer=Signer(token) if token else None,
            public=frozenset(web.public),
            machine=settings.machine or "",
            live_links=self.links,
            list_links=self.links.live,
            is_agents_secret=self.agent.actors.is_secret,
        )
