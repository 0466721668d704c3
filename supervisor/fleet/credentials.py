"""What the fleet takes from the environment. Each function raises `SettingsError`."""

import re

from supervisor.client.connection import origin_of
from supervisor.fleet.api import DEFAULT_URL, token_parts
from supervisor.runtime.environment import variable
from supervisor.runtime.errors import SettingsError


def api_origin() -> str:
    url = variable("FLY_FLAPS_BASE_URL") or DEFAULT_URL
    try:
        # With no scheme given, plain HTTP would show the token to the network.
        return origin_of(url if "://" in url else f"https://{url}")
    except ValueError:
        raise SettingsError(f"FLY_FLAPS_BASE_URL must look like {DEFAULT_URL}.") from None


def api_token() -> str:
    token = variable("FLY_API_TOKEN")
    if token is None:
        raise SettingsError("FLY_API_TOKEN is not set. Make one with `fly tokens create org`.")
    if not re.fullmatch("[ -~]+", token):
        raise SettingsError("FLY_API_TOKEN must be one line of ASCII.")
    return token


def owners_token() -> str:
    token = variable("SUPERVISOR_TOKEN")
    if token is None:
        raise SettingsError(
            "SUPERVISOR_TOKEN is not set, and each agent's token is derived from it. "
            "For a new fleet, make one with `openssl rand -hex 32`, and keep it."
        )
    return token


def secrets_to_hand_on(names: tuple[str, ...]) -> dict[str, str]:
    """The values of `[fleet] secrets`, of which none may be one of our tokens by another name."""
    ours = {"SUPERVISOR_TOKEN": [owners_token()], "FLY_API_TOKEN": token_parts(api_token())}
    secrets = {}
    for name in names:
        if (value := variable(name)) is None:
            raise SettingsError(f"[fleet] secrets names {name}, which is not set.")
        if re.search("[\ud800-\udfff]", value):
            raise SettingsError(f"[fleet] secrets names {name}, which is not valid UTF-8.")
        for token_name, parts in ours.items():
            if any(part in value for part in parts):
                raise SettingsError(f"{name} holds {token_name}, which never goes to a Machine.")
        secrets[name] = value
    return secrets
