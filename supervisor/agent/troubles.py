"""What has last gone wrong with each view and service, for the preview to report."""

import asyncio
import itertools
from collections.abc import Sequence

from supervisor.journal.log import EventLog
from supervisor.runtime.textfile import printable
from supervisor.runtime.types import Json, timestamp

_MAX_KEPT = 50
_LINES = 40
_LOGGING_SECONDS = 0.3  # An app may print its traceback only after it has answered.
_KEPT_SECONDS = 3600


class Troubles:
    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._numbers = itertools.count(1)
        self._by_subject: dict[object, tuple[float, Json]] = {}
        self._coming: set[object] = set()

    def note(
        self, subject: object, conversation: str | None, text: str, log: Sequence[str]
    ) -> None:
        """It takes the place of the last one of that subject. Of a burst, the first counts."""

        def keep() -> None:
            self._coming.remove(subject)
            now, hide = self._log.wall_clock(), self._log.redactor.without_tokens
            trouble = {
                "id": f"{now:.0f}-{next(self._numbers)}",
                "conversationId": conversation,
                "at": timestamp(now),
                "text": printable(hide(text))[:300],
                "log": [hide(line) for line in list(log)[-_LINES:]],
            }
            self._by_subject.pop(subject, None)
            self._by_subject[subject] = now, trouble
            if len(self._by_subject) > _MAX_KEPT:
                del self._by_subject[next(iter(self._by_subject))]

        if subject not in self._coming:
            self._coming.add(subject)
            asyncio.get_running_loop().call_later(_LOGGING_SECONDS, keep)

    def recent(self) -> list[Json]:
        """Those of the last hour, oldest first."""
        since = self._log.wall_clock() - _KEPT_SECONDS
        return [trouble for at, trouble in self._by_subject.values() if at > since]
