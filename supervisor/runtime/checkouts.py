"""What the core knows of checkouts. The feature `repo` makes them."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from supervisor.runtime.errors import SupervisorError

if TYPE_CHECKING:
    from supervisor.runtime.launch import Launch
    from supervisor.runtime.types import Json

# These lie beside the checkouts' own folders, whose names have no dot.
MIRROR = "repository.git"
CACHES = "packages.cache"


class Checkout(NamedTuple):
    """A conversation's own clone of the repository, on a branch of its own."""

    conversation: str
    branch: str
    top: Path  # It has the name of the user's folder, since tools name things after that.
    source: Path  # The top of the user's work tree.
    prefix: str  # The way from there to the project.

    @property
    def home(self) -> Path:
        """It holds the work tree and its snapshots, and goes with them."""
        return self.top.parent

    @property
    def folder(self) -> Path:
        return self.top / self.prefix

    @property
    def snapshots(self) -> Path:
        return self.home / ".snapshots"

    def adapt(self, launch: Launch) -> Launch:
        return dataclasses.replace(launch, cwd=self.folder, env=self.without_source(launch.env))

    def without_source(self, env: Mapping[str, str]) -> dict[str, str]:
        """A venv in the user's folder would run that folder's code, and not the checkout's."""
        kept = {}
        for name, value in env.items():
            entries = value.split(os.pathsep)
            others = [each for each in entries if name == "HOME" or not self._is_source(each)]
            if others or name == "PATH":
                kept[name] = os.pathsep.join(others)
        return kept

    def _is_source(self, path: str) -> bool:
        return path.startswith("/") and Path(os.path.realpath(path)).is_relative_to(self.source)


class Checkouts:
    """Each conversation's checkout. This one makes none, so all share the user's folder."""

    def of(self, conversation: str | None) -> Checkout | None:
        """It has none once it is closed."""
        return None

    def all(self) -> list[Checkout]:
        return []

    async def are_possible(self) -> bool:
        """Whether the project is in a repository."""
        return False

    def describe(self, conversation: str) -> Json:
        """What `conversation_list` tells of it."""
        return {}

    async def make(
        self, conversation: str, title: str | None, wanted: bool | None, base: str | None
    ) -> list[str]:
        """With no wish, the settings decide. Returns notes. Raises `SupervisorError`."""
        if wanted or base:
            raise SupervisorError("Only an agent of kind acp or command can have a checkout.")
        return []

    async def diff(self, conversation: str) -> Json:
        """All that it has changed since its base. Raises `SupervisorError`."""
        raise NotImplementedError

    async def release(self, conversation: str, *, force: bool = False) -> Json:
        """Save a closed conversation's work as a branch, and free its folder."""
        return {}
