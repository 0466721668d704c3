"""An MCP request with who sent it, and the scope that each method and request needs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from supervisor.door.access.principal import ANY_TOKEN, Need, Principal, Scope
from supervisor.door.caller import Caller
from supervisor.protocol.interactions import AWAIT, LIST, STATUS, VIEWS
from supervisor.protocol.jsonrpc import INVALID_REQUEST, METHOD_NOT_FOUND
from supervisor.protocol.mcp.channel import Peer
from supervisor.protocol.mcp.constants import CLIENT_CAPABILITIES_META_KEY
from supervisor.protocol.mcp.kernel import ClientRequest
from supervisor.runtime.errors import Problem, RpcError
from supervisor.runtime.types import Json

METHODS: dict[str, Need] = {
    # A list has only what the caller may use. A tool and a resource each name their own scope.
    **dict.fromkeys(("tools/list", "resources/list", "resources/templates/list"), ANY_TOKEN),
    **dict.fromkeys(("prompts/list", "tools/call", "resources/read"), ANY_TOKEN),
    # These are acknowledged, and change nothing.
    **dict.fromkeys(("logging/setLevel", "resources/subscribe"), ANY_TOKEN),
    "resources/unsubscribe": ANY_TOKEN,
    "subscriptions/listen": Scope.READ,
    # The agent's own code answers these, and we cannot know what it does for them.
    **dict.fromkeys(("prompts/get", "completion/complete", "*"), Scope.RUN),
}
_ONLY_READ = frozenset({AWAIT, LIST, STATUS, VIEWS})
_ELICIT = "elicitation/create"
# A client that answers a request for sampling acts as the agent's model, and so directs its work.
_CAPABILITIES = {"elicitation": Scope.ANSWER, "sampling": Scope.RUN, "roots": Scope.RUN}


@dataclass
class Call(ClientRequest):
    caller: Caller
    principal: Principal
    reveal: Callable[[], None]  # The answer is a secret that is meant for this caller.

    def report_progress(self, progress: int, message: str, meta: Json | None = None) -> None:
        """If the client has asked for that. A slow one may miss some."""
        if (token := (self.params.get("_meta") or {}).get("progressToken")) is not None:
            params = {"progressToken": token, "progress": progress, "message": message}
            self.client.notify("notifications/progress", params | ({"_meta": meta} if meta else {}))


Handler = Callable[[Call], Awaitable[Json]]


class Forbidden(RpcError):
    """Carries a lack of scope out through the MCP kernel, for the transport to answer with 403."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(INVALID_REQUEST, str(problem))
        self.problem = problem


def scope_of_agents_tool(name: object) -> Scope:
    """An agent's hint that a tool only reads is its own claim, so only the known names count."""
    return Scope.READ if isinstance(name, str) and name in _ONLY_READ else Scope.RUN


def limit_requests(call: Call) -> None:
    """Change a call to an MCP agent so that its client is asked only what it may answer."""
    principal = call.principal
    lacking = [name for name, scope in _CAPABILITIES.items() if not principal.may(scope)]
    if not lacking:
        return
    if (responses := call.params.get("inputResponses")) is not None:
        for scope in _scopes_to_give(responses):
            principal.require(scope, "Answering the agent's request")
    call.client = _LimitedClient(call.client, principal)
    meta = call.params.get("_meta")
    stated = meta.get(CLIENT_CAPABILITIES_META_KEY) if isinstance(meta, dict) else None
    for name in lacking:
        call.capabilities.pop(name, None)
        if isinstance(stated, dict):
            stated.pop(name, None)


def check_requests(result: Json, principal: Principal) -> None:
    """Refuse a 2026-era result that asks its client for input which it may not give."""
    requests = result.get("inputRequests")
    for request in requests.values() if isinstance(requests, dict) else ():
        method = request.get("method") if isinstance(request, dict) else None
        principal.require(_scope_to_answer(method), "The agent asks for input. Giving it")


def _scope_to_answer(method: object) -> Scope:
    return Scope.ANSWER if method == _ELICIT else Scope.RUN


def _scopes_to_give(responses: object) -> list[Scope]:
    """Only an elicitation is answered with an action. What cannot be read could be either kind."""
    if isinstance(responses, dict) and all(isinstance(each, dict) for each in responses.values()):
        return [Scope.ANSWER if "action" in each else Scope.RUN for each in responses.values()]
    return [Scope.ANSWER, Scope.RUN]


class _LimitedClient:
    """A client as the agent's peer. A request that it may not answer is not passed on to it."""

    def __init__(self, client: Peer, principal: Principal) -> None:
        self._client = client
        self._principal = principal

    def notify(self, method: str, params: Json) -> None:
        self._client.notify(method, params)

    async def ask(self, method: str, params: Json) -> Json:
        if not self._principal.may(scope := _scope_to_answer(method)):
            detail = f"The agent asks for input, and the caller's token lacks the scope {scope}."
            raise RpcError(METHOD_NOT_FOUND, detail)
        return await self._client.ask(method, params)
