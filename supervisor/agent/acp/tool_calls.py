"""An ACP tool call: gathering what the agent says of it, and showing exactly what it will do."""

import json
import shlex
from typing import Any

from supervisor.protocol.acp import objects_in, text_of_block, unified_diff
from supervisor.runtime.types import Json

_MAX_KEPT = 64
# The arguments of the agents' editing tools that a diff shows already.
_IN_A_DIFF = ("file_path", "filepath", "content", "old_string", "new_string", "diff")


class ToolCalls:
    """A permission request may name only a call's id, and leave the rest to earlier updates."""

    def __init__(self) -> None:
        self._open: dict[str, Json] = {}

    def asked_about(self, fields: Json) -> Json:
        """All that is known of the call in a request for permission.

        An agent may use an id again, and `_meta` says whose tool a call is for. So a request takes
        that from earlier updates only once, and only if it describes no call itself.
        """
        known = self._open.get(str(fields.get("toolCallId")), {})
        if fields.keys() & {"rawInput", "title", "content"}:
            known.pop("_meta", None)
        if fields.get("kind") == "switch_mode":  # Claude's request leaves its plan empty.
            fields = {key: value for key, value in fields.items() if value}
        call = self.merge(fields)
        self._open.get(str(fields.get("toolCallId")), {}).pop("_meta", None)
        return call

    def merge(self, fields: Json) -> Json:
        """Add what an update says of a call, and return all that is known of it."""
        ident = str(fields.get("toolCallId"))
        known = self._open.pop(ident, {})
        if fields.get("sessionUpdate") == "tool_call" or "toolCallId" not in fields:
            known = {}
        merged = known | {key: value for key, value in fields.items() if value is not None}
        if isinstance(known.get("_meta"), dict) and isinstance(fields.get("_meta"), dict):
            merged["_meta"] = _merged(known["_meta"], fields["_meta"])
        is_over = merged.get("status") in ("completed", "failed")
        self._open[ident] = {
            k: v for k, v in merged.items() if not is_over or k in ("title", "kind")
        }
        if len(self._open) > _MAX_KEPT:
            del self._open[next(iter(self._open))]
        return merged


def describe(call: Json) -> str:
    """The command, the plan, the diff or the arguments. Nothing of them is left out."""
    raw, blocks = call.get("rawInput"), objects_in(call.get("content"))
    diffs = [unified_diff(block) for block in blocks if block.get("type") == "diff"]
    texts = [text_of_block(block.get("content")) for block in blocks]
    subject = "plan" if call.get("kind") == "switch_mode" else "command"
    command = _command_line(raw.get(subject)) if isinstance(raw, dict) else None
    if command or diffs:
        shown = {*(_IN_A_DIFF if diffs else ()), *([subject] if command else ())}
        others = "\n".join(
            f"{key}: {_shown(value)}" for key, value in _items(raw) if key not in shown
        )
        said = [value for _, value in _items(raw)]
        parts = [command or "", *diffs, others, *(text for text in texts if text not in said)]
    else:
        # Gemini sends no input, and has the whole command or call in the title.
        paths = "\n".join(str(place.get("path")) for place in objects_in(call.get("locations")))
        title = str(call.get("title", ""))
        parts = [json.dumps(raw, indent=2, ensure_ascii=False)] if raw else [title, paths]
        parts += texts
    return "\n\n".join(part.rstrip("\n") for part in parts if part)


def _merged(old: Json, new: Json) -> Json:
    both = {
        k: old[k] | v for k, v in new.items() if isinstance(old.get(k), dict) and type(v) is dict
    }
    return old | new | both


def _command_line(command: Any) -> str | None:
    if isinstance(command, list):
        return shlex.join(map(str, command))
    return command if isinstance(command, str) else None


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _items(raw: Any) -> list[tuple[str, Any]]:
    return list(raw.items()) if isinstance(raw, dict) else []
