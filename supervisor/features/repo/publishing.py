"""Publishing a conversation's work: pushing its branch, and opening or updating a pull request."""

import contextlib
import re
import time
from collections import Counter
from dataclasses import dataclass

from supervisor.features.repo.forges import Forge, ForgeError, Pull, forge_of
from supervisor.features.repo.keeping import finish_keeping
from supervisor.features.repo.mirror import Mirror
from supervisor.features.repo.remote import Refused, Remote
from supervisor.features.repo.repository import Repository, Work
from supervisor.features.repo.review import would_run
from supervisor.features.repo.store import Record
from supervisor.features.repo.worker.git import as_lines, free_name
from supervisor.journal.actions import Action
from supervisor.journal.events import Kind, Origin, notice
from supervisor.journal.service import Journal
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.textfile import name_some
from supervisor.runtime.types import Json

_MARK = "<!-- supervisor: the next line is written anew at each publish -->"
_OUR_LINES = re.compile(rf"\s*{re.escape(_MARK)}(\s*Made by an agent\..*)?")
_MAX_SHOWN = 100
_MAX_TASKS = 1000
_TOKENS = ("input", "output", "cache_read", "cache_write")


@dataclass(frozen=True)
class Publication:
    """Exactly what is to leave. Nothing has, so far."""

    work: Work
    remote: Remote
    branch: str
    expected: str | None  # Where that branch must still be on the remote.
    target: str | None
    commits: list[str]
    paths: list[str]
    title: str | None
    body: str | None
    forge: Forge | None
    pull: Pull | None
    notes: list[str]

    def describe(self, record: Record) -> str:
        more = len(self.commits) - _MAX_SHOWN
        lines = [f"Push to {self.branch} at {self.remote.shown}"]
        if self.pull:
            lines.append(f"and update {self.pull.url}")
        elif self.forge and self.forge.token and self.target:
            lines.append(f"and open a draft pull request into {self.target}")
        lines += ["", "Commits:", *self.commits[:_MAX_SHOWN], *([f"and {more} more"] * (more > 0))]
        lines += ["", f"Files: {name_some(self.paths, _MAX_SHOWN)}"]
        if running := [path for path in self.paths if would_run(path, record.hooks)]:
            lines.append(f"These can run in your CI, or on your machine: {name_some(running)}")
        lines += ["", f"Title: {self.title or (self.pull.title if self.pull else record.title)}"]
        return "\n".join([*lines, *filter(None, [self.body, *self.notes])])


async def prepare(
    repository: Repository, record: Record, title: str | None, body: str | None
) -> Publication:
    """It needs the conversation's turn. Whatever can be found wrong beforehand is found here."""
    mirror, hide = repository.mirror, repository.base.journal.log.redactor.text
    await finish_keeping(repository, record)
    title, body = hide(" ".join((title or "").split())) or None, body and hide(body)
    remote = await Remote.find(repository.settings, mirror, await repository.top(), record.target)
    async with repository.inside(record) as inside:
        work = await repository.take_work(record, inside, title)
    heads = await remote.heads()
    branch = record.remote_branch or free_name(record.branch, heads.commits)
    target = next((each for each in (record.target, heads.default) if each in heads.commits), None)
    async with repository.turn:
        await remote.fetch([each for each in (target, branch) if each in heads.commits])
    expected = heads.commits.get(branch)
    added = expected and await _added_by_others(mirror, record, expected)
    if added and not await mirror.contains(work.commit, added):
        raise SupervisorError(
            f"Nothing was pushed: somebody else has added to {branch} on the remote, and that "
            f'would be lost. Ask its agent: "Commit, and run git merge {added[:12]}."'
        )
    theirs = [heads.commits[target]] if target else []
    leaving = as_lines([work.commit, *(f"^{each}" for each in theirs)])
    commits = (await mirror.git("log", "--stdin", "--format=%h %s", stdin=leaving)).splitlines()
    if not commits or work.commit == record.base:
        raise SupervisorError(
            f"There is nothing to publish: it has no change that {target or 'its base'} lacks."
        )
    # While the remote's branch still offers changes, taking them back is worth a push.
    tips = filter(None, (work.commit, expected))
    if theirs and all([await mirror.has_changes_of(theirs[0], tip) for tip in tips]):
        raise SupervisorError(
            f"There is nothing to publish: merging it would change no file of {target}. If it was "
            "squashed into that, do further work in a new conversation."
        )
    await repository.refuse_copied_files(record, work.commit, theirs)
    listed = await mirror.git(
        "log", "--stdin", "--format=", "--name-only", "--no-renames", "--cc", "-z", stdin=leaving
    )
    paths = sorted(set(filter(None, listed.split("\0"))))
    notes = []
    if theirs and not await mirror.contains(theirs[0], record.base):
        notes.append(f"It also carries commits of yours that {target} on the remote does not have.")
    forge = forge_of(await remote.address(), repository.settings.repo)
    pull = await _sign_in(forge, remote, branch) if forge and target else None
    return Publication(
        work, remote, branch, expected, target, commits, paths, title, body, forge, pull, notes
    )


