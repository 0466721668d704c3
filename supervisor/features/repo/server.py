"""With [repo] url, the agent's folder is a clone that we make, and keep told of the remote."""

import asyncio

from supervisor.agent.conversations import MAIN
from supervisor.features.repo.mirror import REMOTES, remote_settings
from supervisor.features.repo.remote import Remote
from supervisor.features.repo.repository import Repository
from supervisor.features.repo.store import Record, Stage
from supervisor.features.repo.worker.source import NO_ONE
from supervisor.features.repo.workers import working_in
from supervisor.runtime.errors import SupervisorError


async def clone(repository: Repository) -> None:
    """A repository that was there before we came is the user's own, and stays as it is."""
    settings, mirror, store = repository.settings, repository.mirror, repository.store
    if not settings.repo.url:
        return
    async with repository.turn:
        ours = store.records.get(MAIN)
        if await asyncio.to_thread(repository.find_top) and (ours is None or ours.has_begun):
            return
        remote = await Remote.find(settings, mirror, None, None)
        heads = await remote.heads()
        hashing = "sha256" if any(len(each) == 64 for each in heads.commits.values()) else "sha1"
        await mirror.prepare(hashing)
        await remote.fetch_all()
        branch = (
            heads.default if heads.default in heads.commits else min(heads.commits, default="main")
        )
        named = {"user.name": settings.repo.name, "user.email": settings.repo.email}
        own = {key: named[key] or default for key, default in NO_ONE.items()}
        await store.save(record := Record(MAIN, Stage.WORKSPACE))
        async with working_in(repository.base, repository.folder) as worker:
            given = remote_settings("origin", str(mirror.path), REMOTES) | own
            given["push.default"] = "current"  # Or a bare `git push` fails before it is told why.
            await worker.call(
                "clone", settings=given, mirror=str(mirror.path), branch=branch, hashing=hashing
            )
        await store.save(record, has_begun=True)


async def fetch_remote(repository: Repository) -> list[str]:
    """Before a new conversation. Returns a note if it must start from what is here."""
    if not repository.settings.repo.url:
        return []
    async with repository.source() as source:
        await repository.catch_up(source)
        try:
            remote = await Remote.find(
                repository.settings, repository.mirror, await repository.top(), None
            )
            await remote.fetch_all()
        except SupervisorError as error:
            return [f"It starts from what was fetched last. {error}"]
        if MAIN in repository.store.records:  # The user's own clone has its own remotes.
            await source.call("follow_remote", mirror=str(repository.mirror.path))
    return []
