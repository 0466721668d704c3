"""What can go wrong, and the HTTP status of each thing that a caller is told."""

from typing import Any, NamedTuple


class SupervisorError(Exception):
    """An expected failure. Its message names the cause, and needs no traceback."""


class SettingsError(SupervisorError):
    """The settings cannot be used, so start-up stops."""


class StorageError(SupervisorError):
    """A file of ours cannot be read or written."""


class ClientGone(SupervisorError):
    """The client left before its response was complete."""


class Failure(SupervisorError):
    """Why a child or a server is down.

    `public` is in our own words, and the agent may be told it. `private` quotes what the child
    said, and is for the operator alone. The message is both.
    """

    def __init__(self, public: str, private: str = "") -> None:
        super().__init__(f"{public} {private}".strip())
        self.public = public
        self.private = private


class RpcError(SupervisorError):
    """A JSON-RPC error, from a child or for a client."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class Kind(NamedTuple):
    status: int
    title: str
    retryable: bool = False  # It is likely to end by itself, so it is worth asking again.


KINDS = {
    "bad_request": Kind(400, "Malformed request"),
    "unauthorized": Kind(401, "Access needed"),
    "link_invalid": Kind(401, "This link does not work"),
    "peer_not_local": Kind(403, "Not from this machine"),
    "host_not_allowed": Kind(403, "Host not allowed"),
    "origin_not_allowed": Kind(403, "Origin not allowed"),
    "port_not_allowed": Kind(403, "Port not allowed"),
    "insufficient_scope": Kind(403, "Not allowed with this token"),
    "path_not_allowed": Kind(403, "Path not allowed"),
    "not_found": Kind(404, "Not found"),
    "method_not_allowed": Kind(405, "Method not allowed"),
    "request_timeout": Kind(408, "Request too slow"),
    "path_conflict": Kind(409, "Something else is at that path"),
    "request_too_large": Kind(413, "Request too large"),
    "replay_too_large": Kind(413, "Too large for another Machine"),
    "wrong_machine": Kind(421, "For another Machine"),
    "head_too_large": Kind(431, "Request head too large"),
    "internal_error": Kind(500, "Internal error"),
    "storage_failed": Kind(500, "The state cannot be read"),
    "workspace_failed": Kind(500, "The workspace cannot be used"),
    "port_closed": Kind(502, "Nothing is listening", retryable=True),
    "not_http": Kind(502, "The port does not speak HTTP"),
    "view_broke": Kind(502, "The view gave no answer"),
    "machine_gone": Kind(502, "The link's Machine is gone"),
    "agent_loading": Kind(503, "The agent is loading", retryable=True),
    "agent_failed": Kind(503, "The agent failed", retryable=True),
    "agent_unresponsive": Kind(503, "The agent does not list its views", retryable=True),
    "provider_unreachable": Kind(503, "The agent waits for a provider", retryable=True),
    "not_ready": Kind(503, "Not ready", retryable=True),
    "no_view": Kind(503, "No views yet", retryable=True),
    "draining": Kind(503, "Shutting down", retryable=True),
    "overloaded": Kind(503, "Out of connections", retryable=True),
    "connect_timeout": Kind(504, "The view does not accept connections", retryable=True),
    "disk_full": Kind(507, "The disk is full"),
    "own_port": Kind(508, "That is the supervisor's own port"),
}


class Problem(SupervisorError):
    """A refusal or a failure, as RFC 9457 describes it to a caller."""

    def __init__(self, code: str, detail: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(detail)
        self.code = code
        self.kind = KINDS[code]
        self.headers = headers or {}
