"""MCP's older HTTP+SSE transport: one stream brings every answer, and names where to POST."""

import asyncio
import contextlib

import httpx

from supervisor.protocol import jsonrpc, sse
from supervisor.protocol.jsonrpc import Message, Request, Response
from supervisor.protocol.mcp.channel import Notify, OnSend
from supervisor.protocol.mcp.http_answers import (
    is_stream,
    message_in_event,
    read_events,
    read_refusal,
)
from supervisor.protocol.mcp.http_channel import HttpChannel, result_of
from supervisor.protocol.mcp.http_endpoint import Endpoint, Purpose, on_own_origin
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.errors import RpcError
from supervisor.runtime.tasks import first_of, stop, unobserved
from supervisor.runtime.types import Json

_ACCEPT = {"accept": f"application/json, {sse.MEDIA_TYPE}"}


class SseChannel(HttpChannel):
    """The session lasts as long as the stream, which is opened at once."""

    def __init__(self, endpoint: Endpoint, on_notification: Notify) -> None:
        super().__init__(endpoint, on_notification)
        self._post_url: httpx.URL | None = None
        self._greeted = asyncio.Event()
        self._waiting: dict[str, asyncio.Future[Response]] = {}
        self._reader = unobserved(asyncio.create_task(self._read()))

    @property
    def has_session(self) -> bool:
        return True

    async def opened(self) -> None:
        """Wait until the server has said where to POST. Raises `RpcError` or `CallFailed`."""
        await first_of(self._greeted.wait(), asyncio.wait([self._reader]))
        if not self._greeted.is_set():
            self._reader.result()
            raise CallFailed("Its event stream names no endpoint.")

    async def listen(self) -> None:
        await asyncio.wait([self._reader])

    async def aclose(self) -> None:
        await super().aclose()
        with contextlib.suppress(CallFailed, RpcError):
            await stop(self._reader)

    async def _ask(self, request: Request, purpose: Purpose, on_send: OnSend | None) -> Json:
        if self._reader.done():
            raise self.endpoint.disconnect("It closed its event stream.")
        key, body = str(request.id), jsonrpc.encode(request)
        self._waiting[key] = answer = unobserved(asyncio.get_running_loop().create_future())
        try:
            async with self.endpoint.exchange(
                purpose, "POST", _ACCEPT, body, url=self._post_url, on_send=on_send
            ) as response:
                if not response.is_success:
                    raise await read_refusal(response)
            return result_of(await answer)
        finally:
            del self._waiting[key]

    async def _post(self, message: Message) -> None:
        body = jsonrpc.encode(message)
        async with self.endpoint.exchange(Purpose.ASIDE, "POST", _ACCEPT, body, url=self._post_url):
            pass

    async def _read(self) -> None:
        why, headers = "It closed its event stream.", {"accept": sse.MEDIA_TYPE}
        try:
            async with self.endpoint.exchange(Purpose.QUERY, "GET", headers) as response:
                if not response.is_success:
                    raise await read_refusal(response)
                if not is_stream(response):
                    raise CallFailed("It answers with no event stream.")
                parser = sse.EventParser(self.endpoint.limit)
                async with contextlib.aclosing(read_events(response, parser)) as events:
                    async for event in events:
                        await self._take(event)
        except CallFailed as error:
            why = str(error)
            raise
        finally:
            if self._greeted.is_set():
                disconnected = self.endpoint.disconnect(why)
                for answer in self._waiting.values():
                    if not answer.done():
                        answer.set_exception(disconnected)

    async def _take(self, event: sse.ServerEvent) -> None:
        if event.name == "endpoint":
            location = event.data[:8192].decode(errors="replace").strip()
            self._post_url = on_own_origin(location, self.endpoint.url)
            if self._post_url is None:
                raise self.endpoint.disconnect("It wants its messages sent to another origin.")
            self._greeted.set()
        message = await message_in_event(event)
        if not isinstance(message, Response):
            self._receive(message)
        elif (answer := self._waiting.get(str(message.id))) and not answer.done():
            answer.set_result(message)
