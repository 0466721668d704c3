"""From an agent's session updates to an interaction's value, and to what is logged. Pure."""

from typing import Any

from supervisor.protocol.acp import text_of_block
from supervisor.runtime.redaction import Redactor, StreamRedactor
from supervisor.runtime.textfile import whole_characters
from supervisor.runtime.types import Json

_MESSAGE = "agent_message_chunk"
_CHUNKS = (_MESSAGE, "agent_thought_chunk", "user_message_chunk")


class Turn:
    """Follows the updates of one turn, or of the time between two."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactors = {kind: StreamRedactor(redactor) for kind in _CHUNKS}
        self._half = ""  # JavaScript may cut a character between two chunks.
        self._message_id: Any = None
        self._interrupted = False  # A tool call has come since the last words.
        self._ending = ""  # The last two characters of the value.

    def read(self, update: Json) -> tuple[Json, str]:
        """Return the update as it may be logged, and what it adds to the value."""
        kind, content = update["sessionUpdate"], update.get("content")
        self._interrupted |= kind == "tool_call"
        if kind not in _CHUNKS or not isinstance(content, dict):
            return update, ""
        if isinstance(sent := content.get("text"), str):
            text = self._whole(sent)
            if (logged := self._redactors[kind].feed(text)) != sent:
                update = {**update, "content": {**content, "text": logged}}
        else:
            text = whole_characters(text_of_block(content))
        return update, self._set_apart(text, update.get("messageId")) if kind == _MESSAGE else ""

    def finish(self) -> str:
        """What is still to be added to the value."""
        return whole_characters(self._half)

    def _whole(self, text: str) -> str:
        text, self._half = self._half + text, ""
        if text.isascii():
            return text
        if "\ud800" <= text[-1] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        return whole_characters(text)

    def _set_apart(self, text: str, message_id: Any) -> str:
        """Begin each message but the first with an empty line."""
        if not text:
            return ""
        is_new = self._interrupted or (message_id is not None and message_id != self._message_id)
        if is_new and self._ending:
            text = "\n" * (2 - len(self._ending) + len(self._ending.rstrip("\n"))) + text
        self._message_id = self._message_id if message_id is None else message_id
        self._interrupted, self._ending = False, (self._ending + text[-2:])[-2:]
        return text
