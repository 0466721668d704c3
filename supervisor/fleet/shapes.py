"""The fields that we read in the answers of the Machines API. All others are ignored."""

from datetime import datetime

from pydantic import AliasChoices, BaseModel, Field

from supervisor.runtime.types import Json


class Organization(BaseModel):
    slug: str = ""


class App(BaseModel):
    name: str
    network: str | None = None
    organization: Organization | None = None


class Apps(BaseModel):
    apps: list[App] | None = None


class Address(BaseModel):
    ip: str


class Addresses(BaseModel):
    ips: list[Address] | None = None


class SecretsVersion(BaseModel):
    version: int


class Reached(BaseModel):
    """The answer to a wait for a Machine's state."""

    state: str


class Volume(BaseModel):
    id: str
    name: str
    region: str
    state: str = ""
    size_gb: int | None = None
    created_at: datetime | None = None
    attached_machine_id: str | None = None
    blocks: int | None = None
    host_status: str = "ok"

    @property
    def is_empty(self) -> bool:
        """Fly counts no blocks until a Machine has mounted it, and none while its host is down."""
        return not self.blocks and self.host_status == "ok"


class Machine(BaseModel):
    id: str
    name: str = ""
    state: str
    region: str = ""
    version: str = Field(validation_alias=AliasChoices("version", "instance_id"))
    config: Json | None = None  # Fly leaves this out while it cannot reach the Machine's host.
    incomplete_config: Json | None = None

    @property
    def image(self) -> str | None:
        return (self.config or self.incomplete_config or {}).get("image")

    @property
    def metadata(self) -> dict[str, str]:
        return (self.config or self.incomplete_config or {}).get("metadata") or {}
