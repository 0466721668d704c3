"""The worker's end of its pipes."""

import json
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from supervisor.features.workspace.messages import DATA, HEAD, JSON, data_frame, json_frame
from supervisor.runtime.types import Json


class Channel:
    """Once the supervisor has gone, or is out of step with us, any use of this ends the program."""

    def __init__(self, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        self._incoming = incoming
        self._outgoing = outgoing

    def request(self) -> Json:
        request: Json = json.loads(self._read(JSON))
        return request

    def content(self) -> Iterator[bytes]:
        while data := self._read(DATA):
            yield data

    def reply(self, message: Json) -> None:
        self._write(json_frame(message))

    def send_content(self, chunks: Iterable[bytes]) -> None:
        for chunk in filter(None, chunks):
            self._write(data_frame(chunk))
        self._write(data_frame(b""))

    def _read(self, expected: bytes) -> bytes:
        head = self._incoming.read(HEAD.size)
        if len(head) == HEAD.size:
            kind, length = HEAD.unpack(head)
            if kind == expected and len(payload := self._incoming.read(length)) == length:
                return payload
        raise SystemExit

    def _write(self, frame: bytes) -> None:
        try:
            self._outgoing.write(frame)
            self._outgoing.flush()
        except BrokenPipeError:
            raise SystemExit from None
