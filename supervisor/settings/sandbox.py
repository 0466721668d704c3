"""The [sandbox] table: whether the agent must have one, and what else it sees there."""

from typing import Annotated

from supervisor.settings.values import Listed, LocalPath, Table


class SandboxSettings(Table):
    enabled: bool = True
    read: Annotated[tuple[LocalPath, ...], Listed] = ()
    write: Annotated[tuple[LocalPath, ...], Listed] = ()
