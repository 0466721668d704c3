"""A synchronous client for a running supervisor. The command line is built on it."""

from supervisor.client.calls import Client
from supervisor.client.errors import ClientError, NotASupervisor, Refused, ToolError, Unreachable
from supervisor.client.shapes import Event, Option, Question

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
