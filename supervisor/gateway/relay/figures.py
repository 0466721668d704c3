"""Reading each API's own count of tokens, from a whole answer or from one event of a stream. Pure.

An answer may have any shape, so whatever is missing or is no count is passed over.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from supervisor.runtime.types import Json

_MOST_TOKENS = 10**9  # No call uses more, and sums of larger figures could overflow in SQLite.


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
    for ours, theirs in (
        ("input", "input_tokens"),
        ("output", "output_tokens"),
        ("cache_read", "cache_read_input_tokens"),
        ("cache_write", "cache_creation_input_tokens"),
    ):
        if _is_count(usage.get(theirs)):  # A stream's figures are running totals.
            total = sum(_count(each.get(theirs)) for each in (usage, *extra))
            setattr(figures, ours, max(total, getattr(figures, ours) or 0))
    figures.final = not opening and _is_count(usage.get("output_tokens"))


def read_chat(figures: Figures, event: Json) -> None:
    figures.name(event.get("model"))
    choices = _objects(event.get("choices"))
    for choice in choices:
        said = _object(choice.get("delta") or choice.get("message"))
        figures.add_text(choice.get("text"), *(v for k, v in said.items() if k != "role"))
    if _read_openai(figures, _object(event.get("usage")), "prompt_tokens", "completion_tokens"):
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
    figures.cache_read = _count(details.get("cached_tokens"))
    figures.cache_write = _count(details.get("cache_write_tokens"))
    figures.input = max(usage[given] - figures.cache_read - figures.cache_write, 0)
    # Some compatible servers count reasoning only in the total.
    figures.output = max(_count(usage.get(made)), _count(usage.get("total_tokens")) - usage[given])
    return True


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value <= _MOST_TOKENS


def _count(value: Any) -> int:
    return int(value) if _is_count(value) else 0


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
