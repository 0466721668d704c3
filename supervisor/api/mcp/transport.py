"""MCP's streamable HTTP, stateless: one POST, one answer."""

import asyncio

from mcp.shared.inbound import ERROR_CODE_HTTP_STATUS
from mcp_types import INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR
from starlette.datastructures import Headers
from starlette.responses import Response

from supervisor.api.mcp.kernel import Kernel, Malformed, Service
from supervisor.api.mcp.message import Call, parse, read_call
from supervisor.api.mcp.reply import Questions, Reply
from supervisor.door.access.rules import Grant
from supervisor.door.exchange import Exchange
from supervisor.protocol import jsonrpc
from supervisor.runtime.errors import Problem, RpcError
from supervisor.runtime.types import Json
from supervisor.settings.model import Settings


class McpEndpoint:
    def __init__(self, service: Service, settings: Settings) -> None:
        self._service = service
        self._kernel = Kernel(service)
        self._settings = settings
        self._questions: Questions = {}

    async def serve(self, exchange: Exchange, grant: Grant) -> None:
        if exchange.caller.method != "POST":
            detail = "MCP is served by POST. Being stateless, it has no stream or session to open."
            raise Problem("method_not_allowed", detail, {"allow": "POST"})
        limits = self._settings.limits
        body = await exchange.read(limits.mcp_request, "mcp_request", limits.client_timeout)
        reply = Reply(exchange, self._settings.heartbeat, self._questions)
        message: Json = {}
        try:
            message = parse(body, limits.json_depth)
            headers = Headers(raw=exchange.scope["headers"])
            schema = self._service.input_schema
            call = read_call(message, headers, exchange.caller, grant.principal, reply, schema)
        except RpcError as error:
            await reply.finish(400, jsonrpc.Response(jsonrpc.id_of(message), error))
            return
        if call is None:
            # A notification is dropped, a cancellation too: nothing tells whose call it means.
            question = self._questions.get(str(message.get("id")))
            answer = jsonrpc.from_value(message) if question else None
            if question and not question.done() and isinstance(answer, jsonrpc.Response):
                question.set_result(answer.outcome)
            await exchange.respond(Response(status_code=202))
        else:
            await reply.follow(asyncio.create_task(self._answer(call)))

    async def _answer(self, call: Call) -> tuple[int, jsonrpc.Response]:
        try:
            return 200, jsonrpc.Response(call.id, await self._kernel.answer(call))
        except RpcError as error:
            return _status(call, error), jsonrpc.Response(call.id, error)


def _status(call: Call, error: RpcError) -> int:
    """Only the 2026 era mirrors errors in the status, and not a handler's about its arguments."""
    from_handler = not isinstance(error, Malformed)
    if not call.modern or (
        from_handler and error.code in (PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS)
    ):
        return 200
    return ERROR_CODE_HTTP_STATUS.get(error.code, 200)
