"""Reading what the Agent Client Protocol carries, and showing it as text. Pure."""

import difflib
from typing import Any

from supervisor.runtime.types import Json

_MOST_CHANGED_LINES = 2000  # Comparing takes time with the square of their number.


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
    if len(set(before) ^ set(after)) > _MOST_CHANGED_LINES:
        body = [*(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    else:
        body = list(difflib.unified_diff(before, after, lineterm=""))[2:]
    return "\n".join(head + body)


def _lines(text: Any) -> list[str]:
    return text.removesuffix("\n").split("\n") if text and isinstance(text, str) else []
