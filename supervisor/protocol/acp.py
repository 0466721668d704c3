"""Reading what the Agent Client Protocol carries, and showing it as text. Pure."""

import re
from typing import Any

from supervisor.runtime.line_diff import hunks
from supervisor.runtime.types import Json

_MAX_CHUNK_BYTES = 256 * 1024


def objects_in(value: Any) -> list[Json]:
    """The objects in what should be a list of them. An agent may have sent anything."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def text_of_block(block: Any) -> str:
    """A content block as Markdown. What is not text is named."""
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource_link", "uri": str(uri)}:
            return f"[{block.get('title') or block.get('name') or uri}]({uri})"
        case {"type": "resource", "resource": {"text": str(text)}}:
            return text
        case {"type": "resource", "resource": {"uri": str(uri)}}:
            return f"<{uri}>"
        case {"type": "image" | "audio" as kind}:
            return f"[{kind}]"
    return ""


def unified_diff(block: Json) -> str:
    """A tool call's `diff` block, as git would show it."""
    path, old = str(block.get("path")), block.get("oldText")
    before, after = (_lines(text) for text in (old, block.get("newText")))
    head = [f"--- {'/dev/null' if old is None else path}", f"+++ {path}"]
    return "\n".join([*head, *hunks(before, after)])


def _lines(text: Any) -> list[str]:
    return text.removesuffix("\n").split("\n") if text and isinstance(text, str) else []


class CutCharacters:
    """JavaScript may cut a character between two chunks. Its first half moves to the second."""

    _FIRST_HALF = re.compile(rb'(?<!\\)((?:\\\\)*+)(\\ud[89ab]\w\w)"', re.IGNORECASE)
    _SECOND_HALF = re.compile(rb'"(?=\\ud[c-f])', re.IGNORECASE)

    def __init__(self) -> None:
        self._half = b""

    def join(self, line: bytes) -> bytes:
        if not (b"\\u" in line and len(line) < _MAX_CHUNK_BYTES and b'_chunk"' in line):
            return line
        half, self._half = self._half, b""
        line = self._SECOND_HALF.sub(lambda _: b'"' + half, line, count=1)
        if found := self._FIRST_HALF.search(line):
            self._half = found[2]
            return line[: found.start(2)] + line[found.end(2) :]
        return line
