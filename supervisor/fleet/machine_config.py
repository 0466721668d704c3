"""What an agent's Machine is made of. It says what fly.toml says, in the API's words. Pure."""

import json
from dataclasses import dataclass, field

from supervisor.fleet.identity import sign
from supervisor.names import CONTROL_PREFIX, DEFAULT_MCP_PORT, DEFAULT_PORT, FLY_PORTS, METRICS_PATH
from supervisor.runtime.types import Json
from supervisor.settings.fleet import FleetSettings

MACHINE_NAME = "supervisor"
VOLUME_NAME = "supervisor_data"
REPOSITORY, REPOSITORY_TOKEN = "SUPERVISOR_REPO", "SUPERVISOR_REPO_TOKEN"

# These are the keys of a Machine's metadata.
FORMAT = "supervisor_format"  # It holds the version of these keys, and marks the Machine as ours.
TOKEN_CHECK = "supervisor_token_check"  # It tells whether our token is the Machine's.
REVISION = "supervisor_revision"  # It tells whether an update would change anything.
SECRET_NAMES = "supervisor_secrets"  # With it, an update removes the secrets no longer listed.
# This key is there from an update until the agent has been seen healthy. Its value, `started` or
# `stopped`, is the state to leave the Machine in.
UNCONFIRMED = "supervisor_unconfirmed"

_METRICS_PORT = 999


@dataclass(frozen=True)
class Release:
    """What one agent is to run. `secrets` includes its own SUPERVISOR_TOKEN."""

    image: str
    size: FleetSettings
    secrets: dict[str, str] = field(repr=False)

    @property
    def guest(self) -> Json:
        kind, count = self.size.cpus
        return {"cpu_kind": kind, "cpus": count, "memory_mb": self.size.memory_mb}

    @property
    def metadata(self) -> dict[str, str]:
        token = self.secrets["SUPERVISOR_TOKEN"]
        content = json.dumps([self._common_config(), self.secrets], sort_keys=True)
        return {
            FORMAT: "1",
            TOKEN_CHECK: token_check(token),
            REVISION: sign(token, content)[:16],
            SECRET_NAMES: ",".join(sorted(self.secrets)),
        }

    def new_config(self, volume: str, repository: str | None) -> Json:
        config = self._common_config()
        config["env"] |= {REPOSITORY: repository} if repository else {}
        mounts = [{"volume": volume, "path": "/data"}]
        return {**config, "mounts": mounts, "metadata": self.metadata}

    def updated_config(self, old: Json) -> Json:
        """An update replaces the whole config, so the volume and all else are carried over."""
        new = {**self._common_config(), "metadata": self.metadata}
        merged = {key: {**(old.get(key) or {}), **new[key]} for key in ("env", "metadata")}
        return {**old, **new, **merged}

    def _common_config(self) -> Json:
        return {
            "image": self.image,
            "guest": self.guest,
            "env": {
                "PORT": str(DEFAULT_PORT),
                "MCP_PORT": str(DEFAULT_MCP_PORT),
                "SUPERVISOR_IDLE_TIMEOUT": "3600",
                "SUPERVISOR_METRICS_PORT": str(_METRICS_PORT),
            },
            "metrics": {"port": _METRICS_PORT, "path": METRICS_PATH},
            "restart": {"policy": "on-failure"},
            "stop_config": {"signal": "SIGTERM", "timeout": "20s"},
            "services": [_service()],
        }


def token_check(token: str) -> str:
    return sign(token, "check")[:16]


def _service() -> Json:
    secure = {"handlers": ["tls", "http"], "http_options": {"idle_timeout": 600}}
    check = {"type": "http", "path": f"{CONTROL_PREFIX}/healthz"}
    return {
        "protocol": "tcp",
        "internal_port": DEFAULT_PORT,
        "autostop": "off",
        "autostart": True,
        "concurrency": {"type": "connections", "soft_limit": 5000, "hard_limit": 10000},
        "ports": [
            {"port": 80, "handlers": ["http"], "force_https": True},
            {"port": 443, **secure},
            {"port": DEFAULT_MCP_PORT, **secure},
            {"start_port": FLY_PORTS[0], "end_port": FLY_PORTS[-1], **secure},
        ],
        "checks": [{**check, "interval": "15s", "timeout": "5s", "grace_period": "10s"}],
    }
