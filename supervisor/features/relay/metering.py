"""What one call has used: the provider's own figures where it gave them, and else an estimate.

An answer may have any shape, so whatever is missing or is no count is passed over.
"""

import contextlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from supervisor.features.relay.screening import examine
from supervisor.features.relay.usage import Tokens
from supervisor.protocol import sse
from supervisor.runtime.lines import LineSplitter
from supervisor.runtime.types import Json

_MAX_TOKENS = 10**9  # No call uses more, and sums of larger figures could overflow in SQLite.
CHARACTERS_PER_TOKEN = 4
_DOCUMENT_BYTES = 64 * 1024 * 1024
# An image costs by its pixels and not by its bytes, so an attachment is given a flat price.
_ATTACHMENT = re.compile(r"data:[\w.+-]+/[\w.+-]+;base64,|[A-Za-z0-9+/]{1000}")
_ATTACHMENT_KEYS = ("data", "url", "image_url", "file_data", "images")
_ATTACHMENT_TOKENS = 1600
# Whatever is within these is text to a model, however it looks.
_TEXT_KEYS = ("tools", "functions", "response_format", "format", "generationConfig", "args")
_TEXT_TYPES = ("text", "input_text", "tool_use")
_FIGURES_KEYS = ("usage", "usageMetadata", "prompt_eval_count", "eval_count")
_FIGURES_BYTES = 8192
_EMBEDDING = re.compile(r"[/:](embed|embeddings|embedContent|batchEmbedContents)$")


@dataclass(slots=True)
class Figures:
    """What an answer has told so far. `input` leaves out what the two cache figures count."""

    model: str | None = None
    input: int | None = None
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    final: bool = False  # The provider has given its last word on them.
    characters: int = 0  # This much has been generated, which an estimate goes by.

    def name(self, model: Any) -> None:
        if model and isinstance(model, str):
            self.model = model

    def add_text(self, *texts: Any) -> None:
        for text in texts:
            if isinstance(text, str):
                self.characters += len(text)
            elif text and isinstance(text, dict | list):  # These are a tool call's arguments.
                self.characters += len(str(text))


Reader = Callable[[Figures, Json], None]


def read_anthropic(figures: Figures, event: Json) -> None:
    opening = event.get("type") == "message_start"
    message = _object(event.get("message")) if opening else event
    figures.name(message.get("model"))
    for part in (_object(event.get("delta")), *_objects(message.get("content"))):
        figures.add_text(*map(part.get, ("text", "thinking", "partial_json", "input")))
    if not (usage := _object(message.get("usage"))):
        return
    # The top figures leave out what a compaction or an advisor has used.
    extra = [
        step
        for step in _objects(usage.get("iterations"))
        if step.get("type") in ("compaction", "advisor_message")
    ]
    names = {
        "input": "input_tokens",
        "output": "output_tokens",
        "cache_read": "cache_read_input_tokens",
        "cache_write": "cache_creation_input_tokens",
    }
    told = {
        ours: sum(_count(each.get(theirs)) for each in (usage, *extra))
        for ours, theirs in names.items()
        if _is_count(usage.get(theirs))
    }
    # The last figures hold, and may move tokens between the three kinds of input. But some servers
    # send zeros for what they have told already.
    has_input = any(amount for ours, amount in told.items() if ours != "output")
    for ours, amount in told.items():
        if amount or (has_input and ours != "output") or getattr(figures, ours) is None:
            setattr(figures, ours, amount)
    figures.final = not opening and _is_count(usage.get("output_tokens"))


def read_chat(figures: Figures, event: Json) -> None:
    figures.name(event.get("model"))
    choices = _objects(event.get("choices"))
    for choice in choices:
        said = _object(choice.get("delta") or choice.get("message"))
        figures.add_text(choice.get("text"), *(v for k, v in said.items() if k != "role"))
    # Groq and Moonshot have places of their own for it.
    holders = (event, _object(event.get("x_groq")), *choices)
    usage = next(filter(None, (_object(each.get("usage")) for each in holders)), {})
    if _read_openai(figures, usage, "prompt_tokens", "completion_tokens"):
        # Some servers put a running total in every chunk.
        figures.final = all(c.get("finish_reason") or not c.get("delta") for c in choices)


