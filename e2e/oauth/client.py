"""The Python SDK's client, which knows only a URL: python client.py URL [METADATA_DOCUMENT]

It runs each line of its input as a task. It prints {"open": URL} when it wants a browser, and then
{"value": …} or {"error": …}.
"""

import asyncio
import json
import sys

from mcp import Client
from mcp.client.oauth import BrowserAuth


def tell(**news):
    print(json.dumps(news), flush=True)


async def open_url(url):
    tell(open=url)


async def main(url, document=None):
    auth = BrowserAuth("Python SDK", open_url=open_url, client_metadata_url=document)
    while task := (await asyncio.to_thread(sys.stdin.readline)).strip():
        try:
            async with Client(url, auth=auth) as client:
                started = await client.call_tool("interaction_start", {"input": task})
                ended = await client.call_tool("interaction_await", started.structured_content)
            tell(value=ended.structured_content["value"])
        except Exception as error:
            tell(error=repr(error))


asyncio.run(main(*sys.argv[1:]))
