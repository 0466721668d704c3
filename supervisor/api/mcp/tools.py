"""Tools and resources that the supervisor answers itself."""

import hashlib
import json
import re
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from supervisor.api.mcp.scopes import Call, Forbidden
from supervisor.door.access.principal import InsufficientScope, Principal, Scope
from supervisor.door.caller import Caller
from supervisor.journal.requests import Requests
from supervisor.protocol.mcp.shapes import explain
from supervisor.runtime import bulk
from supervisor.runtime.errors import Problem, SupervisorError
from supervisor.runtime.types import Json

_MAX_CONTAINER_BYTES = 2 * 1024 * 1024
_TYPE = "application/json"
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


class Arguments(BaseModel):
    """A tool's arguments. As it stands, it takes none."""

    model_config = ConfigDict(extra="forbid", alias_generator=to_camel)


class Repeatable(Arguments):
    request_id: str | None = Field(
        None, max_length=200, description="The same call with the same id takes effect only once."
    )

    def key(self, tool: str) -> str | None:
        """It has the words too, as a careless client may give every request the same id."""
        if self.request_id is None:
            return None
        said = json.dumps([tool, self.model_dump(exclude={"attachments": {"__all__": {"data"}}})])
        return hashlib.sha256(said.encode()).hexdigest()


class Tool:
    """`run` is a function of the arguments and the call. Its name and docstring are the tool's.

    `needs` is the scope without which it cannot be called. A tool that only `passes_on` the
    members of its arguments gets the large ones as `Bulk`. One with `Repeatable` arguments keeps
    its results in `once`.
    """

    def __init__(
        self,
        run: Callable[[Any, Call], Awaitable[Json]],
        arguments: type[Arguments] = Arguments,
        *,
        needs: Scope,
        passes_on: bool = False,
        for_oauth_clients: bool = True,
        once: Requests | None = None,
    ) -> None:
        self.name = run.__name__
        self.needs = needs
        self._for_oauth_clients = for_oauth_clients
        self._passes_on = passes_on
        self._once = once
        self._run = run
        self._arguments = arguments

    @cached_property
    def listing(self) -> Json:
        schema = self._arguments.model_json_schema()
        nested = schema.pop("$defs", {})  # Some clients take no references.
        for part in schema["properties"].values():
            if reference := part.get("items", {}).get("$ref"):
                part["items"] = nested[reference.rpartition("/")[2]]
        for part in (schema, *schema["properties"].values(), *nested.values()):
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
                given = {name: await self._unpack(name, value) for name, value in given.items()}
            _refuse_long_containers(given)
            arguments = self._arguments.model_validate(given)
        except ValidationError as error:
            return failure(f"Wrong arguments for {self.name}: {explain(error)}")
        except ValueError as error:
            return failure(f"Wrong arguments for {self.name}: {error}.")
        try:
            if self._once and isinstance(arguments, Repeatable):
                key = arguments.key(self.name)
                return await self._once.once(key, lambda: self._run(arguments, call))
            return await self._run(arguments, call)
        except InsufficientScope:
            raise
        except SupervisorError as error:
            return failure(str(error))

    async def _unpack(self, name: str, value: Any) -> Any:
        if self._passes_on:
            return await bulk.fields_of(value)
        are_files = name == "attachments"  # Their long strings take no more room once parsed.
        size = value.size(with_long_strings=not are_files) if isinstance(value, bulk.Bulk) else 0
        if size > _MAX_CONTAINER_BYTES:
            raise ValueError("an array or an object may have 2 MiB at most")
        return await bulk.expanded(value)


def _refuse_long_containers(given: Json) -> None:
    """Checking one would make an error, of about a kilobyte, for each wrong member."""
    for name, value in (("the arguments", given), *given.items()):
        if isinstance(value, list | dict) and len(value) > bulk.MAX_MEMBERS:
            raise ValueError(f"{name[:100]} may have {bulk.MAX_MEMBERS:,} members at most")


def success(content: Json) -> Json:
    text = json.dumps(content, ensure_ascii=False)
    return {"content": [{"type": "text", "text": text}], "structuredContent": content}


def legible(value: Any) -> Any:
    """MCP carries only Unicode, so a name's byte that is not UTF-8 is shown as U+FFFD."""
    if isinstance(value, dict):
        return {key: inner if key == "patch" else legible(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [legible(inner) for inner in value]
    return _NOT_UTF8.sub("\ufffd", value) if isinstance(value, str) else value


def failure(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": True}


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
