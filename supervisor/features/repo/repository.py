"""The project's repository, with all that making, keeping and publishing checkouts share."""

import asyncio
import contextlib
import os
from collections import defaultdict
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from supervisor.feature import Base
from supervisor.features.repo.mirror import REMOTES, Mirror
from supervisor.features.repo.store import Record, Stage, Store
from supervisor.features.repo.worker.checkout import WORK
from supervisor.features.repo.worker.source import INCLUDE_FILE
from supervisor.features.repo.workers import Worker, working_in
from supervisor.project.places import repository_top
from supervisor.runtime.checkouts import Checkout
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.textfile import name_some
from supervisor.runtime.types import Json
from supervisor.settings.launches import plan_launch


class Work(NamedTuple):
    """A checkout's work as one commit, which the mirror has."""

    commit: str
    head: str  # Where its branch stands. If nothing was left to commit, that is the same.
    more: list[str]  # What the checkout holds besides.


class Repository:
    """Making it blocks. Everything here raises `SupervisorError`."""

    def __init__(self, base: Base) -> None:
        self.base = base
        self.settings = settings = base.settings
        self.store = Store(settings.state_dir)
        self.mirror = Mirror(base)
        self.turn = asyncio.Lock()  # For the user's repository, and the mirror's copy of its refs.
        self.turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # Take this first.
        agent = plan_launch("agent", settings.agent, settings.agent_data_dir)
        self.user = agent.user
        self.folder = Path(os.path.realpath(agent.cwd or "."))
        self._source = self.find_top() or self.folder

    def find_top(self) -> Path | None:
        """It blocks. A workspace of our making is no part of a repository around it."""
        top = repository_top(self.folder)
        is_ours = self.settings.has_own_workspace or self.folder == self.settings.agent_data_dir
        return None if is_ours and top != self.folder else top

    async def top(self) -> Path:
        if (top := await asyncio.to_thread(self.find_top)) is None:
            raise SupervisorError(
                f"{self.folder} is in no git repository, so it has no branches. Run `git init` "
                "there and commit, or name a repository in [repo] url."
            )
        self._source = top
        return top

    def checkout_of(self, record: Record) -> Checkout:
        top = self.settings.checkouts_dir / record.conversation / record.name
        return Checkout(record.conversation, record.branch, top, self._source, record.prefix)

    def open_record(self, conversation: str) -> Record:
        record = self.store.records.get(conversation)
        if record is None or record.stage is not Stage.OPEN:
            raise SupervisorError(
                f"The conversation {conversation} works in your folder, and has no branch of its "
                "own. `supervisor run --new` opens one that has."
            )
        return record

    @contextlib.asynccontextmanager
    async def source(self) -> AsyncIterator[Worker]:
        """A worker in the user's repository, which nothing else of ours uses meanwhile."""
        async with self.turn, working_in(self.base, await self.top()) as worker:
            yield worker

    def inside(self, record: Record) -> contextlib.AbstractAsyncContextManager[Worker]:
        return working_in(self.base, self.checkout_of(record))

    async def catch_up(self, source: Worker) -> Json:
        """Give the mirror the user's newest commits, and return the survey of their repository."""
        survey = await source.call("survey")
        await self.mirror.follow(source, survey)
        return survey

    async def try_to_catch_up(self) -> None:
        """If that fails, the mirror tells what it did before."""
        with contextlib.suppress(SupervisorError):
            async with self.source() as source:
                await self.catch_up(source)

    async def bases_of(self, record: Record) -> list[str]:
        """Its own base, and then where the branch that it started from is now."""
        refs = await self.mirror.refs()
        names = (f"refs/heads/{record.target}", f"{REMOTES}{record.target}")
        return [record.base, *(refs[name] for name in names if name in refs)]

    async def take_work(
        self, record: Record, inside: Worker, message: str | None, *, is_last: bool = False
    ) -> Work:
        text = self.base.journal.log.redactor.text((message or "").strip() or record.title)
        made = await inside.call(
            "commit",
            message=text,
            author=record.author,
            branch=record.branch,
            base=record.base,
            is_last=is_last,
        )
        await self.mirror.prepare("sha256" if len(record.base) == 64 else "sha1")
        commit = await self.mirror.take(inside, WORK, record.conversation)
        return Work(commit, str(made["head"]), made["more"])

    async def refuse_copied_files(self, record: Record, commit: str, known: list[str]) -> None:
        """`known` are the commits that are there already, where `commit` is to go."""
        if held := await self.mirror.copied_files_in(commit, record.base, known, record.included):
            raise SupervisorError(
                f"A commit holds {name_some(held)}, or a copy, which {INCLUDE_FILE} only lent to "
                "the checkout. Ask its agent to take that out of every commit, and not just the "
                "last."
            )
