"""The services that it takes to listen, to start the agent and to proxy. The rest load late."""

import asyncio
import logging
import time
from functools import cached_property
from typing import TYPE_CHECKING

from supervisor.agent.idle import exit_when_idle
from supervisor.agent.lifecycle import Agent
from supervisor.door.access.links import Signer
from supervisor.door.access.rules import Rules
from supervisor.door.access.store import LinkStore
from supervisor.door.access.token_store import TokenStore
from supervisor.door.addresses import port_domains
from supervisor.door.metrics import Metrics
from supervisor.door.proxy.http import HttpProxy
from supervisor.door.proxy.pool import Pool
from supervisor.door.proxy.ports import PortGuard
from supervisor.door.proxy.websocket import WebSocketProxy
from supervisor.door.web import Web
from supervisor.gateway.logins.store import LoginStore
from supervisor.gateway.store import Store
from supervisor.journal.service import Journal
from supervisor.runtime.errors import SettingsError
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.urls import local_ports
from supervisor.settings.model import Settings
from supervisor.startup.containment import contain
from supervisor.startup.network import AgentNetwork
from supervisor.startup.relay import Relays
from supervisor.startup.relayed_providers import with_relayed_providers
from supervisor.startup.workspace import Workspace

if TYPE_CHECKING:
    from supervisor.discovery.cards.publish import Publisher
    from supervisor.discovery.providers.directory import Directory
    from supervisor.startup.outbound import Outbound

log = logging.getLogger(__name__)


class Services:
    def __init__(self, settings: Settings) -> None:
        clock, limits = time.monotonic, settings.limits
        user = contain(settings)
        self.settings = settings = with_relayed_providers(settings)
        self.lifetime = Lifetime()
        self.journal = Journal(settings)
        self.agent = Agent(settings, self.journal, self.lifetime, clock)
        self.webhooks = self._outbound.webhooks if settings.webhooks else []
        self.workspace = Workspace(settings, self.agent, self.journal.log)
        providers = self.directory.providers if settings.providers else {}
        self.relays = Relays(settings, providers, self.agent)
        self._card_warnings = self.publisher.warnings if settings.discovery.card else []
        token = settings.token.get_secret_value().encode() if settings.token else b""
        machine = settings.machine or ""
        # In local mode there are no tokens, and those of an earlier run are left as they are.
        self.tokens = TokenStore(settings.state_dir, token, machine, time.time) if token else None
        self.links = LinkStore(settings.state_dir, machine, time.time, self.tokens)
        self.rules = self._rules(token)
        self.metrics = Metrics()

        urls = [str(provider.base) for provider in providers.values()]
        urls += (str(webhook.url) for webhook in self.webhooks)
        reserved = local_ports(urls + [s.url or s.card or "" for s in settings.servers])
        reserved.update(filter(None, [settings.metrics_port]))
        self.own_ports: set[int] = set()
        self.network = AgentNetwork(settings, self.agent, self.journal, self.own_ports)
        reserved |= self.network.ports
        self.reserved_ports = reserved  # These are never proxied.
        for store in (Store, LoginStore):  # A file that the gateway cannot use stops start-up.
            store(settings.state_dir).close()

        guard = PortGuard(reserved, user.uid if user and settings.token else None, clock)
        self._pool = Pool(limits.connect_timeout, guard, on_refused=self.agent.views.drop)
        keep_host = settings.web.keep_host
        websockets = WebSocketProxy(self._pool, limits.websocket_message, keep_host)
        self.lifetime.on_drain(websockets.drain)
        http = HttpProxy(self._pool, keep_host)
        self.web = Web(self.agent, self.rules, self.links, http, websockets)

    @property
    def directory(self) -> "Directory":
        return self._outbound.directory

    @property
    def publisher(self) -> "Publisher":
        return self._outbound.publisher

    async def run(self, url: str | None, ports: set[int]) -> None:
        """Do the background work until cancelled. `url` and `ports` are the listener's."""
        self.own_ports |= ports
        for warning in self._card_warnings:
            log.warning("%s", warning)
        for webhook in self.webhooks:
            await webhook.open()
        try:
            async with self.workspace.closing(), asyncio.TaskGroup() as tasks:
                tasks.create_task(self.network.run())
                tasks.create_task(self.agent.run(url, self._unmet_requirement))
                tasks.create_task(self.journal.run())
                tasks.create_task(self.workspace.run())
                tasks.create_task(self.relays.run())
                if self.tokens:
                    tasks.create_task(self.tokens.run())
                for webhook in self.webhooks:
                    self.agent.add_warnings(webhook.warnings)
                    tasks.create_task(webhook.run())
                if seconds := self.settings.idle_timeout:
                    await exit_when_idle(
                        seconds, self.lifetime, self.agent.was_working, time.monotonic
                    )
        finally:
            await self.journal.flush()
            await asyncio.gather(*(webhook.finish() for webhook in self.webhooks))

    def close(self) -> None:
        self._pool.close()
        self.network.close()
        self.relays.usage.close()
        self.links.close()
        if self.tokens:
            self.tokens.close()
        self.journal.close()

    @cached_property
    def _outbound(self) -> "Outbound":
        """This is made at start-up if the settings have any of it, and otherwise with the API."""
        from supervisor.startup.outbound import Outbound

        return Outbound(self.settings, self.journal, time.monotonic)

    async def _unmet_requirement(self) -> str | None:
        return await self.directory.unmet_requirement() if self.settings.providers else None

    def _rules(self, token: bytes) -> Rules:
        settings, web = self.settings, self.settings.web
        if web.domain and not token:
            raise SettingsError("[web] domain needs token mode. Set SUPERVISOR_TOKEN.")
        return Rules(
            allowed_hosts=tuple(host.encode() for host in web.allowed_hosts),
            allowed_origins=frozenset(origin.encode() for origin in web.allowed_origins),
            domains=port_domains(settings),
            token=token,
            find_token=self.tokens.by_access if self.tokens else lambda secret: None,
            signer=Signer(token) if token else None,
            public=frozenset(web.public),
            machine=settings.machine or "",
            live_links=self.links,
            list_links=self.links.live,
            agent_secret=lambda: self.agent.secret.encode(),
        )
