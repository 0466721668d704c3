"""What one call has used: the provider's own figures where it gave them, and else an estimate."""

import contextlib
import json
import re
from typing import Any

from supervisor.gateway.relay.documents import examine
from supervisor.gateway.relay.figures import Figures, Reader
from supervisor.gateway.relay.tokens import Tokens
from supervisor.protocol import sse
from supervisor.runtime.lines import LineSplitter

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
