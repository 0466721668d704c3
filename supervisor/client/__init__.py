"""A synchronous client for a running supervisor. The command line is built on it."""

from supervisor.client.calls import Client, Event, Option, Question
from supervisor.client.connection import (
    ClientError,
    NotASupervisor,
    Refused,
    ToolError,
    Unreachable,
)

__all__ = [
    "Client",
    "ClientError",
    "Event",
    "NotASupervisor",
    "Option",
    "Question",
    "Refused",
    "ToolError",
    "Unreachable",
]
