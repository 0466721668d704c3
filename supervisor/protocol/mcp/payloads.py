"""Which parts of a large MCP message are parsed, and which pass through as `Bulk`."""

from typing import Any

from supervisor.runtime import bulk

# These fields of a result are only checked and handed on.
_PASSED_ON = ("structuredContent", "content", "contents", "messages")


async def unpack(message: Any) -> Any:
    """Parse all of a message but a result's content and the values of a call's arguments.

    Raises `ValueError`.
    """
    if not isinstance(message, bulk.Bulk):
        return message
    if not message.is_object:
        return []  # No array is a message, whatever it holds.
    fields = await bulk.fields_of(message)
    for name, value in fields.items():
        if name in ("params", "result") and isinstance(value, bulk.Bulk) and value.is_object:
            fields[name] = await _unpack_body(value, is_result=name == "result")
        else:
            fields[name] = await bulk.expanded(value)
    return fields


async def _unpack_body(body: bulk.Bulk, *, is_result: bool) -> Any:
    open_up = bulk.opened if is_result else bulk.fields_of
    fields = await open_up(body)
    for name, value in fields.items():
        if not isinstance(value, bulk.Bulk) or (is_result and name in _PASSED_ON):
            continue
        is_arguments = name == "arguments" and not is_result
        inner = await open_up(value)
        fields[name] = inner if is_arguments else await bulk.expanded(inner)
    return fields