def read_responses(figures: Figures, event: Json) -> None:
    response = _object(event.get("response")) or event
    figures.name(response.get("model"))
    figures.add_text(event.get("delta"))
    if not figures.characters:
        for item in _objects(response.get("output")):
            parts = (part.get("text") for part in _objects(item.get("content")))
            figures.add_text(item.get("arguments"), item.get("input"), *parts)
    if _read_openai(figures, _object(response.get("usage")), "input_tokens", "output_tokens"):
        figures.final = response.get("status") not in ("queued", "in_progress")


def read_gemini(figures: Figures, event: Json) -> None:
    figures.name(event.get("modelVersion"))
    candidates = _objects(event.get("candidates"))
    for candidate in candidates:
        for part in _objects(_object(candidate.get("content")).get("parts")):
            figures.add_text(part.get("text"), part.get("functionCall"))
    usage = _object(event.get("usageMetadata"))
    if _is_count(prompt := usage.get("promptTokenCount")):
        figures.cache_read = min(_count(usage.get("cachedContentTokenCount")), _count(prompt))
        from_tools = _count(usage.get("toolUsePromptTokenCount"))
        figures.input = _count(prompt) - figures.cache_read + from_tools
        thoughts = _count(usage.get("thoughtsTokenCount"))
        figures.output = _count(usage.get("candidatesTokenCount")) + thoughts
        figures.final = all(candidate.get("finishReason") for candidate in candidates)


def read_ollama(figures: Figures, event: Json) -> None:
    figures.name(event.get("model"))
    for said in (event, _object(event.get("message"))):
        figures.add_text(*map(said.get, ("response", "content", "thinking", "tool_calls")))
    if _is_count(event.get("prompt_eval_count")) or _is_count(event.get("eval_count")):
        figures.input = _count(event.get("prompt_eval_count"))  # Ollama leaves out a zero.
        figures.output = _count(event.get("eval_count"))
        figures.final = True


def _read_openai(figures: Figures, usage: Json, given: str, made: str) -> bool:
    """OpenAI counts cached tokens within the input, and reasoning within the output."""
    if not _is_count(usage.get(given)):
        return False
    details = _object(usage.get(f"{given}_details"))
    # DeepSeek and Moonshot have names of their own for it.
    cached = (
        details.get("cached_tokens"),
        *map(usage.get, ("prompt_cache_hit_tokens", "cached_tokens")),
    )
    figures.cache_read = max(map(_count, cached))
    figures.cache_write = _count(details.get("cache_write_tokens"))
    figures.input = max(usage[given] - figures.cache_read - figures.cache_write, 0)
    # Some compatible servers count reasoning only in the total.
    figures.output = max(_count(usage.get(made)), _count(usage.get("total_tokens")) - usage[given])
    return True


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value <= _MAX_TOKENS


def _count(value: Any) -> int:
    return int(value) if _is_count(value) else 0


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


