"""Hiding known secrets in text, in the forms in which programs print them. Pure."""

import contextlib
import functools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from supervisor.runtime import jsontext
from supervisor.runtime.bulk import Bulk

MASK = "[redacted]"
SHORTEST_SECRET = 8  # Hiding a shorter value would garble ordinary words.
_SECRET_FIELD = re.compile("key|token|secret|passw", re.IGNORECASE)  # In a secret that is JSON.
TOKEN_PREFIX = b"fsup_"  # The secret of every named token begins with this.
_TOKEN = re.compile(TOKEN_PREFIX + rb"[ar]t_[0-9a-f_]{16,}")


def without_tokens(text: bytes) -> bytes:
    """Hide named tokens. Only their hashes are kept, so they are known by their form."""
    return _TOKEN.sub(MASK.encode(), text) if TOKEN_PREFIX in text else text


class Redactor:
    """Hides each secret whole, trimmed, line by line, and escaped for JSON, Python or a URL."""

    def __init__(self, secrets: Iterable[str]) -> None:
        secrets = [secret for secret in secrets if len(secret) >= SHORTEST_SECRET]
        forms = {form for secret in secrets for form in _forms(secret)}
        # The longest come first, so that a part of a secret never hides only that part.
        self.forms = sorted(
            (form for form in forms if len(form) >= SHORTEST_SECRET), key=len, reverse=True
        )
        self._short_lines = {form for form in forms if 2 < len(form) < SHORTEST_SECRET}

    def __bool__(self) -> bool:
        return bool(self.forms)

    def text(self, text: str) -> str:
        if text.strip() in self._short_lines:  # The last line of a PEM key may be very short.
            return MASK
        for form in self.forms:
            text = text.replace(form, MASK)
        return text

    def without_tokens(self, text: str) -> str:
        """Like `text`, and it hides named tokens too."""
        return re.sub(_TOKEN.pattern.decode(), MASK, self.text(text))

    def json(self, value: Any) -> Any:
        """A copy of a JSON value. A number that holds a secret becomes a string."""
        if not self.forms:
            return value
        if isinstance(value, dict):
            return {self.text(key): self.json(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.json(inner) for inner in value]
        if isinstance(value, Bulk):
            return value.rewritten(self.json, self._may_be_in)
        hidden = self.text(written := str(value))
        return value if hidden == written else hidden

    def encoded(self, encoded: bytes) -> bytes:
        """A JSON text without these secrets, and without named tokens."""
        encoded = hidden = without_tokens(encoded)
        for form in self.forms:
            hidden = hidden.replace(form.encode(errors="replace"), MASK.encode())
        try:
            if hidden != encoded:
                jsontext.parse_own(hidden)
        except ValueError:  # A secret stood outside a string, or began within an escape.
            ending = b"\n" if encoded.endswith(b"\n") else b""
            return jsontext.encode(self.json(jsontext.parse_own(encoded))) + ending
        return hidden

    def _may_be_in(self, encoded: bytes) -> bool:
        return any(form in encoded for form in self._encoded_forms)

    @functools.cached_property
    def _encoded_forms(self) -> list[bytes]:
        return [jsontext.encode(form)[1:-1] for form in (*self.forms, *self._short_lines)]

    def head(self, text: str) -> str:
        """The start of a longer text, whose cut may have fallen inside a secret."""
        text = self.text(text)
        cut = max((_overlap(text, form) for form in self.forms), default=0)
        return text[:-cut] + MASK if cut else text

    def tail(self, text: str) -> str:
        """The end of a longer text, whose cut may have fallen inside a secret."""
        text = self.text(text)
        cut = max((_overlap(text[::-1], form[::-1]) for form in self.forms), default=0)
        return MASK + text[cut:] if cut else text


class StreamRedactor:
    """Hides secrets in a text that comes in pieces, and holds no piece back.

    If a secret is split within its first seven characters, those that came first are shown.
    """

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._longest = len(redactor.forms[0]) if redactor else 0
        self._before = ""

    def feed(self, piece: str) -> str:
        if not self._longest:
            return piece
        before, self._before = self._before, (self._before + piece)[-self._longest :]
        continued = max(_continuation(before, piece, form) for form in self._redactor.forms)
        return (MASK if continued else "") + self._redactor.head(piece[continued:])


def _forms(secret: str) -> Iterator[str]:
    for part in set(_parts(secret)):
        yield from (part, repr(part)[1:-1], quote(part, safe="", errors="replace"))
        for escaped in {json.dumps(part)[1:-1], json.dumps(part, ensure_ascii=False)[1:-1]}:
            yield from (escaped, escaped.replace("/", "\\/"), json.dumps(escaped)[1:-1])


def _parts(secret: str) -> Iterator[str]:
    """The pieces of a secret that a program may print by themselves."""
    yield from (secret, secret.strip(), *map(str.strip, secret.splitlines()))
    if "PRIVATE KEY-----" in secret:  # A key is often stored with `\n` for each line break.
        yield from map(str.strip, re.split(r"(?:\\r)?\\n", secret.replace("\\/", "/")))
    with contextlib.suppress(ValueError, RecursionError):
        fields = json.loads(secret)
        for name, value in fields.items() if isinstance(fields, dict) else ():
            if isinstance(value, str) and _SECRET_FIELD.search(name):
                yield from _parts(value)


def _overlap(text: str, form: str) -> int:
    """How many of the last characters of `text` are the first ones of `form`, if enough to tell."""
    at = max(len(text) - len(form), 0)
    while (at := text.find(form[:SHORTEST_SECRET], at)) >= 0:
        if form.startswith(text[at:]):
            return len(text) - at
        at += 1
    return 0


def _continuation(before: str, piece: str, form: str) -> int:
    """How many of the first characters of `piece` go on with a `form` that began in `before`."""
    text, at = before + piece[: len(form)], 0
    while 0 <= (at := text.find(form[:SHORTEST_SECRET], at)) < len(before):
        found = text[at : at + len(form)]
        if form.startswith(found) and at + len(found) > len(before):
            return at + len(found) - len(before)
        at += 1
    return 0
