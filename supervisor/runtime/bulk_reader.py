"""Reading a large JSON text a window at a time, so that other tasks run in between.

This module only finds where the text can be cut. Each piece then goes through the ordinary parser,
so a large text is held to the same rules as a small one.
"""

import re
from array import array
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any

from supervisor.runtime import jsontext
from supervisor.runtime.bulk import Bulk
from supervisor.runtime.tasks import TimeSlice

LARGE_BYTES = 256 * 1024  # A shorter text is parsed in one go.
WINDOW_BYTES = 16 * 1024

Parse = Callable[[bytes], Any]

_SPACE = re.compile(rb"[ \t\r\n]*+")
_WORD = re.compile(rb"[\w.+-]*+")
_STRING_BODY = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_BRACKETS_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_BRACKETS_ALIKE = bytes.maketrans(b"{]}", b"[[[")


async def read(data: bytes, depth: int = jsontext.MAX_DEPTH, parse: Parse | None = None) -> Any:
    """Parse `data`, strictly unless `parse` is given. A large array or object becomes a `Bulk`.

    Raises `ValueError`, with a message that quotes nothing.
    """
    if len(data) < LARGE_BYTES:
        return parse(data) if parse else jsontext.parse(data, depth)
    return await _Reader(data, depth, parse or jsontext.parse).document()


class _Reader:
    def __init__(self, data: bytes, depth: int, parse: Parse) -> None:
        self._data = data
        self._depth = depth
        self._parse = parse
        self._at = 0
        self._time_slice = TimeSlice()

    async def document(self) -> Any:
        value = await self._value(level=0)
        if await self._peek():
            raise self._fault("trailing characters")
        return value

    async def _value(self, level: int) -> Any:
        first = await self._peek()
        if first in (b"[", b"{"):
            return await self._container(level + 1)
        start = self._at
        if first == b'"':
            self._at += 1
            await self._skip(_STRING_BODY)
            self._at += 1
        else:
            await self._skip(_WORD)
        return self._parsed(self._data[start : self._at])

    async def _container(self, level: int) -> Bulk:
        if level > self._depth:
            raise jsontext.TooDeep(self._depth)
        opener = await self._take(b"[", b"{")
        bulk, keys = Bulk([], is_object=opener == b"{"), _Keys()
        closer = b"}" if bulk.is_object else b"]"
        if await self._peek() == closer:
            self._at += 1
            return bulk
        while True:
            await self._peek()
            if members := self._small_members(opener, closer, level):
                bulk.pieces.append(jsontext.encode(members))
            else:
                bulk.pieces.append(members := await self._large_member(bulk, level))
            if bulk.is_object:
                keys.add(members)
            if await self._take(b",", closer) == closer:
                break
        if await keys.any_twice(self._time_slice):
            # We would check one of the values, and the next reader might take the other.
            raise self._fault("a large object that has a key twice ends")
        return bulk

    def _small_members(self, opener: bytes, closer: bytes, level: int) -> Any:
        """The members that end within the next window, if there are any."""
        window = self._data[self._at : self._at + WINDOW_BYTES]
        length, depth = _whole_members(window)
        if level + depth > self._depth:
            raise jsontext.TooDeep(self._depth)
        members = self._parsed(opener + window[:length] + closer)
        self._at += length
        return members

    async def _large_member(self, bulk: Bulk, level: int) -> Any:
        if not bulk.is_object:
            return [await self._value(level)]
        if await self._peek() != b'"':
            raise self._fault("expected a key")
        key = await self._value(level)
        await self._take(b":")
        return {key: await self._value(level)}

    def _parsed(self, text: bytes) -> Any:
        try:
            return self._parse(text)
        except ValueError as error:
            raise self._fault(str(error).partition(" at line")[0]) from None

    async def _take(self, *expected: bytes) -> bytes:
        if (found := await self._peek()) not in expected:
            raise self._fault(f"expected {' or '.join(each.decode() for each in expected)}")
        self._at += 1
        return found

    async def _peek(self) -> bytes:
        """Move past white space, and return the next byte, if there is one."""
        await self._skip(_SPACE)
        return self._data[self._at : self._at + 1]

    async def _skip(self, pattern: re.Pattern[bytes]) -> None:
        while True:
            await self._time_slice.maybe_yield()
            found = pattern.match(self._data, self._at, self._at + WINDOW_BYTES)
            if not (found and found[0]):
                return
            self._at = found.end()

    def _fault(self, what: str) -> ValueError:
        return ValueError(f"{what} near byte {self._at}")


class _Keys:
    """The hashes of an object's keys, which take far less room than a set of the keys."""

    def __init__(self) -> None:
        self._buckets = [array("q") for _ in range(64)]

    def add(self, keys: Iterable[str]) -> None:
        for number in map(hash, keys):
            self._buckets[number & 63].append(number)

    async def any_twice(self, time_slice: TimeSlice) -> bool:
        for bucket in self._buckets:
            await time_slice.maybe_yield()
            if len(set(bucket)) < len(bucket):
                return True
        return False


def _whole_members(window: bytes) -> tuple[int, int]:
    """How many bytes of `window` are whole members, and how deeply those nest.

    The window begins with a member. No step here loops over its bytes in Python.
    """
    # Strings are blanked, since they may hold brackets and commas.
    parts = window.replace(b"\\\\", b"__").replace(b'\\"', b"__").split(b'"')
    parts[1::2] = map(bytes, map(len, parts[1::2]))
    structure = b'"'.join(parts)
    # `gaps[n]` is the text before the n-th bracket, and `levels[n]` is how deeply that text lies.
    gaps = structure.translate(_BRACKETS_ALIKE).split(b"[")
    steps = array("b", structure.translate(_BRACKETS_AS_STEPS, _NOT_BRACKETS))
    levels = list(accumulate(steps, initial=0))
    if -1 in levels:  # The container ends in this window.
        last = levels.index(-1) - 1
        within = len(gaps[last])
    else:
        outermost = (n for n in reversed(range(len(gaps))) if not levels[n] and b"," in gaps[n])
        last = next(outermost, 0)
        within = max(gaps[last].rfind(b","), 0)
    return sum(map(len, gaps[:last])) + last + within, max(levels[: last + 1])
