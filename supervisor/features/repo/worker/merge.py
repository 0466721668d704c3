"""Merging a commit into the user's branch and folder, whole or not at all.

`git merge` would overwrite an ignored file, and leave half of its files if it were killed. So
`plan` checks each path and writes the new files aside. `apply` only renames, and can be run again.
"""

import contextlib
import os
import shutil
from pathlib import Path

from supervisor.features.repo.worker.git import ABSENT, Edit, Git, GitFailed, with_nuls
from supervisor.features.repo.worker.source import fetch_commit
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.textfile import name_some
from supervisor.runtime.types import Json

_STAGE = ".supervisor-tmp-keep"  # Snapshots pass over a name that begins so.
_OUR_LOCK = "supervisor keep"
_UNCHANGED = "Nothing was kept"


def plan(git: Git, mirror: str, commit: str, message: str, author: list[str]) -> Json:
    """The `branch`, its `old` and `new` commits, and the `files` that differ."""
    if what := git.under_way():
        raise SupervisorError(
            f"{_UNCHANGED}: your folder is in the middle of {what}. Finish or abort that first."
        )
    branch, old = git.branch(), git.commit_of("HEAD")
    if not (branch and old):
        raise SupervisorError(
            f"{_UNCHANGED}: you are on no branch that has a commit. Go to one with `git switch`."
        )
    _refuse_if_locked(git)
    fetch_commit(git, mirror, commit)
    new = _merged(git.as_author(*author), old, commit, message, branch)
    edits = git.edits(old, new)
    if blocked := _in_the_way(git, old, edits):
        if git.ask("config", "--bool", "core.sparseCheckout") == "true" and (
            absent := [path for path in blocked if not os.path.lexists(git.top / path)]
        ):
            raise SupervisorError(
                f"{_UNCHANGED}: it would change {name_some(absent)}, which your sparse checkout "
                "leaves out. Take that in first, with `git sparse-checkout add`."
            )
        raise SupervisorError(
            f"{_UNCHANGED}: it would change {name_some(blocked)}, where you have uncommitted, "
            "untracked or ignored files. Commit, stash or move those first."
        )
    try:
        _stage(git, new, edits)
    except BaseException:
        _clear_stage(git)
        raise
    files = [{"path": edit.path, "status": edit.status} for edit in edits]
    return {"branch": branch, "old": old, "new": new, "files": files}


def apply(git: Git, branch: str, old: str, new: str) -> Json:
    """`left` names files that the user has changed since `plan`. Those keep their version."""
    lock, stage, left = git.path_of("index.lock"), git.top / _STAGE / "files", []
    if _is_ours(lock):  # We were killed, perhaps with more locks.
        for name in ("HEAD", f"refs/heads/{branch}", "index.supervisor"):
            git.path_of(f"{name}.lock").unlink(missing_ok=True)
        lock.unlink()
    if (git.branch(), git.commit_of("HEAD")) == (branch, old) and stage.is_dir():
        _refuse_if_locked(git)
        lock.symlink_to(_OUR_LOCK)  # Unlike a file, a link has its content from the start.
        try:
            edits = git.edits(old, new)
            index = _next_index(git, edits)
            left = _move_in(git, stage, edits)
            git.with_variables(GIT_INDEX_FILE=str(index)).attempt("update-index", "-q", "--refresh")
            index.replace(git.path_of("index"))
            git.run("update-ref", "-m", "supervisor: keep", "HEAD", new, old)
        finally:
            lock.unlink()
    _clear_stage(git)
    return {"kept": git.contains(f"refs/heads/{branch}", new), "left": left}


def _merged(git: Git, old: str, commit: str, message: str, branch: str) -> str:
    if git.contains(old, commit):
        return old
    if git.contains(commit, old):
        return commit
    done = git.attempt(
        "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", old, commit
    )
    tree, *conflicts = os.fsdecode(done.stdout).split("\0")
    if done.returncode == 1 and tree:
        raise SupervisorError(
            f"{_UNCHANGED}: it conflicts with {branch} in "
            f"{name_some(list(filter(None, conflicts)))}. "
            f'Ask its agent: "Commit, run git fetch, merge origin/{branch} and resolve the '
            'conflicts."'
        )
    if b"usage:" in done.stderr or b"unknown rev --write-tree" in done.stderr:
        raise SupervisorError(
            f"{_UNCHANGED}: {branch} has moved on, and merging that takes git 2.38 or newer. "
            f"Upgrade git, or ask its agent to fetch and merge origin/{branch}."
        )
    if done.returncode:
        raise GitFailed(done.stderr)
    words = message.replace("\0", "").encode(errors="replace")
    return git.run("commit-tree", tree, "-p", old, "-p", commit, stdin=words + b"\n")


