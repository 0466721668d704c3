"""The web flow: choose the port, and hand the request to the proxy."""

from supervisor.access import Grant
from supervisor.agent.lifecycle import Agent
from supervisor.errors import Problem
from supervisor.exchange import Exchange
from supervisor.proxy.http import HttpProxy
from supervisor.proxy.websocket import WebSocketProxy


class Web:
    def __init__(self, agent: Agent, http: HttpProxy, websocket: WebSocketProxy) -> None:
        self._agent = agent
        self._http = http
        self._websocket = websocket

    async def serve(self, exchange: Exchange, grant: Grant) -> None:
        agent, port = self._agent, exchange.port
        _refuse_own_port(exchange)
        if not agent.ready:
            raise agent.why_not_ready()
        if port is None:
            views = agent.views.cached() or await agent.views.current()
            if not views:
                raise Problem("no_view", "The agent has no views yet. Have it start a web server.")
            port = exchange.port = views[0]["port"]
            _refuse_own_port(exchange)
        elif grant.views_only and all(v["port"] != port for v in await agent.views.current()):
            raise Problem(
                "port_not_allowed",
                f"Port {port} is not one of the agent's views, and this host may reach only those.",
            )

        try:
            await (self._websocket if exchange.caller.websocket else self._http).relay(
                exchange, port
            )
        except Problem as problem:
            if problem.code == "port_closed":
                agent.views.drop()
            raise


def _refuse_own_port(exchange: Exchange) -> None:
    if (server := exchange.scope.get("server")) and server[1] == exchange.port:
        raise Problem("own_port", f"Proxying to port {exchange.port} would loop. Name a view's.")
