"""Making a conversation's checkout, telling what it has changed, and freeing it."""

import asyncio
import contextlib
import re
import unicodedata
from pathlib import Path

from supervisor.agent.conversations import MAIN
from supervisor.features.repo.keeping import finish_keeping
from supervisor.features.repo.mirror import REMOTES
from supervisor.features.repo.repository import Repository
from supervisor.features.repo.review import would_run
from supervisor.features.repo.server import clone, fetch_remote
from supervisor.features.repo.store import Record, Stage
from supervisor.features.repo.worker.git import free_name
from supervisor.runtime.checkouts import CACHES, Checkout, Checkouts
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.folders import remove, size_of
from supervisor.runtime.patches import MAX_FILES
from supervisor.runtime.tasks import in_thread
from supervisor.runtime.textfile import name_some
from supervisor.runtime.types import Json, timestamp
from supervisor.settings.workspace import DEPENDENCIES

_MB = 1_000_000
_SLUG_CHARACTERS = 40
_ON_DISK = (Stage.OPEN, Stage.LEFT)
_SHARES = "It shares your folder, which is in no git repository, and so has no branch of its own."


def branch_for(title: str, otherwise: str) -> str:
    letters = unicodedata.normalize("NFKD", title.casefold()).encode("ascii", "ignore").decode()
    slug = "-".join(re.findall(r"[a-z0-9]+", letters.replace("'", "")))
    if len(slug) > _SLUG_CHARACTERS:
        slug = slug[: _SLUG_CHARACTERS + 1].rpartition("-")[0] or slug[:_SLUG_CHARACTERS]
    return f"agent/{slug or otherwise}"