def _in_the_way(git: Git, old: str, edits: list[Edit]) -> list[str]:
    touched = {edit.path for edit in edits}
    around = {each for path in touched for each in _lineage(path)}
    staged = git.names("diff-index", "--cached", "-z", "--name-only", "--no-renames", old)
    blocked = {p for p in staged if p in around or not touched.isdisjoint(_lineage(p))}
    blocked |= _changed_on_disk(git, edits)
    going = {_identity(git.top / e.path) for e in edits if e.new_mode == ABSENT} - {None}
    for edit in (each for each in edits if each.old_mode == ABSENT):
        blocked.update(_obstacles(git.top, edit.path, going))
    return sorted(blocked)


def _changed_on_disk(git: Git, edits: list[Edit]) -> set[str]:
    """The user's own index is no guide, as it may have been told to overlook a file."""
    entries = [f"{e.old_mode} {e.old}\t{e.path}" for e in edits if e.old_mode != ABSENT]
    with git.with_draft_index() as (draft, _):
        draft.run("update-index", "-z", "--index-info", stdin=with_nuls(entries))
        draft.attempt("update-index", "-q", "--refresh")
        return set(draft.names("diff-files", "-z", "--name-only"))


def _obstacles(top: Path, path: str, going: set[object]) -> list[str]:
    """What lies where a new file is to be, and is not about to be deleted."""
    for above in reversed(_lineage(path)):
        place = top / above
        if place.is_symlink() or (place.exists() and not place.is_dir()):
            return [] if _identity(place) in going else [above]
    inner = [
        Path(folder, name)
        for folder, folders, files in os.walk(top / path)
        for name in (*files, *(each for each in folders if Path(folder, each).is_symlink()))
    ]
    return [str(file.relative_to(top)) for file in inner if _identity(file) not in going]


def _stage(git: Git, new: str, edits: list[Edit]) -> None:
    _clear_stage(git)
    (git.top / _STAGE / "files").mkdir(parents=True)
    (git.top / _STAGE / ".gitignore").write_text("*\n")
    folders = {(git.top / edit.path).parent for edit in edits}
    if shut := sorted(
        str(f) for f in folders if f.is_dir() and not os.access(f, os.W_OK | os.X_OK)
    ):
        raise SupervisorError(
            f"{_UNCHANGED}: {name_some(shut)} cannot be written. Change that first."
        )
    with git.with_draft_index() as (draft, _):
        draft.run("read-tree", new)
        paths = with_nuls(edit.path for edit in edits if edit.new_mode != ABSENT)
        draft.run("checkout-index", f"--prefix={_STAGE}/files/", "-z", "--stdin", stdin=paths)


def _move_in(git: Git, stage: Path, edits: list[Edit]) -> list[str]:
    """A file that is no longer in `stage` was moved before a crash."""
    changed, left = _changed_on_disk(git, edits), []
    for edit in (each for each in edits if each.new_mode == ABSENT and each.path not in changed):
        (git.top / edit.path).unlink()
        for folder in _lineage(edit.path)[1:]:
            with contextlib.suppress(OSError):
                (git.top / folder).rmdir()
    for edit in (each for each in edits if each.new_mode != ABSENT and _is_file(stage, each.path)):
        file = git.top / edit.path
        if edit.path in changed or (
            edit.old_mode == ABSENT and _obstacles(git.top, edit.path, set())
        ):
            left.append(edit.path)
            continue
        if file.is_dir() and not file.is_symlink():
            shutil.rmtree(file)  # It holds nothing but empty folders.
        file.parent.mkdir(parents=True, exist_ok=True)
        (stage / edit.path).replace(file)
    return left


def _next_index(git: Git, edits: list[Edit]) -> Path:
    """A copy of the user's, with the edits. What they have staged elsewhere stays staged."""
    index = git.path_of("index.supervisor")
    shutil.copy2(git.path_of("index"), index)
    gone_first = sorted(edits, key=lambda edit: edit.new_mode != ABSENT)
    entries = with_nuls(f"{edit.new_mode} {edit.new}\t{edit.path}" for edit in gone_first)
    draft = git.with_variables(GIT_INDEX_FILE=str(index))
    draft.run("update-index", "--replace", "-z", "--index-info", stdin=entries)
    return index


def _refuse_if_locked(git: Git) -> None:
    if os.path.lexists(lock := git.path_of("index.lock")):
        raise SupervisorError(
            f"{_UNCHANGED}: another git is working in your folder. If none is, delete {lock}."
        )


def _is_ours(lock: Path) -> bool:
    return lock.is_symlink() and str(lock.readlink()) == _OUR_LOCK


def _clear_stage(git: Git) -> None:
    shutil.rmtree(git.top / _STAGE / "files", ignore_errors=True)  # Git ignores it to the last.
    shutil.rmtree(git.top / _STAGE, ignore_errors=True)


def _is_file(folder: Path, path: str) -> bool:
    return (folder / path).is_symlink() or (folder / path).is_file()


def _identity(file: Path) -> object:
    """On a disk without case, a file has many names."""
    with contextlib.suppress(OSError):
        return file.lstat()[1:3]
    return None


def _lineage(path: str) -> list[str]:
    """`path`, and then each folder above it."""
    return [path, *map(str, Path(path).parents[:-1])]
