"""Making the services from the settings, and handing each what it needs from the others."""

import asyncio
import logging
import time
from functools import partial

from supervisor.agent.idle import exit_when_idle
from supervisor.agent.lifecycle import Agent
from supervisor.discovery.cards.publish import Publisher
from supervisor.discovery.cards.read import read_card
from supervisor.discovery.providers.directory import Directory
from supervisor.discovery.providers.embeddings import embed
from supervisor.discovery.providers.probing import probe
from supervisor.door.access.links import Signer
from supervisor.door.access.rules import Rules
from supervisor.door.access.store import LinkStore
from supervisor.door.metrics import Metrics
from supervisor.door.proxy.http import HttpProxy
from supervisor.door.proxy.pool import Pool
from supervisor.door.proxy.ports import PortGuard
from supervisor.door.proxy.websocket import WebSocketProxy
from supervisor.gateway.ranking import Embedder
from supervisor.gateway.remote import Network
from supervisor.gateway.service import Gateway
from supervisor.journal.service import Journal
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.urls import local_ports
from supervisor.settings.model import Settings
from supervisor.startup.containment import contain

log = logging.getLogger(__name__)


class Services:
    def __init__(self, settings: Settings) -> None:
        clock, limits = time.monotonic, settings.limits
        user = contain(settings)
        self.settings = settings
        self.lifetime = Lifetime()
        self.journal = Journal(settings)
        self.agent = Agent(settings, self.journal, self.lifetime, clock)
        self.directory = Directory(settings, clock)
        self.publisher = Publisher(settings)
        self.links = LinkStore(settings.state_dir, settings.machine or "", time.time)
        self.rules = self._rules()
        self.metrics = Metrics(self.lifetime, self.agent.status)
        self.embedder = self._embedder()

        urls = [str(provider.base) for provider in self.directory.providers.values()]
        reserved = local_ports(urls + [s.url or s.card or "" for s in settings.servers])
        reserved.update(filter(None, [settings.metrics_port]))
        self.own_ports: set[int] = set()
        network = Network(
            lambda source, vet: read_card(source, limits=limits, vet=vet),
            self.own_ports,
            reserved,
        )
        self.gateway = Gateway(
            settings,
            network,
            self.embedder,
            self.metrics.count_verdict,
            self.journal.questions,
            self.agent.follow_up,
        )

        guard = PortGuard(reserved, user.uid if user and settings.token else None, clock)
        self._pool = Pool(limits.connect_timeout, guard, on_refused=self.agent.views.drop)
        self.http = HttpProxy(self._pool)
        self.websockets = WebSocketProxy(self._pool, limits.websocket_message)
        self.lifetime.on_drain(self.websockets.drain)

    async def run(self, url: str | None, ports: set[int]) -> None:
        """Do the background work until cancelled. `url` and `ports` are the listener's."""
        self.own_ports |= ports
        for warning in self.publisher.warnings:
            log.warning("%s", warning)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(
                    self.agent.run(url and f"{url}/mcp", self.directory.unmet_requirement)
                )
                tasks.create_task(self.gateway.run())
                tasks.create_task(self.journal.run())
                if seconds := self.settings.idle_timeout:
                    await exit_when_idle(
                        seconds, self.lifetime, self.agent.was_working, time.monotonic
                    )
        finally:
            await self.journal.log.flush()

    def close(self) -> None:
        self._pool.close()
        self.gateway.close()
        self.links.close()
        self.journal.close()

    def _rules(self) -> Rules:
        settings, web = self.settings, self.settings.web
        token = settings.token.get_secret_value().encode() if settings.token else b""
        return Rules(
            allowed_hosts=tuple(host.encode() for host in web.allowed_hosts),
            allowed_origins=frozenset(origin.encode() for origin in web.allowed_origins),
            token=token,
            signer=Signer(token) if token else None,
            public=frozenset(web.public),
            machine=settings.machine or "",
            live_links=self.links,
            agent_secret=lambda: self.agent.secret.encode(),
        )

    def _embedder(self) -> Embedder | None:
        if (wanted := self.settings.discovery.embeddings) is None:
            return None
        provider = self.directory.providers[wanted.provider]
        name = f"{provider.name}/{wanted.model}"
        return Embedder(name, partial(probe, provider), partial(embed, provider, wanted.model))