class GitCheckouts(Checkouts):
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._settings = repository.settings
        self._store = repository.store
        self._caches_size = 0
        self._unmeasured: asyncio.Queue[Record] = asyncio.Queue()

    def of(self, conversation: str | None) -> Checkout | None:
        record = self._store.records.get(conversation or "")
        return (
            self._repository.checkout_of(record) if record and record.stage is Stage.OPEN else None
        )

    def all(self) -> list[Checkout]:
        return list(map(self._repository.checkout_of, self._store.at(Stage.OPEN)))

    async def are_possible(self) -> bool:
        return await asyncio.to_thread(self._repository.find_top) is not None

    def describe(self, conversation: str) -> Json:
        record = self._store.records.get(conversation)
        if record is None or record.stage is Stage.WORKSPACE:
            return {}
        is_there = record.stage in _ON_DISK
        known = {
            "target": record.target,
            "diskBytes": record.size if is_there else None,
            "keptAt": record.kept_at and timestamp(record.kept_at),
            "publishedAt": record.published_at and timestamp(record.published_at),
            "url": record.url,
        }
        return {
            "branch": record.saved_as or record.branch,
            "folder": str(self._repository.checkout_of(record).folder) if is_there else None,
            **{name: value for name, value in known.items() if value is not None},
        }

    def warnings(self) -> list[str]:
        return [self._why_full()] if self._is_full() else []

    async def make(
        self, conversation: str, title: str | None, wanted: bool | None, base: str | None
    ) -> list[str]:
        repository = self._repository
        if wanted is False and base is not None:
            raise SupervisorError("A base is for a checkout. Leave out `base` or `checkout`.")
        is_asked = wanted or base is not None
        if not (is_asked or (wanted is None and self._settings.agent.preset)):
            return []
        await clone(repository)
        if not (is_asked or await self.are_possible()):
            return [_SHARES]
        await self._refuse_if_full()
        top, notes = await repository.top(), await fetch_remote(repository)
        prefix = "/".join(repository.folder.relative_to(top).parts)
        async with repository.source() as source:
            follows = MAIN in self._store.records
            found = await source.call("begin", prefix=prefix, base=base, follows_remote=follows)
            if not found and is_asked:
                raise SupervisorError(
                    f"The repository ignores {prefix!r}, so no checkout would have it."
                )
            if not found:
                return [_SHARES]
            await repository.mirror.follow(source, found)
            record = self._draft(conversation, title, top, prefix, found)
            await self._store.save(record, notes=[*notes, *found["notes"]])
        await self._fill(record, found)
        return record.notes

    async def diff(self, conversation: str) -> Json:
        repository = self._repository
        record = repository.open_record(conversation)
        if record.kept_at:  # The user may have taken that back.
            await repository.try_to_catch_up()
        async with repository.inside(record) as inside:
            bases = await repository.bases_of(record)
            diff = await inside.call("diff", branch=record.branch, bases=bases)
        running = [file for file in diff["files"] if would_run(file["path"], record.hooks)]
        for file in running:
            file["runs"] = True
        notes = diff.pop("notes")
        if running:
            names = name_some([file["path"] for file in running])
            notes.append(
                f"Read these first, as they can run on your machine or in your CI: {names}."
            )
        listed = {"files": diff["files"][:MAX_FILES], "others": [], "branch": record.branch}
        return diff | listed | ({"notes": notes} if notes else {})

    async def release(self, conversation: str, *, force: bool = False) -> Json:
        async with self._repository.turns[conversation]:
            record = self._store.records.get(conversation)
            if record is None or record.stage is Stage.WORKSPACE:
                return {}
            home = self._repository.checkout_of(record).home
            if record.stage in _ON_DISK and (why := await self._save(record)) and not force:
                await self._store.save(record, stage=Stage.LEFT)
                cure = f"supervisor drop --force {conversation}"
                note = f"Its folder stays, as {why} Take what you need from it, and then: {cure}"
                folder = str(self._repository.checkout_of(record).top)
                return {"branch": record.saved_as, "folder": folder, "notes": [note]}
            was_made = record.stage is not Stage.MAKING
            if was_made:
                await self._store.save(record, stage=Stage.REMOVING)
            try:
                await in_thread(lambda: remove(home))
            except OSError as error:
                note = f"Its folder cannot be deleted: {error}"
                return {"branch": record.saved_as, "folder": str(home), "notes": [note]}
            await (
                self._store.save(record, stage=Stage.GONE)
                if was_made
                else self._store.delete(record)
            )
            await self._clear_large_caches()
            return {"branch": record.saved_as}

    def measure_later(self, record: Record) -> None:
        self._unmeasured.put_nowait(record)

    async def keep_measuring(self) -> None:
        for record in self._store.at(*_ON_DISK):
            self.measure_later(record)
        while True:
            await self._measure([await self._unmeasured.get()])

    def _draft(
        self, conversation: str, title: str | None, top: Path, prefix: str, found: Json
    ) -> Record:
        words = " ".join(self._repository.base.journal.log.redactor.text(title or "").split())
        taken = [re.sub(f"^(refs/heads/|{REMOTES})", "", ref) for ref in found["refs"]]
        taken += (each.branch for each in self._store.at(Stage.MAKING, *_ON_DISK))
        repo = self._settings.repo
        return Record(
            conversation,
            Stage.MAKING,
            branch=free_name(branch_for(words, conversation), taken),
            title=words or f"Changes of the conversation {conversation}",
            name=top.name,
            prefix=prefix,
            base=found["commit"],
            target=found["target"],
            author=[repo.name or found["author"][0], repo.email or found["author"][1]],
            hooks=found["hooks"],
        )

    async def _fill(self, record: Record, found: Json) -> None:
        repository = self._repository
        try:
            await repository.mirror.lend(repository.checkout_of(record), record.author)
        except OSError as error:
            raise SupervisorError(
                f"Cannot make a checkout in {self._settings.checkouts_dir}: {error.strerror}."
            ) from None
        async with repository.inside(record) as inside:
            filled = await inside.call(
                "fill",
                branch=record.branch,
                commit=record.base,
                target=record.target,
                dependencies=DEPENDENCIES,
                exclude=found["exclude"],
                included=found["included"],
            )
        if broken := name_some(filled["broken"]):
            record.notes.append(
                f"It cannot read {broken}: a link is copied without the file that it points to."
            )
        await self._store.save(record, stage=Stage.OPEN, included=filled["blobs"])
        self.measure_later(record)

    async def _save(self, record: Record) -> str | None:
        """Put its work on a branch of the user's. Return why the folder must stay, if it must."""
        repository = self._repository
        if not await asyncio.to_thread(repository.checkout_of(record).top.exists):
            return None
        try:
            await finish_keeping(repository, record)
            async with repository.inside(record) as inside:
                work = await repository.take_work(record, inside, None, is_last=True)
                refs = await repository.mirror.refs()
                saved = [
                    record.base,
                    *(tip for ref, tip in refs.items() if ref.startswith("refs/tags/")),
                ]
                rest = await inside.call("unsaved", saved=saved, included=record.included)
                if work.commit != record.base:
                    async with repository.source() as source:
                        mirror, name = str(repository.mirror.path), record.saved_as or record.branch
                        made = await source.call(
                            "save_branch", mirror=mirror, commit=work.commit, name=name
                        )
                    record.saved_as = made["branch"]
                if more := [*work.more, *rest["more"]]:
                    return f"it also holds {', '.join(more[:10])}."
        except SupervisorError as error:
            return f"its work cannot be saved as a branch. {error}"
        return None

    async def _measure(self, records: list[Record]) -> None:
        for record in records:
            if record.stage in _ON_DISK:
                record.size = await asyncio.to_thread(
                    size_of, self._repository.checkout_of(record).home
                )
        if self._unmeasured.empty():
            self._caches_size = await asyncio.to_thread(
                size_of, self._settings.checkouts_dir / CACHES
            )

    def _is_full(self) -> bool:
        return self._size() >= self._settings.repo.max_mb * _MB

    def _size(self) -> int:
        return self._caches_size + sum(each.size for each in self._store.at(*_ON_DISK))

    async def _refuse_if_full(self) -> None:
        if self._is_full():
            await self._measure(self._store.at(*_ON_DISK))  # The user may have made room by hand.
            await self._clear_large_caches()
        if self._is_full():
            raise SupervisorError(self._why_full())

    async def _clear_large_caches(self) -> None:
        """Only while no sandbox can be using them."""
        is_large = self._caches_size > self._settings.repo.max_mb * _MB // 4
        if is_large and not self._store.at(Stage.MAKING, Stage.OPEN):
            async with self._repository.turn:
                with contextlib.suppress(OSError):
                    await in_thread(lambda: remove(self._settings.checkouts_dir / CACHES))
                    self._caches_size = 0

    def _why_full(self) -> str:
        largest = sorted(self._store.at(*_ON_DISK), key=lambda each: -each.size)[:3]
        named = ", ".join(f"{each.conversation} ({each.size // _MB:,} MB)" for each in largest)
        return (
            f"The checkouts take {self._size() // _MB:,} MB, which is the limit ([repo] max_mb), "
            "so no more are made. Drop one, which keeps its work as a branch. The largest: "
            f"{named}."
        )
