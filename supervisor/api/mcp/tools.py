"""Tools that the supervisor answers itself."""

import json
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from supervisor.api.mcp.message import Call
from supervisor.api.mcp.scopes import Forbidden
from supervisor.door.access.principal import InsufficientScope, Principal, Scope
from supervisor.protocol.mcp.shapes import explain
from supervisor.runtime import bulk
from supervisor.runtime.errors import Problem, SupervisorError
from supervisor.runtime.types import Json

_MOST_CONTAINER_BYTES = 2 * 1024 * 1024


class Arguments(BaseModel):
    """A tool's arguments. As it stands, it takes none."""

    model_config = ConfigDict(extra="forbid", alias_generator=to_camel)


class Tool:
    """`run` is a function of the arguments and the call. Its name and docstring are the tool's.

    `needs` is the scope without which it cannot be called. A tool that only `passes_on` the
    members of its arguments gets the large ones as `Bulk`.
    """

    def __init__(
        self,
        run: Callable[[Any, Call], Awaitable[Json]],
        arguments: type[Arguments] = Arguments,
        *,
        needs: Scope,
        passes_on: bool = False,
        for_oauth_clients: bool = True,
    ) -> None:
        self.name = run.__name__
        self.needs = needs
        self._for_oauth_clients = for_oauth_clients
        self._unpack = bulk.fields_of if passes_on else _parsed_in_full
        self._run = run
        self._arguments = arguments

    @cached_property
    def listing(self) -> Json:
        schema = self._arguments.model_json_schema()
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        schema.pop("description", None)
        description = " ".join((self._run.__doc__ or "").split())
        return {"name": self.name, "description": description, "inputSchema": schema}

    def is_for(self, principal: Principal) -> bool:
        shut_out = principal.is_oauth_client and not self._for_oauth_clients
        return principal.may(self.needs) and not shut_out

    async def call(self, call: Call) -> Json:
        """Only a lack of rights is raised. Any other failure is in the result."""
        call.principal.require(self.needs, self.name)
        if not self.is_for(call.principal):
            raise Forbidden(Problem("insufficient_scope", f"{self.name} is not for OAuth clients."))
        given = call.params.get("arguments") or {}
        try:
            if bulk.is_within(given):
                given = {name: await self._unpack(value) for name, value in given.items()}
            arguments = self._arguments.model_validate(given)
        except ValidationError as error:
            return failure(f"Wrong arguments for {self.name}: {explain(error)}")
        except ValueError as error:
            return failure(f"Wrong arguments for {self.name}: {error}.")
        try:
            return await self._run(arguments, call)
        except InsufficientScope:
            raise
        except SupervisorError as error:
            return failure(str(error))


async def _parsed_in_full(value: Any) -> Any:
    if isinstance(value, bulk.Bulk) and value.size() > _MOST_CONTAINER_BYTES:
        raise ValueError("an array or an object may have 2 MiB at most")
    return await bulk.expanded(value)


def success(content: Json) -> Json:
    text = json.dumps(content, ensure_ascii=False)
    return {"content": [{"type": "text", "text": text}], "structuredContent": content}


def failure(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": True}
