"""Resources that the supervisor answers itself."""

import json
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from supervisor.door.access.principal import Principal, Scope
from supervisor.door.caller import Caller
from supervisor.runtime.types import Json

_TYPE = "application/json"


class Resource(NamedTuple):
    uri: str
    description: str
    content: Callable[[Caller], Awaitable[Json]]

    @property
    def listing(self) -> Json:
        name = self.uri.partition("://")[2]
        return {"uri": self.uri, "name": name, "description": self.description, "mimeType": _TYPE}

    def is_for(self, principal: Principal) -> bool:
        return principal.may(Scope.READ)

    async def read(self, caller: Caller) -> Json:
        text = json.dumps(await self.content(caller))
        return {"contents": [{"uri": self.uri, "mimeType": _TYPE, "text": text}]}
