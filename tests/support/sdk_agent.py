"""An agent on the official SDK, which speaks whichever era it is greeted in."""

import asyncio
import warnings
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.types import AudioContent, Completion, EmptyResult, ImageContent, SubscribeRequestParams
from pydantic import BaseModel

warnings.simplefilter("ignore")
server = MCPServer("sdk-agent", instructions="Be kind.")
CANCELLED = []


class Name(BaseModel):
    name: str


@server.tool()
def media() -> list[ImageContent | AudioContent]:
    return [
        ImageContent(data="aQ==", mime_type="image/png"),
        AudioContent(data="YQ==", mime_type="audio/wav"),
    ]


@server.tool()
async def chatty(context: Context) -> str:
    await context.report_progress(1, 2, "halfway")
    await context.warning("careful")
    return str(context.request_context.meta.get("example.com/trace"))


@server.tool()
def greet(who: Annotated[Name, Resolve(lambda: Elicit("Who?", Name))]) -> str:
    return f"Hello, {who.name}"


@server.tool()
async def hang(context: Context) -> str:
    try:
        await context.report_progress(0)
        await asyncio.Event().wait()
    finally:
        CANCELLED.append(True)


@server.tool()
def cancellations() -> int:
    return len(CANCELLED)


@server.tool()
async def change(context: Context) -> str:
    if context.request_context.protocol_version.startswith("2025"):
        await context.session.send_resource_updated("note://other")
        await context.session.send_resource_updated("note://fixed")
    else:
        await context.notify_resource_updated("note://other")
        await context.notify_resource_updated("note://fixed")
    return ""


@server.resource("note://fixed")
def fixed() -> bytes:
    return b"\xff"


@server.resource("note://by/{name}")
def note(name: str) -> str:
    return f"about {name}"


@server.prompt()
def review(code: str) -> str:
    return f"Review {code}"


@server.completion()
async def complete(ref, argument, context):
    return Completion(values=[argument.value + "thon"])


async def subscribe(context, params):
    return EmptyResult()


server._lowlevel_server.add_request_handler(
    "resources/subscribe", SubscribeRequestParams, subscribe
)
server.run()
