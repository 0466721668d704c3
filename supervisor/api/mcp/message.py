"""An MCP request as our handlers see it: with who sent it, and what they may do."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from supervisor.door.access.principal import Principal
from supervisor.door.caller import Caller
from supervisor.protocol.mcp.requests import ClientRequest
from supervisor.runtime.types import Json


@dataclass
class Call(ClientRequest):
    caller: Caller
    principal: Principal


Handler = Callable[[Call], Awaitable[Json]]