async def carry_out(repository: Repository, record: Record, wanted: Publication, by: str) -> Json:
    """It needs the conversation's turn."""
    store, commit, branch = repository.store, wanted.work.commit, wanted.branch
    before = {"remote_branch": record.remote_branch, "pushed": record.pushed}
    # After a crash, the remote may have either.
    await store.save(
        record, remote_branch=branch, pushed=[*filter(None, [wanted.expected]), commit]
    )
    try:
        offered = await wanted.remote.push(commit, branch, wanted.expected)
    except Refused:
        await store.save(record, **before)  # The name may be somebody else's by now.
        raise
    await store.save(record, pushed=[commit])
    with contextlib.suppress(SupervisorError):  # The next publish would commit the same again.
        async with repository.inside(record) as inside:
            await inside.call("advance", old=wanted.work.head, new=commit)
    forge, target, notes = wanted.forge, wanted.target, wanted.notes
    if forge and forge.token and target:
        try:
            url: str | None = (await _pull_request(repository, record, wanted, forge, target)).url
        except ForgeError as error:
            raise SupervisorError(
                f"{branch} is pushed, and its pull request is not. {error} Then publish again, or "
                f"open it at {forge.by_hand(branch, target)}"
            ) from None
        notes = [*notes, *forge.notes]
    else:
        url = offered or (forge.by_hand(branch, target) if forge and target else record.url)
        variable = repository.settings.repo.token_env
        lacking = f"set a token in {variable}" if forge else "set [repo] forge and a token"
        why = f"To have that done for you, {lacking}."
        if not target:
            why = f"The remote has no branch {record.target or 'to merge into'} yet."
        notes = [*notes, f"No pull request was opened. {why}"]
    await store.save(record, published_at=time.time(), url=url)
    text = f"Published as {branch}, by {by}. {url or ''}".strip()
    repository.base.journal.log.add(
        Origin(record.conversation), Kind.NOTICE, notice("published", text, by=by)
    )
    return {"branch": branch, "url": url, "commit": commit, **({"notes": notes} if notes else {})}


async def _added_by_others(mirror: Mirror, record: Record, tip: str) -> str | None:
    """The newest commit on its remote branch that we did not put there.

    It is noted, since it lies below commits of ours once it has been merged and published.
    """
    ref = f"refs/others/{record.conversation}"
    if tip not in record.pushed:
        await mirror.git("update-ref", ref, tip)
    noted = (await mirror.refs()).get(ref)
    return noted if noted and await mirror.contains(tip, noted) else None


async def _sign_in(forge: Forge, remote: Remote, branch: str) -> Pull | None:
    """Give the forge a token that works, if there is one, and find the open pull request."""
    forge.token = remote.token or await remote.stored_password(forge.origin, forge.path) or ""
    try:
        return await forge.find(branch) if forge.token else None
    except ForgeError as error:
        if remote.token or not error.is_refusal:
            raise SupervisorError(f"Nothing was pushed. {error}") from None
    forge.token = ""  # What the user pushes with need not be good for the API.
    return None


async def _pull_request(
    repository: Repository, record: Record, wanted: Publication, forge: Forge, target: str
) -> Pull:
    summary = await _summary(repository.base.journal, record, len(wanted.paths))
    pull = await forge.find(wanted.branch)  # A question may have waited for an hour.
    own = wanted.body if wanted.body is not None else pull.body if pull else ""
    body = f"{_OUR_LINES.sub('', own).rstrip()}\n\n{_MARK}\n\n{summary}".lstrip()
    if pull:
        return await forge.update(pull, wanted.title, body)
    return await forge.open(wanted.branch, target, wanted.title or record.title, body)


async def _summary(journal: Journal, record: Record, files: int) -> str:
    """The receipts, as numbers. Prompts, commands and hosts may be private, and are left out."""
    counts, hosts = Counter({"files changed": files}), set()
    for row in await journal.history.newest(_MAX_TASKS, None, None, record.conversation):
        actions = await journal.actions.of_interaction(int(row["interactionId"]))
        calls = actions.of_kind(Action.TOOL_CALL, Action.GATEWAY_CALL, Action.GATEWAY_WRITE)
        counts.update({"tasks": 1, "tool calls": len(calls)})
        counts["tokens"] += sum(
            used.get(k, 0) for used in actions.counted(Action.USAGE) for k in used if k in _TOKENS
        )
        hosts |= {each["host"] for each in actions.hosts() if each["allowed"]}
    counts["hosts reached"] = len(hosts)
    order = ("tasks", "files changed", "tool calls", "hosts reached", "tokens")
    told = ", ".join(f"{name}: {counts[name]:,}" for name in order if counts[name])
    return f"Made by an agent. Its receipt: {told}."
