"""The [workspace] table and the [[services]] tables."""

from typing import Annotated

from pydantic import AfterValidator, Field

from supervisor.settings.values import (
    Command,
    Count,
    Globs,
    Listed,
    LocalPath,
    Name,
    Seconds,
    Table,
    Text,
    VariableName,
)

DEPENDENCIES = ("node_modules/", ".venv/", "__pycache__/")  # Nobody means to commit these.


def _names_a_program(command: tuple[str, ...]) -> tuple[str, ...]:
    if not command or not command[0]:
        raise ValueError("must name a program")
    return command


class WorkspaceSettings(Table):
    snapshots: bool = True
    ignore: Globs = DEPENDENCIES
    max_file_mb: Count = 10
    max_folder_mb: Count = 1000
    max_files: Count = 100_000
    max_snapshots_mb: Count = 3000
    keep: Count = 100
    snapshot_timeout: Seconds = 120


class ServiceSettings(Table):
    name: Name
    command: Annotated[Command, AfterValidator(_names_a_program)]
    cwd: LocalPath | None = None
    env: dict[VariableName, Text] = Field(default={})
    pass_env: Annotated[tuple[VariableName, ...], Listed] = ()
