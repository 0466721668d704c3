"""A view for what nginx cannot serve: endless streams, bulk both ways and a WebSocket echo.

Run with its port as the argument.
"""

import asyncio
import re
import socket
import sys

import uvloop
from websockets.frames import Frame, Opcode
from websockets.utils import accept_key

BLOCK = bytes(1 << 20)
PAYLOAD = b"x" * 64
TO_VIEW = Frame(Opcode.BINARY, PAYLOAD).serialize(mask=True)
TO_CLIENT = Frame(Opcode.BINARY, PAYLOAD).serialize(mask=False)
EVENT = b"data: 1\n\n"


async def serve(sock: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    with sock:
        data = b""
        while b"\r\n\r\n" not in data:
            if not (more := await loop.sock_recv(sock, 65536)):
                return
            data += more
        head, _, body = data.partition(b"\r\n\r\n")
        _, kind, *size = head.split()[1].split(b"/")
        ok = b"HTTP/1.1 200 OK\r\nConnection: close\r\n"
        if kind == b"download":
            await loop.sock_sendall(sock, ok + b"Content-Length: %b\r\n\r\n" % size[0])
            for _ in range(int(size[0]) // len(BLOCK)):
                await loop.sock_sendall(sock, BLOCK)
        elif kind == b"upload":
            missing, scratch = int(size[0]) - len(body), bytearray(len(BLOCK))
            while missing and (count := await loop.sock_recv_into(sock, scratch)):
                missing -= count
            await loop.sock_sendall(sock, ok + b"Content-Length: 0\r\n\r\n")
        elif kind == b"events":
            stream = b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
            await loop.sock_sendall(sock, ok + stream + b"9\r\n%b\r\n" % EVENT)
            await loop.sock_recv(sock, 1)
        elif key := re.search(rb"(?i)sec-websocket-key: (\S+)", head):
            switch = b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            accept = accept_key(key[1].decode()).encode()
            await loop.sock_sendall(sock, switch + b"Sec-WebSocket-Accept: %b\r\n\r\n" % accept)
            while len(await loop.sock_recv(sock, 65536)) == len(TO_VIEW):
                await loop.sock_sendall(sock, TO_CLIENT)


async def main(port: int) -> None:
    listener = socket.create_server(("127.0.0.1", port), backlog=4096)
    listener.setblocking(False)
    tasks = set()
    while True:
        sock, _ = await asyncio.get_running_loop().sock_accept(listener)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        tasks.add(task := asyncio.create_task(serve(sock)))
        task.add_done_callback(tasks.discard)


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
