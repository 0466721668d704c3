"""An agent's names and its token, and how we know an app for one of ours. Pure.

The mark of ownership is the name of the app's network, because Fly sets it in the same request that
makes the app. So there is no moment at which an app is ours but not marked.
"""

import hashlib
import hmac
from dataclasses import dataclass

from supervisor.names import DEFAULT_MCP_PORT
from supervisor.runtime.errors import SettingsError
from supervisor.settings.fleet import slug

_MARK = "supervisor1"  # The digit is the version of the network's name and of the token.
_LONGEST_APP_NAME = 62


@dataclass(frozen=True)
class Agent:
    """An agent whose app has been found to be ours."""

    name: str
    app: str
    network: str

    @property
    def url(self) -> str:
        """The address of its control surface."""
        return f"https://{self.app}.fly.dev:{DEFAULT_MCP_PORT}"

    @property
    def path(self) -> str:
        """Its app's path in the Machines API."""
        return f"/apps/{self.app}"

    def token(self, owners_token: str) -> str:
        """The network's name is random, so a later app of the same name has another token."""
        return sign(owners_token, f"{_MARK} token {self.app} {self.network}")


def app_name(prefix: str, name: str) -> str:
    """Raises `SettingsError` for a name that Fly would refuse."""
    try:
        app = f"{prefix}-{slug(name)}"
    except ValueError as error:
        raise SettingsError(f"The agent's name {name!r} {error}.") from None
    if len(app) > _LONGEST_APP_NAME:
        raise SettingsError(f"The app's name {app} has over {_LONGEST_APP_NAME} characters.")
    return app


def network_name(prefix: str, name: str, random: str) -> str:
    """The name ends in a digest, so it marks no other app that someone puts on this network.

    The digest has no key, so that a fleet is still found after SUPERVISOR_TOKEN has changed.
    """
    digest = hashlib.sha256(f"{prefix} {name} {random}".encode()).hexdigest()
    return f"{_MARK}-{random}-{digest[:12]}"


def recognise(prefix: str, app: str, network: str | None) -> Agent | None:
    """The agent that this app is, or None if this fleet did not make the app."""
    name = app.removeprefix(f"{prefix}-")
    random = (network or "").removeprefix(f"{_MARK}-").partition("-")[0]
    if name == app or network != network_name(prefix, name, random):
        return None
    return Agent(name, app, network)


def sign(key: str, text: str) -> str:
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()
