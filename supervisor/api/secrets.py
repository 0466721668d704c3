"""Keeping the secrets that we know from callers who may not read the agent's files anyway."""

from collections.abc import Callable

from supervisor.door.access.principal import Principal, Scope
from supervisor.journal.log import EventLog
from supervisor.runtime.redaction import Redactor

Conceal = Callable[[bytes], bytes]  # It takes a JSON text, and gives one.


def may_see_secrets(principal: Principal) -> bool:
    return principal.may(Scope.WORKSPACE)


class Secrets:
    def __init__(self, events: EventLog) -> None:
        self._events = events

    def hidden_from(self, principal: Principal) -> Redactor:
        return Redactor(()) if may_see_secrets(principal) else self._events.redactor

    def conceal_from(self, principal: Principal) -> Conceal:
        return bytes if may_see_secrets(principal) else self._events.redactor.encoded
