"""Keeping a conversation's work: merging it into the branch that the user is on.

The merge is stored before it touches a file, and finished after a crash.
"""

import asyncio
import contextlib
import time

from supervisor.features.repo.repository import Repository
from supervisor.features.repo.store import Record
from supervisor.features.repo.workers import Worker
from supervisor.journal.events import Kind, Origin, notice
from supervisor.names import SETTINGS_FILE
from supervisor.project import trust
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.textfile import name_some
from supervisor.runtime.types import Json


async def keep(repository: Repository, record: Record, message: str | None, by: str) -> Json:
    """It needs the conversation's turn, and `main`'s."""
    await finish_keeping(repository, record)
    async with repository.inside(record) as inside, repository.source() as source:
        work = await repository.take_work(record, inside, message)
        survey = await repository.catch_up(source)
        known = [record.base, *filter(None, [survey["refs"].get(f"refs/heads/{survey['branch']}")])]
        await repository.refuse_copied_files(record, work.commit, known)
        planned = await source.call(
            "plan",
            mirror=str(repository.mirror.path),
            commit=work.commit,
            message=f"Merge {record.branch}\n\n{record.title}",
            author=record.author,
        )
        files, top = planned.pop("files"), await repository.top()
        if planned["old"] == planned["new"]:
            note = f"There is nothing to keep: {planned['branch']} has all of its work."
            return {"commit": planned["old"], "files": [], "notes": [note]}
        for path in (top / file["path"] for file in files):
            if path.name == SETTINGS_FILE:
                await asyncio.to_thread(trust.watch, path)
        await repository.store.save(
            record, keeping=planned | {"head": work.head, "work": work.commit}
        )
        notes = await _finish(repository, record, inside, source)
        if not await repository.mirror.contains(planned["old"], record.base):
            notes.append(
                f"It also brought the commits of yours that it started from, up to "
                f"{record.base[:12]}, which {planned['branch']} did not have."
            )
    text = f"Kept in {planned['branch']}, as {planned['new'][:12]}, by {by}."
    repository.base.journal.log.add(
        Origin(record.conversation), Kind.NOTICE, notice("kept", text, by=by)
    )
    return {"commit": planned["new"], "files": files, **({"notes": notes} if notes else {})}


async def finish_keeping(repository: Repository, record: Record) -> None:
    """Finish a merge that a crash or a failure has cut off."""
    if record.keeping:
        async with repository.inside(record) as inside, repository.source() as source:
            notes = await _finish(repository, record, inside, source)
        text = " ".join(["Keeping its work was cut off, and has now been finished.", *notes])
        repository.base.journal.log.add(
            Origin(record.conversation), Kind.NOTICE, notice("kept", text)
        )


async def _finish(
    repository: Repository, record: Record, inside: Worker, source: Worker
) -> list[str]:
    merge = record.keeping or {}
    done = await source.call("apply", branch=merge["branch"], old=merge["old"], new=merge["new"])
    if not done["kept"]:
        await repository.store.save(record, keeping=None)
        raise SupervisorError(
            f"It was not kept, as {merge['branch']} moved meanwhile. Its checkout has all of its "
            "work. Look at `git status`, and keep it again."
        )
    with contextlib.suppress(SupervisorError):  # The work is kept all the same.
        await inside.call("advance", old=merge["head"], new=merge["work"])
        await repository.catch_up(source)
    await repository.store.save(record, keeping=None, kept_at=time.time(), target=merge["branch"])
    left = name_some(done["left"])
    return [f"You changed {left} meanwhile, and your version stays, uncommitted."] if left else []
