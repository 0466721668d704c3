"""JSON-RPC messages of any size, to and from bytes."""

from collections.abc import Awaitable, Callable
from typing import Any

from supervisor.protocol.jsonrpc import PARSE_ERROR, Message, as_value, from_value
from supervisor.runtime import bulk, bulk_reader, jsontext
from supervisor.runtime.errors import RpcError

Unpack = Callable[[Any], Awaitable[Any]]  # It decides which parts of a large message are parsed.


def encode(message: Message) -> bytes:
    """One line of JSON, with its line feed. A number that JSON cannot hold becomes null."""
    return bulk.encode(as_value(message), end=b"\n")


def decode(data: bytes) -> Message:
    """Read a message from a program that we run. Raises `RpcError`."""
    try:
        value = jsontext.parse_leniently(data)
    except ValueError as error:
        raise RpcError(PARSE_ERROR, f"is not JSON ({error})") from None
    return from_value(value)


async def decode_in_turns(data: bytes, *, unpack: Unpack = bulk.expanded) -> Message:
    """Like `decode`, but other tasks run while a large message is read."""
    try:
        value = await unpack(await bulk_reader.read(data, parse=jsontext.parse_leniently))
    except ValueError as error:
        raise RpcError(PARSE_ERROR, f"is not JSON ({error})") from None
    return from_value(value)
