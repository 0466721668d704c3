"""An answer's body as plain bytes, so that it can be searched for the key and for its usage."""

import zlib
from collections.abc import AsyncIterator, Iterator

import httpx

from supervisor.gateway.relay.apis import Refusal
from supervisor.runtime.fetch import DownloadFailed

_PIECE_BYTES = 64 * 1024


def is_compressed(response: httpx.Response) -> bool:
    """We ask for no compression, but some servers compress regardless. Raises `Refusal`."""
    coding = response.headers.get("content-encoding", "").strip().lower()
    if coding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        text = "The provider compressed its answer in a way that the relay cannot check."
        raise Refusal(502, "provider_unreadable", text)
    return coding not in ("", "identity")


async def inflated(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Unlike httpx's decoder, this makes bounded pieces. Raises `DownloadFailed`."""
    inflater = _Inflater()
    try:
        async for chunk in chunks:
            for piece in inflater.feed(chunk):
                yield piece
    except zlib.error:
        raise DownloadFailed("broken_compression") from None
    if not inflater.at_rest:
        raise DownloadFailed("broken_compression")


class _Inflater:
    def __init__(self) -> None:
        self.at_rest = True  # A gzip body may be several members, and this is between two.
        self._member = zlib.decompressobj()

    def feed(self, data: bytes) -> Iterator[bytes]:
        piece = b""
        while data or (len(piece) == _PIECE_BYTES and not self.at_rest):
            if self.at_rest:
                self._member = zlib.decompressobj(zlib.MAX_WBITS | 32)
            piece = self._member.decompress(data, _PIECE_BYTES)
            self.at_rest = self._member.eof
            data = self._member.unused_data if self.at_rest else self._member.unconsumed_tail
            yield piece
