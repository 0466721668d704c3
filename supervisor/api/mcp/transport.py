"""MCP's streamable HTTP, stateless: one POST, one answer."""

import asyncio
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import Response

from supervisor.api.mcp.message import Call
from supervisor.api.mcp.reply import Questions, Reply
from supervisor.api.mcp.scopes import Forbidden
from supervisor.door.access.refusals import no_token
from supervisor.door.access.rules import Grant
from supervisor.door.exchange import Exchange
from supervisor.protocol import jsonrpc
from supervisor.protocol.jsonrpc import INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR
from supervisor.protocol.mcp import http_rules, payloads
from supervisor.protocol.mcp.kernel import Kernel, Service
from supervisor.protocol.mcp.requests import ClientRequest, read_message
from supervisor.protocol.mcp.shapes import Malformed
from supervisor.runtime import bulk_reader
from supervisor.runtime.errors import Problem, RpcError
from supervisor.runtime.tasks import unobserved
from supervisor.settings.model import Limits, Settings


class McpEndpoint:
    def __init__(self, service: Service[Call], settings: Settings) -> None:
        self._service = service
        self._kernel = Kernel(service)
        self._settings = settings
        self._questions: Questions = {}

    async def serve(self, exchange: Exchange, grant: Grant) -> None:
        if exchange.caller.method != "POST":
            detail = "MCP is served by POST. Being stateless, it has no stream or session to open."
            raise Problem("method_not_allowed", detail, {"allow": "POST"})
        if not grant.principal.scopes:
            raise no_token()
        reply = Reply(exchange, self._settings.heartbeat, self._questions)
        value = None
        try:
            value = await _read_body(exchange, self._settings.limits)
            headers = Headers(raw=exchange.scope["headers"])
            message = await read_message(value, headers, reply, self._service.input_schema)
        except RpcError as error:
            await reply.finish(400, jsonrpc.Response(jsonrpc.id_of(value), error))
            return
        if isinstance(message, ClientRequest):
            call = Call(**vars(message), caller=exchange.caller, principal=grant.principal)
            await reply.follow(unobserved(asyncio.create_task(self._answer(call, exchange))))
            return
        # A notification is dropped. So is a cancellation, as nothing tells whose call it means.
        if isinstance(message, jsonrpc.Response):
            question = self._questions.get(str(message.id))
            if question and not question.done():
                question.set_result(message.outcome)
        await exchange.respond(Response(status_code=202))

    async def _answer(self, call: Call, exchange: Exchange) -> tuple[int, jsonrpc.Response]:
        try:
            return 200, jsonrpc.Response(call.id, await self._kernel.answer(call))
        except RpcError as error:
            if isinstance(error, Forbidden) and not exchange.status:
                raise error.problem from None
            return _status(call, error), jsonrpc.Response(call.id, error)


async def _read_body(exchange: Exchange, limits: Limits) -> Any:
    body = await exchange.read(limits.mcp_request, "mcp_request", limits.client_timeout)
    try:
        return await payloads.unpack(await bulk_reader.read(body, limits.json_depth))
    except ValueError as error:
        raise RpcError(PARSE_ERROR, f"Cannot read the body as JSON: {error}.") from None


def _status(call: Call, error: RpcError) -> int:
    """The 2026 era shows an error in the HTTP status, unless a handler refused its arguments."""
    from_handler = not isinstance(error, Malformed)
    if not call.modern or (
        from_handler and error.code in (PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS)
    ):
        return 200
    return http_rules.status_of(error)
