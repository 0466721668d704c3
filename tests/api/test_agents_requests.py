"""Which scope lets a client answer each of an MCP agent's requests, in either era."""

import contextlib
from types import SimpleNamespace

import pytest

from supervisor.api.mcp.scopes import check_requests, limit_requests
from supervisor.door.access.principal import TOKEN_SCOPES, InsufficientScope, Principal
from supervisor.runtime.errors import RpcError

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.parametrize(
        ("method", "response", "needed"),
        [
            ("elicitation/create", {"action": "accept"}, "answer"),
            ("sampling/createMessage", {"role": "assistant"}, "run"),
            ("roots/list", {"roots": []}, "run"),
        ],
    ),
]


async def scopes_that_get_through(attempt, **params):
    """Try a call with each single scope. Its client answers all that it is asked."""

    async def ask(method, params):
        return {}

    found = []
    for scope in TOKEN_SCOPES:
        call = SimpleNamespace(
            principal=Principal("n", frozenset({scope})),
            params=params,
            capabilities={"elicitation": {}, "sampling": {}, "roots": {}},
            client=SimpleNamespace(ask=ask),
        )
        with contextlib.suppress(InsufficientScope, RpcError):
            limit_requests(call)
            if await attempt(call) is not False:
                found.append(scope)
    return found


async def test_a_request_in_the_middle_of_a_call(method, response, needed):
    assert await scopes_that_get_through(lambda call: call.client.ask(method, {})) == [needed]


async def test_a_request_in_a_result(method, response, needed):
    async def receive(call):
        check_requests({"inputRequests": {"a": {"method": method}}}, call.principal)

    assert await scopes_that_get_through(receive) == [needed]


async def test_a_response_in_the_next_call(method, response, needed):
    async def send(call):
        return True

    assert await scopes_that_get_through(send, inputResponses={"a": response}) == [needed]


async def test_the_capability_that_the_agent_is_told_of(method, response, needed):
    async def is_offered(call):
        return method.partition("/")[0] in call.capabilities

    assert await scopes_that_get_through(is_offered) == [needed]
