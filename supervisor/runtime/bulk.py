"""Large JSON arrays and objects, kept as text and worked on a piece at a time.

Parsed, small rows take over ten times their size, and the parser holds the interpreter's lock until
it is done. So a large value stays a `Bulk` inside an otherwise ordinary value, until it is written.
"""

import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from supervisor.runtime import jsontext
from supervisor.runtime.tasks import TimeSlice

# This stands in for a `Bulk` while the value around it is encoded. Nobody else can know it.
_PLACEHOLDER = secrets.token_hex(16)
MAX_MEMBERS = 10_000


class Bulk:
    """An array or an object, cut between its members into pieces of the same kind.

    A piece is the compact text of some small members. A member that is large by itself is a piece
    of its own: a list or a dict with one value, which is a string or another `Bulk`.
    """

    __slots__ = ("is_object", "pieces")

    def __init__(self, pieces: list[Any], *, is_object: bool) -> None:
        self.pieces = pieces
        self.is_object = is_object

    def empty(self) -> Any:
        """An empty value of the same kind."""
        return {} if self.is_object else []

    def size(self, *, with_long_strings: bool = True) -> int:
        """About how long its text is."""
        total = 0
        for piece in self.pieces:
            if isinstance(piece, bytes):
                total += len(piece)
            else:
                [member] = piece.values() if self.is_object else piece
                if isinstance(member, Bulk):
                    total += member.size(with_long_strings=with_long_strings)
                elif with_long_strings:
                    total += len(str(member))
        return total

    async def parsed_pieces(self) -> AsyncIterator[Any]:
        """Each piece as a list or a dict. Other tasks run in between."""
        time_slice = TimeSlice()
        for piece in self.pieces:
            await time_slice.maybe_yield()
            yield jsontext.parse_own(piece) if isinstance(piece, bytes) else piece

    def rewritten(self, change: Callable[[Any], Any], concerns: Callable[[bytes], bool]) -> "Bulk":
        """A copy with `change` applied to each piece. A text that `concerns` rejects is skipped."""

        def rewrite(piece: Any) -> Any:
            if not isinstance(piece, bytes):
                return change(piece)
            return jsontext.encode(change(jsontext.parse_own(piece))) if concerns(piece) else piece

        return Bulk(list(map(rewrite, self.pieces)), is_object=self.is_object)


def is_within(value: Any) -> bool:
    """Whether `value` is a `Bulk`, or a dict that has one as a value."""
    values = value.values() if isinstance(value, dict) else [value]
    return Bulk in map(type, values)


async def opened(value: Any) -> Any:
    """A `Bulk` as a list or a dict, whose large members stay as they are. Others are unchanged."""
    if not isinstance(value, Bulk):
        return value
    members = value.empty()
    add = members.update if value.is_object else members.extend
    async for piece in value.parsed_pieces():
        add(piece)
    return members


async def fields_of(value: Any) -> Any:
    """Like `opened`, for what is then checked in one go. Raises `ValueError` if it has too many."""
    if not (isinstance(value, Bulk) and value.is_object):
        return await opened(value)
    fields: dict[str, Any] = {}
    async for piece in value.parsed_pieces():
        fields |= piece
        if len(fields) > MAX_MEMBERS:
            raise ValueError(f"an object has over {MAX_MEMBERS:,} fields")
    return fields


async def expanded(value: Any) -> Any:
    """A `Bulk`, or a list or dict with some among its members, as an ordinary value."""
    value = await opened(value)
    if isinstance(value, dict) and is_within(value):
        large = [key for key, inner in value.items() if isinstance(inner, Bulk)]
        return value | {key: await expanded(value[key]) for key in large}
    if isinstance(value, list) and Bulk in map(type, value):
        return [await expanded(inner) if isinstance(inner, Bulk) else inner for inner in value]
    return value


def encode(value: Any, end: bytes = b"") -> bytes:
    """Like `jsontext.encode`, for a value that may have a `Bulk` anywhere in it."""
    return b"".join([*_chunks(value), end])


def _chunks(value: Any, *, members_only: bool = False) -> Iterator[bytes | memoryview]:
    held: list[Bulk] = []

    def hold(bulk: Any) -> str:
        if not isinstance(bulk, Bulk):
            raise TypeError(f"{type(bulk).__name__} is not JSON")
        if bulk not in held:  # An encoding that fails is tried again, and meets it twice.
            held.append(bulk)
        return f"{_PLACEHOLDER}{held.index(bulk):08}"

    text = jsontext.encode(value, hold)
    view, marker = memoryview(text), b'"' + _PLACEHOLDER.encode()
    start, end = (1, len(text) - 1) if members_only else (0, len(text))
    while held and (at := text.find(marker, start)) >= 0:
        yield view[start:at]
        start = at + len(marker) + 9
        yield from _chunks_of_bulk(held[int(text[start - 9 : start - 1])])
    yield view[start:end]


def _chunks_of_bulk(bulk: Bulk) -> Iterator[bytes | memoryview]:
    yield b"{" if bulk.is_object else b"["
    for number, piece in enumerate(bulk.pieces):
        if number:
            yield b","
        if isinstance(piece, bytes):
            yield memoryview(piece)[1:-1]
        else:
            yield from _chunks(piece, members_only=True)
    yield b"}" if bulk.is_object else b"]"
