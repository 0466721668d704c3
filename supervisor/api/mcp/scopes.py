"""The scope that each MCP method needs, and what a caller without `answer` is kept from."""

from supervisor.api.mcp.message import Call
from supervisor.door.access.principal import ANY_TOKEN, Need, Scope
from supervisor.protocol.interactions import AWAIT, LIST, STATUS, VIEWS
from supervisor.protocol.jsonrpc import INVALID_REQUEST, METHOD_NOT_FOUND
from supervisor.protocol.mcp.channel import Peer
from supervisor.protocol.mcp.constants import CLIENT_CAPABILITIES_META_KEY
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
_MAY_NOT_ANSWER = "The agent has a question, and the caller's token lacks the scope answer."


class Forbidden(RpcError):
    """Carries a lack of scope out through the MCP kernel, for the transport to answer with 403."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(INVALID_REQUEST, str(problem))
        self.problem = problem


def scope_of_agents_tool(name: object) -> Scope:
    """An agent's hint that a tool only reads is its own claim, so only the known names count."""
    return Scope.READ if isinstance(name, str) and name in _ONLY_READ else Scope.RUN


def keep_from_answering(call: Call) -> None:
    """Change a call to an MCP agent so that the agent's questions never reach its client."""
    responses = call.params.get("inputResponses")
    if responses is not None and not _has_no_answer(responses):
        call.principal.require(Scope.ANSWER, "Answering the agent's question")
    call.client = _Unasked(call.client)
    call.capabilities.pop("elicitation", None)
    meta = call.params.get("_meta")
    if isinstance(meta, dict) and isinstance(able := meta.get(CLIENT_CAPABILITIES_META_KEY), dict):
        able.pop("elicitation", None)


def asks_a_question(result: Json) -> bool:
    """Whether a 2026-era result wants its client to put a question to the user."""
    requests = result.get("inputRequests")
    return isinstance(requests, dict) and any(
        isinstance(request, dict) and request.get("method") == _ELICIT
        for request in requests.values()
    )


def _has_no_answer(responses: object) -> bool:
    """Of the requests for input, only an elicitation is answered with an action."""
    return isinstance(responses, dict) and all(
        isinstance(response, dict) and "action" not in response for response in responses.values()
    )


class _Unasked:
    """A client as the agent's peer, to whom no question for the user is passed on."""

    def __init__(self, client: Peer) -> None:
        self._client = client

    def notify(self, method: str, params: Json) -> None:
        self._client.notify(method, params)

    async def ask(self, method: str, params: Json) -> Json:
        if method == _ELICIT:
            raise RpcError(METHOD_NOT_FOUND, _MAY_NOT_ANSWER)
        return await self._client.ask(method, params)
