"""Keeping a provider's key out of its answer, which must otherwise pass byte for byte. Pure.

The agent can have a model repeat its guesses. So, unlike in the log, only a whole key is masked,
and what is held back does not depend on the key: either would confirm a guess letter by letter.
"""

import re
import string
from collections.abc import Iterable

from supervisor.runtime.redaction import SHORTEST_SECRET

_LONGEST_ESCAPE = len(r"\\u002b")


class Mask:
    """Puts stars over each secret, as it is or escaped for JSON or a URL. Lengths do not change."""

    def __init__(self, secrets: Iterable[str]) -> None:
        kept = sorted({s for s in secrets if len(s) >= SHORTEST_SECRET}, key=len, reverse=True)
        self._patterns = [re.compile("".join(map(_spellings, each)).encode()) for each in kept]
        self._reach = _LONGEST_ESCAPE * len(kept[0].encode()) if kept else 0
        self._alphabet = (string.ascii_letters + string.digits + "-_%\\" + "".join(kept)).encode()

    def cover(self, data: bytes) -> bytes:
        for pattern in self._patterns:
            data = pattern.sub(_stars, data)
        return data

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """What may be sent of a stream so far, and the unfinished word that must wait for more.

        An event ends with a line break, so no whole event ever waits.
        """
        data = self.cover(data)
        end = data[max(len(data) - self._reach, 0) :]
        cut = len(data) - len(end) + len(end.rstrip(self._alphabet))
        return data[:cut], data[cut:]


def _spellings(character: str) -> str:
    if character.isalnum():
        return character
    code = f"{ord(character):02x}"
    return rf"(?:\\{{0,3}}{re.escape(character)}|(?i:\\{{1,2}}u00{code}|%{code}))"


def _stars(found: re.Match[bytes]) -> bytes:
    return b"*" * len(found[0])
