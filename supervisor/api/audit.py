"""Recording who ran a command in the workspace, or took a change back."""

import logging

from supervisor.door.access.principal import Principal
from supervisor.journal.events import NOWHERE, Kind, notice
from supervisor.journal.log import EventLog

log = logging.getLogger(__name__)

_LONGEST_PROGRAM = 200


class AuditTrail:
    def __init__(self, events: EventLog) -> None:
        self._events = events

    def ran(self, who: Principal, command: list[str]) -> None:
        """The program's arguments are left out, because they may hold a secret."""
        program = self._events.redactor.text(command[0])[:_LONGEST_PROGRAM]
        text = f"{who.name} runs {program!r} in the workspace"
        log.info("%s", text)
        self._events.add(NOWHERE, Kind.NOTICE, notice("exec", f"{text}.", by=who.name))

    def started_service(self, who: Principal, name: str) -> None:
        text = f"{who.name} starts the service {name}."
        self._events.add(NOWHERE, Kind.NOTICE, notice("exec", text, by=who.name))

    def undid(self, who: Principal, ident: str) -> None:
        text = f"{who.name} undid {ident}."
        self._events.add(NOWHERE, Kind.NOTICE, notice("undo", text, by=who.name))
