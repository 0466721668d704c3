"""Checkouts, for the agents whose conversations we run, and the clone that a server works in."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable

from supervisor.agent.conversations import MAIN
from supervisor.agent.launcher import Launcher
from supervisor.agent.lifecycle import Agent
from supervisor.agent.run import Rejected, Run
from supervisor.feature import Base, Feature
from supervisor.features.repo import server
from supervisor.features.repo.checkouts import GitCheckouts
from supervisor.features.repo.keeping import finish_keeping
from supervisor.features.repo.repository import Repository
from supervisor.features.repo.setup import set_up
from supervisor.features.repo.store import Record, Stage
from supervisor.journal.events import Kind, notice
from supervisor.runtime.errors import SettingsError, SupervisorError
from supervisor.runtime.tasks import uninterrupted
from supervisor.runtime.users import give_folder


class Repo(Feature):
    api = "supervisor.features.repo.api:declare"

    def __init__(self, base: Base) -> None:
        self._base = base
        self.repository: Repository | None = None
        self._own: GitCheckouts | None = None
        if base.settings.agent.kind not in ("acp", "command"):
            return
        self.repository = repository = Repository(base)
        self.checkouts = self._own = GitCheckouts(repository)
        self._unfinished = [
            each for each in repository.store.records.values() if each.stage is not Stage.GONE
        ]
        try:
            if base.settings.repo.url and repository.user:
                give_folder(repository.folder, repository.user)
            elif base.settings.repo.url:
                repository.folder.mkdir(parents=True, exist_ok=True)
            if base.settings.is_sandboxed:
                with contextlib.suppress(OSError):  # The first checkout tells of it.
                    repository.mirror.make_folder()
        except OSError as error:
            self.close()
            raise SettingsError(f"Cannot make {repository.folder}: {error.strerror}.") from None

    async def unmet_requirement(self) -> str | None:
        if self.repository:
            try:
                await server.clone(self.repository)
            except SupervisorError as error:
                return f"The repository cannot be cloned. {error}"
        return None

    async def prepare(self, run: Run, launcher: Launcher) -> None:
        if (repository := self.repository) is None:
            return
        conversation, records = str(run.origin.conversation), repository.store.records
        async with repository.turns[conversation if self._has_checkout(conversation) else MAIN]:
            try:
                if self._has_checkout(conversation):
                    await self._prepare_checkout(repository, records[conversation], run)
                record = records.get(conversation) or records.get(MAIN)
                if record and not record.is_set_up and repository.settings.repo.setup:
                    await set_up(run, launcher, repository.settings.repo, self._base.journal.log)
                    await self._note_set_up(repository, record)
            except SupervisorError as error:
                raise Rejected(str(error)) from None

    @contextlib.asynccontextmanager
    async def around(self, run: Run) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if self.repository and self._own and self._has_checkout(str(run.origin.conversation)):
                self._own.measure_later(self.repository.store.records[str(run.origin.conversation)])

    def warnings(self) -> Iterable[str]:
        return self._own.warnings() if self._own else ()

    async def run(self, agent: Agent) -> None:
        """Finish what a crash has cut off, and from then on measure the checkouts."""
        if not (self.repository and self._own) or self._base.settings.is_trial:
            return
        for record in self._unfinished:
            try:
                await uninterrupted(self._recover(self.repository, record, agent))
            except SupervisorError as error:
                self._base.warnings.set(
                    f"checkout {record.conversation}", f"{record.branch}: {error}"
                )
        await self._own.keep_measuring()

    def close(self) -> None:
        if self.repository:
            self.repository.store.close()

    def _has_checkout(self, conversation: str) -> bool:
        return self._own is not None and self._own.of(conversation) is not None

    async def _recover(self, repository: Repository, record: Record, agent: Agent) -> None:
        async with repository.turns[record.conversation]:
            await finish_keeping(repository, record)
        conversation = await agent.conversations.lookup(record.conversation)
        is_over = conversation is None or conversation.closed
        if is_over and record.stage in (Stage.MAKING, Stage.OPEN, Stage.REMOVING):
            await agent.close_conversation(record.conversation)

    async def _prepare_checkout(self, repository: Repository, record: Record, run: Run) -> None:
        if not await asyncio.to_thread((folder := repository.checkout_of(record).folder).is_dir):
            raise SupervisorError(f"Its folder, {folder}, is gone. Drop it, and open another.")
        if not record.has_begun:
            start = f"{record.target or 'the commit'} ({record.base[:12]})"
            text = f"It works on the branch {record.branch}, from {start}."
            run.record(Kind.NOTICE, notice("branch", " ".join([text, *record.notes])))
            await repository.store.save(record, has_begun=True)
        await finish_keeping(repository, record)
        await repository.try_to_catch_up()  # For its `git fetch`.

    async def _note_set_up(self, repository: Repository, record: Record) -> None:
        """What the set-up has made of a copied file is no work that a drop would lose."""
        if record.included:
            async with repository.inside(record) as inside:
                record.included |= await inside.call("blobs_of", paths=list(record.included))
        await repository.store.save(record, is_set_up=True)