class Meter:
    """Reads an answer as it passes. Nothing that it cannot read keeps the answer from passing."""

    def __init__(self, reader: Reader, path: str, request: bytes) -> None:
        self._reader = reader
        self._path = path
        self._request = request
        self._figures = Figures()
        self._billable = False
        self._events: sse.EventParser | None = None
        self._lines: LineSplitter | None = None
        self._whole = bytearray()
        self._unread = 0  # This many bytes of the answer could not be parsed.

    def sent(self) -> None:
        """The request is leaving, so from now on the provider may charge for it."""
        self._billable = True

    def answered(self, status: int, media_type: str) -> None:
        self._billable = status < 300
        if media_type.startswith(sse.MEDIA_TYPE):
            self._events = sse.EventParser(_DOCUMENT_BYTES)
        elif "ndjson" in media_type:
            self._lines = LineSplitter(_DOCUMENT_BYTES)

    async def feed(self, piece: bytes) -> None:
        if self._events:
            try:
                for event in self._events.feed(piece):
                    await self._read(event.data)
            except sse.EventTooLarge:
                self._events = sse.EventParser(_DOCUMENT_BYTES)
                self._unread += _DOCUMENT_BYTES
        elif self._lines:
            for line in self._lines.feed(piece):
                await self._read(line if isinstance(line, bytes) else b"")
        else:
            if len(self._whole) > _DOCUMENT_BYTES:  # Only its end, with the figures, is kept.
                self._unread += len(self._whole) - _FIGURES_BYTES
                del self._whole[:-_FIGURES_BYTES]
            self._whole += piece

    async def finish(self) -> tuple[str, Tokens] | None:
        """The model and what was used, or None for a call that the provider did not carry out."""
        for rest in self._lines.finish() if self._lines else [bytes(self._whole)]:
            await self._read(rest if isinstance(rest, bytes) else b"")
        figures = self._figures
        if figures.input is None and not self._billable:
            return None
        if not (figures.input or figures.output or figures.cache_read or figures.cache_write):
            figures.input, figures.final = None, False  # Some servers send zeros as a placeholder.
        model, given, made = figures.model, figures.input, figures.output
        estimated = given is None or not figures.final
        if model is None or given is None:
            asked_for, size = await self._describe_request()
            model, given = model or asked_for, size if given is None else given
        if not (figures.final or _EMBEDDING.search(self._path)):
            made = max(made, _tokens(figures.characters + self._unread))
        cached = (figures.cache_read, figures.cache_write)
        return model, Tokens(given, made, *cached, calls=1, estimated_calls=int(estimated))

    async def _read(self, document: bytes) -> None:
        if document and document != b"[DONE]":
            try:
                await examine(document, self._note)
            except ValueError:
                self._unread += len(document)
                self._note(_figures_within(document))

    def _note(self, value: Any) -> None:
        # Without `alt=sse`, Gemini's stream is one array of events.
        for event in value if isinstance(value, list) else [value]:
            if isinstance(event, dict):
                self._reader(self._figures, event)

    async def _describe_request(self) -> tuple[str, int]:
        model, characters = None, len(self._request)
        with contextlib.suppress(ValueError):
            model, characters = await examine(self._request, _model_and_size)
        in_path = re.search("/models/([^:]+)", self._path)
        return in_path[1] if in_path else model or "unknown", max(_tokens(characters), 1)


def _figures_within(document: bytes) -> dict[str, Any]:
    """The last values that count tokens, in an answer that cannot be parsed as a whole."""
    found = {}
    for key in _FIGURES_KEYS:
        if (at := document.rfind(f'"{key}"'.encode())) >= 0:
            rest = document[at : at + _FIGURES_BYTES].decode(errors="replace").partition(":")[2]
            with contextlib.suppress(ValueError, RecursionError):
                found[key] = json.JSONDecoder().raw_decode(rest.lstrip())[0]
    return found


def _model_and_size(request: Any) -> tuple[str | None, int]:
    model = request.get("model") if isinstance(request, dict) else None
    return model if isinstance(model, str) else None, _characters(request, "")


def _characters(value: Any, key: str, is_text: bool = False) -> int:
    if isinstance(value, dict):
        is_text = is_text or key in _TEXT_KEYS or value.get("type") in _TEXT_TYPES
        return sum(len(name) + _characters(inner, name, is_text) for name, inner in value.items())
    if isinstance(value, list):
        return sum(_characters(inner, key, is_text) for inner in value)
    if not isinstance(value, str):
        return CHARACTERS_PER_TOKEN
    if key in _ATTACHMENT_KEYS and not is_text and _ATTACHMENT.match(value):
        return _ATTACHMENT_TOKENS * CHARACTERS_PER_TOKEN
    return len(value)


def _tokens(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)
