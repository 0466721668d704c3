"""A view whose every answer can be checked: it repeats the word in the request's path."""

import asyncio
import socket
import sys
from typing import Any

import uvicorn


async def app(scope: Any, receive: Any, send: Any) -> None:
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        while "text" in (message := await receive()):
            await send({"type": "websocket.send", "text": message["text"]})
        return
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body")
    word, _, times = scope["path"][1:].partition("/")
    await send({"type": "http.response.start", "status": 200, "headers": []})
    for _ in range(int(times or 0)):
        await send({"type": "http.response.body", "body": word.encode() * 100, "more_body": True})
        await asyncio.sleep(0.002)
    await send({"type": "http.response.body", "body": body})


if __name__ == "__main__":
    config = uvicorn.Config(app, lifespan="off", log_level="critical")
    port = int(sys.argv[1]) if sys.argv[1:] else 0
    uvicorn.Server(config).run([socket.create_server(("127.0.0.1", port))])
