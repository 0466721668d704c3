"""Every setting, with its type and its default."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from supervisor.names import DEFAULT_MCP_PORT, DEFAULT_PORT, INPUT_ARGUMENT
from supervisor.project.places import IN_PROJECT, default_state_dir, repository_top
from supervisor.runtime.jsontext import MAX_DEPTH
from supervisor.settings.fleet import FleetSettings
from supervisor.settings.network import NetworkSettings
from supervisor.settings.providers import ProviderSettings
from supervisor.settings.repo import RepoSettings
from supervisor.settings.sandbox import SandboxSettings
from supervisor.settings.servers import HttpServerSettings
from supervisor.settings.values import (
    AsText,
    Command,
    Count,
    Distinct,
    Globs,
    Listed,
    LocalPath,
    Lower,
    Name,
    OffIfZero,
    Port,
    Seconds,
    ServerName,
    Table,
    Text,
    Token,
    VariableName,
)
from supervisor.settings.web import WebSettings
from supervisor.settings.webhooks import WebhookSettings
from supervisor.settings.workspace import ServiceSettings, WorkspaceSettings

KIB = 1024
MIB = 1024 * KIB

PresetName = Literal["claude", "codex", "gemini", "opencode", "demo"]
_PRESET_APPROVAL_WAIT = 300.0


class ChildSettings(Table):
    """How to run a program."""

    command: Command = ()
    cwd: LocalPath | None = None
    env: dict[VariableName, Text] = Field(default={})
    pass_env: Annotated[tuple[VariableName, ...], Listed] = ()
    user: Text | None = None
    start_timeout: Seconds = 120


class AgentSettings(ChildSettings):
    preset: Annotated[PresetName | None, Lower] = None
    kind: Annotated[Literal["demo", "mcp", "command", "acp"], Lower] = "demo"
    autoload: bool = True
    data_dir: LocalPath | None = None
    era: Annotated[Literal["auto", "2025"], AsText] = "auto"
    concurrency: Count = 1
    queue: Annotated[int, Field(ge=0)] = 100
    output_limit: Count = MIB
    timeout: Annotated[Seconds | None, OffIfZero] = None
    permissions: Annotated[Literal["ask", "deny", "allow"], Lower] = Field(
        default_factory=lambda data: "ask" if data.get("preset") else "deny"
    )
    question_ttl: Seconds = 3600
    auth_method: Text | None = None
    services: bool = False
    sleep_after: Annotated[Seconds | None, OffIfZero] = 600
    max_awake: Count | None = None  # By default, as many as the machine's memory holds.
    history_mb: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 200

    @property
    def force_ask_mode(self) -> bool:
        """Whether an ACP agent is put in the mode in which it asks before it acts."""
        return self.preset is not None or self.permissions != "allow"

    @model_validator(mode="before")
    @classmethod
    def _fill_in_what_is_implied(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("preset"):
            return {"kind": "acp", "services": True, **data}
        return {"kind": "mcp", **data} if isinstance(data, dict) and data.get("command") else data

    @model_validator(mode="after")
    def _command_fits_kind(self) -> Self:
        if self.preset and self.kind != "acp":
            raise ValueError(f'a preset is of kind "acp", not "{self.kind}"; take out one of them')
        if self.kind == "demo" and self.command:
            raise ValueError('the kind "demo" takes no command; set kind = "mcp" to run it')
        if self.kind != "demo" and not (self.command or self.preset):
            raise ValueError(f'the kind "{self.kind}" needs a command')
        if self.kind != "command" and INPUT_ARGUMENT in self.command:
            raise ValueError(f'only kind = "command" replaces {INPUT_ARGUMENT}; set that')
        if self.kind == "acp" and self.concurrency != 1:
            raise ValueError(
                "an ACP conversation takes one prompt at a time; open more conversations"
            )
        return self


class ServerSettings(ChildSettings, HttpServerSettings):
    name: ServerName
    data: Annotated[tuple[LocalPath, ...], Listed] = ()  # What it names, and does not run.
    read: Globs = ()
    write: Globs = ()
    approve: Globs = ()
    expose: Globs = ()
    calls_per_minute: Count | None = None
    call_timeout: Seconds = 600

    @model_validator(mode="after")
    def _one_way_there(self) -> Self:
        if sum(map(bool, (self.command, self.url, self.card))) != 1:
            raise ValueError("needs exactly one of command, url and card")
        if self.command and self.token_env:
            raise ValueError("token_env is for a url or a card; give a command its key by pass_env")
        for_a_command = self.model_fields_set & {"cwd", "env", "pass_env", "data"}
        if for_a_command and not self.command:
            first = min(for_a_command)
            raise ValueError(f"{first} is for a command; give a url its key by token_env")
        return self


class GatewaySettings(Table):
    user: Text | None = None  # Each stdio server that names no user runs as this one.
    wait: Seconds = 10
    approval_ttl: Seconds = 900
    approval_wait: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    pending_approvals: Count = 100
    trace_events: Count = 50_000
    learn: bool = True


class EmbeddingSettings(Table):
    provider: Name
    model: Text


class DiscoverySettings(Table):
    embeddings: EmbeddingSettings | None = None
    model: Text | None = None
    card: LocalPath | None = None
    ttl: Seconds = 60


class Limits(Table):
    request_head: Count = 64 * KIB
    mcp_request: Count = 32 * MIB
    mcp_result: Count = 64 * MIB
    prompt: Count = 4 * MIB
    attachments: Count = 1024 * MIB
    acp_message: Count = 8 * MIB
    relay_request: Count = 64 * MIB
    websocket_message: Count = 128 * MIB
    document: Count = 8 * MIB
    json_depth: Annotated[Count, Field(le=MAX_DEPTH)] = MAX_DEPTH
    client_timeout: Seconds = 75
    connect_timeout: Seconds = 5
    agent_wait: Seconds = 30
    cancel_timeout: Seconds = 40  # Claude's adapter may take 30.


DEFAULT_LIMITS = Limits()


class Settings(Table):
    """The supervisor's settings. `Settings()` is the defaults, for the working folder's project."""

    port: Port = DEFAULT_PORT
    mcp_port: Port = DEFAULT_MCP_PORT
    log: Annotated[Literal["debug", "info", "warning"], Lower] = "info"
    log_format: Annotated[Literal["text", "json"], Lower] = "text"
    metrics: bool = True
    metrics_port: Port | None = None
    state_dir: LocalPath = Field(default_factory=default_state_dir)
    idle_timeout: Annotated[Seconds | None, OffIfZero] = None
    drain_timeout: Seconds = 10
    heartbeat: Seconds = 10
    repo: RepoSettings = RepoSettings()
    agent: AgentSettings = AgentSettings()
    web: WebSettings = WebSettings()
    discovery: DiscoverySettings = DiscoverySettings()
    providers: Annotated[tuple[ProviderSettings, ...], Distinct] = Field((), validate_default=True)
    gateway: GatewaySettings = GatewaySettings()
    servers: Annotated[tuple[ServerSettings, ...], Distinct] = ()
    webhooks: tuple[WebhookSettings, ...] = ()
    workspace: WorkspaceSettings | None = Field(None, validate_default=True)
    services: Annotated[tuple[ServiceSettings, ...], Distinct] = ()
    network: NetworkSettings | None = None
    sandbox: SandboxSettings | None = None
    fleet: FleetSettings | None = None
    limits: Limits = DEFAULT_LIMITS

    # These are never in the file.
    token: Token | None = Field(None, exclude=True)
    token_is_made: bool = Field(False, exclude=True)  # It is ours, and not SUPERVISOR_TOKEN.
    fly_app: Name | None = Field(None, exclude=True)
    machine: Name | None = Field(None, exclude=True)
    is_trial: bool = Field(False, exclude=True)  # `doctor` leaves no kernel rule behind.
    file: Path | None = Field(None, exclude=True)  # The rest was looked for here.
    network_is_implied: bool = Field(False, exclude=True)  # The sandbox has turned the guard on.
    why_no_sandbox: str | None = Field(None, exclude=True)  # A preset's cannot be had.

    @property
    def is_sandboxed(self) -> bool:
        """Under a preset, this is known only once start-up has completed the settings."""
        return self.sandbox is not None and self.sandbox.enabled

    @property
    def checkouts_act_unasked(self) -> bool:
        """Whether a conversation with a checkout of its own may edit and run commands unasked."""
        is_default = self.agent.preset and "permissions" not in self.agent.model_fields_set
        return bool(is_default and self.is_sandboxed)

    @property
    def public_origin(self) -> str | None:
        """Where the world reaches the default route, if the settings tell."""
        return self.web.public_url or (self.fly_app and f"https://{self.fly_app}.fly.dev")

    @property
    def approval_wait(self) -> float:
        """How long a gateway call waits for its approval. A preset turns that on."""
        if self.gateway.approval_wait is None:
            return _PRESET_APPROVAL_WAIT if self.agent.preset else 0
        return self.gateway.approval_wait

    @property
    def runs_commands(self) -> bool:
        """Whether a caller can have a command run, which is never allowed without a token."""
        agent = self.agent
        has_services = self.services or agent.services
        return bool(agent.kind in ("acp", "command") or self.workspace or has_services)

    @property
    def has_default_state_dir(self) -> bool:
        return self.state_dir == default_state_dir()

    @property
    def agent_data_dir(self) -> Path:
        return self.agent.data_dir or _beside_state(self.state_dir, self.agent, "agent")

    @property
    def checkouts_dir(self) -> Path:
        return Path(os.path.realpath(_beside_state(self.state_dir, self.agent, "checkouts")))

    @property
    def attachments_dir(self) -> Path:
        return Path(os.path.realpath(_beside_state(self.state_dir, self.agent, "attachments")))

    @property
    def has_own_workspace(self) -> bool:
        """Whether the agent's folder is one that we make, and no project of the user's."""
        return self.agent.cwd == _beside_state(self.state_dir, self.agent, "workspace")

    @field_validator("agent")
    @classmethod
    def _keep_work_apart_from_home(
        cls, agent: AgentSettings, info: ValidationInfo
    ) -> AgentSettings:
        if agent.cwd or not info.data.keys() >= {"state_dir", "repo"}:
            return agent
        is_to_clone = info.data["repo"].url and (agent.user or not repository_top(Path.cwd()))
        if not (is_to_clone or (agent.preset and agent.user)):
            return agent
        cwd = _beside_state(info.data["state_dir"], agent, "workspace")
        return agent.model_copy(update={"cwd": cwd})

    @field_validator("workspace")
    @classmethod
    def _on_under_a_preset(
        cls, table: WorkspaceSettings | None, info: ValidationInfo
    ) -> WorkspaceSettings | None:
        has_preset = "agent" in info.data and info.data["agent"].preset
        return table or (WorkspaceSettings() if has_preset else None)

    @field_validator("servers")
    @classmethod
    def _give_servers_their_user(
        cls, servers: tuple[ServerSettings, ...], info: ValidationInfo
    ) -> tuple[ServerSettings, ...]:
        user = info.data["gateway"].user if "gateway" in info.data else None
        return tuple(
            server.model_copy(update={"user": server.user or user}) if server.command else server
            for server in servers
        )

    @field_validator("providers")
    @classmethod
    def _include_the_embedder(
        cls, providers: tuple[ProviderSettings, ...], info: ValidationInfo
    ) -> tuple[ProviderSettings, ...]:
        wanted = info.data["discovery"].embeddings if "discovery" in info.data else None
        if wanted and all(provider.name != wanted.provider for provider in providers):
            raise ValueError(f"none is named {wanted.provider!r}, as discovery.embeddings asks")
        return providers

    @model_validator(mode="after")
    def _sandbox_fits_kind(self) -> Self:
        if self.is_sandboxed and self.agent.kind not in ("acp", "command"):
            raise ValueError(
                f'[sandbox] is for the kinds "acp" and "command", and the agent is of kind '
                f'"{self.agent.kind}". Take the table out, or choose a preset.'
            )
        return self

    @model_validator(mode="after")
    def _repo_is_usable(self) -> Self:
        if self.repo.url and self.agent.kind not in ("acp", "command"):
            raise ValueError(
                f'A repository is for the kinds "acp" and "command", and the agent is of kind '
                f'"{self.agent.kind}". Choose a preset, or take out [repo] url (SUPERVISOR_REPO).'
            )
        handed_on = [self.agent.pass_env, *(each.pass_env for each in self.services)]
        if any(self.repo.token_env in names for names in handed_on):
            raise ValueError(
                f"pass_env names {self.repo.token_env}, the repository's token, which the agent "
                "must never have. Take it out: the agent can publish with the tool repo_publish."
            )
        return self

    @model_validator(mode="after")
    def _fly_needs_a_token(self) -> Self:
        if self.fly_app and self.token is None:
            raise ValueError(
                "SUPERVISOR_TOKEN is not set, and on Fly.io every port faces the world. "
                "Run: fly secrets set SUPERVISOR_TOKEN=$(openssl rand -hex 32)"
            )
        return self


def _beside_state(state_dir: Path, agent: AgentSettings, ending: str) -> Path:
    # An agent with a user of its own cannot enter our user's state folder.
    if agent.user and state_dir == default_state_dir():
        return Path.cwd() / f"{IN_PROJECT}-{ending}"
    return state_dir.absolute().with_name(f"{state_dir.absolute().name}-{ending}")
