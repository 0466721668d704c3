"""What the operator's lists and budgets allow, and how a call is refused. Nothing that a tool says
about itself counts.
"""

import hashlib
import re
from collections import deque
from enum import StrEnum
from fnmatch import fnmatchcase

from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.jsontext import referenced
from supervisor.runtime.types import Clock, Json
from supervisor.settings.model import ServerSettings

_ID_LENGTH = 64
_HASH_LENGTH = 12
_PLAIN = re.compile(r"[A-Za-z0-9_-]+")
_LOOKS_HASHED = re.compile(rf"_[0-9a-f]{{{_HASH_LENGTH}}}$")


class Refusal(SupervisorError):
    """The message goes to the agent. `note` goes to the trace, and so may quote no argument."""

    def __init__(
        self,
        stage: str,
        code: str,
        message: str,
        *,
        note: str | None = None,
        approval: str | None = None,
    ) -> None:
        super().__init__(message)
        self.stage = stage
        self.code = code
        self.note = note
        self.approval = approval


class Budget:
    def __init__(self, per_minute: int | None, clock: Clock) -> None:
        self._calls: deque[float] = deque(maxlen=per_minute or 0)
        self._clock = clock

    def spend(self) -> float:
        """Count one call and return 0, or return how many seconds it must wait."""
        now, calls = self._clock(), self._calls
        if calls and len(calls) == calls.maxlen and calls[0] + 60 > now:
            return calls[0] + 60 - now
        calls.append(now)
        return 0

    def refund(self) -> None:
        if self._calls:
            self._calls.pop()


class Access(StrEnum):
    APPROVE = "approve"  # This is a write that waits for the operator.
    WRITE = "write"
    READ = "read"

    @property
    def effect(self) -> str:
        return "read" if self is Access.READ else "write"


def access_of(server: ServerSettings, tool: str) -> Access | None:
    """The strictest list that matches `tool`. A tool that is on no list is invisible."""
    return next((each for each in Access if _matches(tool, getattr(server, each))), None)


def is_exposed(server: ServerSettings, tool: str) -> bool:
    return _matches(tool, server.expose)


def capability_id(server: str, tool: str) -> str:
    """`server__tool`, or if a strict client would refuse that, its safe start and a hash."""
    plain = f"{server}__{tool}"
    if len(plain) <= _ID_LENGTH and _PLAIN.fullmatch(plain) and not _LOOKS_HASHED.search(tool):
        return plain
    digest = hashlib.sha256(plain.encode(errors="surrogatepass")).hexdigest()[:_HASH_LENGTH]
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', plain)[: _ID_LENGTH - _HASH_LENGTH - 1]}_{digest}"


def undeclared(schema: Json, arguments: Json) -> list[str]:
    """The arguments that the schema does not name, whatever else it would let through."""
    declared: set[str] = set()
    seen = set()
    parts: list[object] = [schema]
    for part in parts:  # The list grows as it is walked.
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(properties := part.get("properties"), dict):
            declared |= properties.keys()
        if isinstance(required := part.get("required"), list):
            declared |= {name for name in required if isinstance(name, str)}
        for keyword in ("allOf", "anyOf", "oneOf"):
            parts += part[keyword] if isinstance(part.get(keyword), list) else []
        if isinstance(dependent := part.get("dependentSchemas"), dict):
            parts += dependent.values()
        parts += (part.get("then"), part.get("else"), referenced(schema, part.get("$ref")))
    return sorted(arguments.keys() - declared)


def _matches(tool: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(tool, glob) for glob in globs)
