"""The head that a view is sent, worked out once for all the requests that share an admission."""

from supervisor.door.caller import READ_HEADERS, Caller
from supervisor.door.proxy import headers
from supervisor.runtime.types import Headers

_BLANK = b"\0"  # No server lets this byte into a head.


class HeadTemplate:
    """A head with blanks for the target and for each value that no rule reads.

    It is made by putting a request with those blanks through `headers.to_view`, so it has no rules
    of its own.
    """

    __slots__ = ("_format", "_names", "_origins", "_referer", "port")

    def __init__(self) -> None:
        self.port: int | None = None  # It has been prepared for the view on this port.

    def prepare(
        self,
        received: Headers,
        caller: Caller,
        port: int,
        keep_host: bool,
        calling_port: int | None,
    ) -> None:
        blanked = [(name, value if name in READ_HEADERS else _BLANK) for name, value in received]
        caller = caller.like("", b"", dict(blanked))
        sent = headers.to_view(
            blanked, caller, port, keep_host=keep_host, calling_port=calling_port
        )
        head = headers.serialize(caller.method, _BLANK, sent)
        self._format = head.replace(b"%", b"%%").replace(_BLANK, b"%b")
        self._names = [name for name, value in sent if value == _BLANK]
        self._referer = self._names.index(b"referer") if b"referer" in self._names else None
        self._origins = None if keep_host else headers.page_origins(caller, port, calling_port)
        self.port = port

    def fill(self, target: bytes, fields: dict[bytes, bytes]) -> bytes:
        values = [*map(fields.__getitem__, self._names)]
        if self._referer is not None:  # It changes from request to request, and has a rule too.
            values[self._referer] = headers.page_url(values[self._referer], self._origins)
        return self._format % (target, *values)
