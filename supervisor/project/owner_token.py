"""The owner's token that a supervisor makes for itself, when it is given no SUPERVISOR_TOKEN."""

import json
import secrets
from pathlib import Path

from supervisor.project.places import write_whole
from supervisor.runtime.errors import StorageError

FILE_NAME = "owner-token.json"

_VERSION = 1


def read_owner_token(state_dir: Path) -> str | None:
    """None if none has been made. Raises `StorageError`."""
    file = state_dir / FILE_NAME
    try:
        stored = json.loads(file.read_bytes())
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StorageError(f"Cannot read {file}: {error.strerror}.") from None
    except ValueError:
        stored = None
    match stored:
        case {"version": int(version)} if version > _VERSION:
            raise StorageError(f"{file} is from a newer release. Upgrade fly-supervisor.")
        case {"token": str(token)} if len(token) >= 16:
            return token
    raise StorageError(
        f"{file} is damaged. Delete it, and the next start makes a new token. That ends the named "
        "tokens and the links that were made under this one."
    )


def keep_owner_token(state_dir: Path) -> str:
    """Return the token, which is made the first time. Raises `StorageError`."""
    if token := read_owner_token(state_dir):
        return token
    token, file = secrets.token_hex(32), state_dir / FILE_NAME
    try:
        write_whole(file, json.dumps({"version": _VERSION, "token": token}))
    except OSError as error:
        raise StorageError(f"Cannot store the owner's token in {file}: {error.strerror}.") from None
    return token
