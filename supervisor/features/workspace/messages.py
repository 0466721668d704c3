"""What passes between the supervisor and a worker, on the worker's stdin and stdout.

A frame is a kind, a length and that many bytes. A request is one JSON frame, and so is its reply.
A file's content follows either of them as data frames, of which the last is empty.
"""

import json
import struct

from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json

HEAD = struct.Struct("!cI")
JSON = b"J"
DATA = b"D"

GIT_FAILED = "git_failed"
UNDO_PREFIX = "undo-"  # An undo's id starts so, which tells it from an interaction's.
EXECUTABLE_HEADER = "supervisor-executable"


class WorkspaceError(SupervisorError):
    """`code` names the kind of error. For a file, it is the code of the HTTP answer."""

    def __init__(self, message: str, code: str = "workspace_failed") -> None:
        super().__init__(message)
        self.code = code


def json_frame(message: Json) -> bytes:
    payload = json.dumps(message).encode()
    return HEAD.pack(JSON, len(payload)) + payload


def data_frame(data: bytes) -> bytes:
    return HEAD.pack(DATA, len(data)) + data
