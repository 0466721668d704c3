"""The web flow: choose the port, and hand the request to the proxy."""

from collections.abc import Awaitable

from supervisor.access import Grant
from supervisor.agent.lifecycle import Agent
from supervisor.contract import Json
from supervisor.errors import Problem
from supervisor.exchange import Exchange
from supervisor.proxy.http import HttpProxy
from supervisor.proxy.websocket import WebSocketProxy


class Web:
    def __init__(self, agent: Agent, http: HttpProxy, websocket: WebSocketProxy) -> None:
        self._agent = agent
        self._http = http
        self._websocket = websocket

    def serve(self, exchange: Exchange, grant: Grant) -> Awaitable[None]:
        # Not a coroutine itself, which saves the usual request a frame to suspend and resume.
        views = self._agent.views.cached() if self._agent.ready else None
        return self._relay(exchange, grant, views) if views else self._ask_first(exchange, grant)

    async def _ask_first(self, exchange: Exchange, grant: Grant) -> None:
        agent = self._agent
        _refuse_own_port(exchange)
        if not agent.ready:
            raise agent.why_not_ready()
        needed = exchange.port is None or grant.views_only
        await self._relay(exchange, grant, await agent.views.current() if needed else [])

    def _relay(self, exchange: Exchange, grant: Grant, views: list[Json]) -> Awaitable[None]:
        port = exchange.port
        if port is None:
            if not views:
                raise Problem("no_view", "The agent has no views yet. Have it start a web server.")
            port = exchange.port = views[0]["port"]
        elif grant.views_only and all(view["port"] != port for view in views):
            raise Problem(
                "port_not_allowed",
                f"Port {port} is not one of the agent's views, and this host may reach only those.",
            )
        _refuse_own_port(exchange)
        return (self._websocket if exchange.caller.websocket else self._http).relay(exchange, port)


def _refuse_own_port(exchange: Exchange) -> None:
    if (server := exchange.scope.get("server")) and server[1] == exchange.port:
        raise Problem("own_port", f"Proxying to port {exchange.port} would loop. Name a view's.")
