"""A conversation's checkout: filling it, and taking its work as a diff or as a commit."""

import base64
import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from supervisor.features.repo.worker.git import GITLINK, Git, GitFailed, as_lines, with_nuls
from supervisor.features.repo.worker.source import content_of
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.patches import DIFF, MAX_FILES, make_patch
from supervisor.runtime.textfile import name_some
from supervisor.runtime.types import Json

WORK = "refs/supervisor/work"  # The commit that the mirror is to fetch.
_GO_BACK = "Ask its agent to go back to that branch, or to delete it."


def fill(
    git: Git,
    branch: str,
    commit: str,
    target: str | None,
    dependencies: list[str],
    exclude: str,
    included: Json,
) -> Json:
    """Returns the `blobs` of the files that it has copied in, and the links that are `broken`."""
    git.run("-c", "checkout.workers=0", "checkout", "--quiet", "--force", "-B", branch, commit)
    if target:  # Agents compare their work with the branch that it came from.
        git.attempt("branch", "--no-track", "--", target, commit)
    copied = []
    for path, (mode, content) in included.items():
        file = git.top / path
        with contextlib.suppress(FileExistsError, NotADirectoryError):  # The commit has that path.
            if os.path.realpath(file.parent) == str(file.parent):
                _create(file, mode, base64.b64decode(content))
                copied.append(path)
    folders = git.names("ls-tree", "-r", "-d", "-z", "--name-only", commit)
    committed = [each for each in folders if f"{Path(each).name}/" in dependencies]
    rules = [*dependencies, *(f"!{each}" for each in _patterns(committed)), exclude]
    (git.top / ".git/info").mkdir(exist_ok=True)
    (git.top / ".git/info/exclude").write_bytes(as_lines([*rules, *_patterns(copied)]))
    broken = [path for path in copied if not os.path.exists(git.top / path)]  # noqa: PTH110
    return {"blobs": blobs_of(git, copied), "broken": broken}


def blobs_of(git: Git, paths: list[str]) -> Json:
    """For those that are there."""
    files = {path: git.top / path for path in paths}
    return {
        path: git.run("hash-object", "--stdin", stdin=content_of(file))
        for path, file in files.items()
        if file.is_symlink() or file.is_file()
    }


def diff(git: Git, branch: str, bases: list[str]) -> Json:
    """From the newest commit that it shares with any of `bases`, of which the first is its own."""
    base = git.ask("merge-base", "HEAD", *bases) or bases[0]
    tree, nested = _tree_of_folder(git)
    edits = git.edits(base, tree)

    @contextlib.contextmanager
    def stream(as_binary: bool) -> Iterator[IO[bytes]]:
        with git.with_draft_index() as (_, index):
            (rules := index.with_name("attributes")).write_text("* -diff" if as_binary else "")
            # In an empty folder, no attribute of the agent's can hide a file's lines.
            apart = Git(
                index.parent, {"GIT_DIR": str(git.top / ".git"), "GIT_INDEX_FILE": str(index)}
            )
            with apart.stream("-c", f"core.attributesFile={rules}", *DIFF, base, tree) as output:
                yield output

    patch, lacks = make_patch(stream)
    notes = list(lacks)
    if under_way := git.under_way():
        notes.append(f"Its checkout is in the middle of {under_way}, so this may not be all.")
    elif _has_left(git, branch, bases[0]):
        notes.append(f"Its checkout has left {branch}, whose commits are not shown. {_GO_BACK}")
    if nested:
        notes.append(f"Left out, as a repository of its own: {name_some(nested)}.")
    if len(edits) > MAX_FILES:
        notes.append(f"Of {len(edits)} files, the first {MAX_FILES} are listed.")
    return {
        "files": [{"path": edit.path, "status": edit.status} for edit in edits],
        "patch": patch.decode(),
        "base": base,
        "notes": notes,
        **({"truncated": True} if lacks else {}),
    }


def commit(
    git: Git, message: str, author: list[str], branch: str, base: str, is_last: bool
) -> Json:
    """Make a commit of what is left, at `WORK`. The branch and the index stay as they are.

    Unless it `is_last`, work that is half done is refused.
    """
    if (head := git.commit_of("HEAD")) is None:
        raise SupervisorError(
            "Its checkout is on no commit. Ask its agent to go back to its branch."
        )
    under_way = git.under_way()
    if not is_last and (
        unmerged := git.names("diff-files", "-z", "--name-only", "--diff-filter=U")
    ):
        raise SupervisorError(
            f"Its checkout has conflicts in {name_some(sorted(set(unmerged)))}. Ask its agent to "
            "resolve them and commit."
        )
    if under_way and not is_last:
        raise SupervisorError(
            f"Its checkout is in the middle of {under_way}. Ask its agent to finish or abort that."
        )
    if not is_last and _has_left(git, branch, base):
        raise SupervisorError(
            f"Its checkout has left {branch}, whose commits would be left out. {_GO_BACK}"
        )
    tree, nested = _tree_of_folder(git)
    nested += (edit.path for edit in git.edits(base, tree) if edit.new_mode == GITLINK)
    if nested and not is_last:
        raise SupervisorError(
            f"{name_some(nested)} in its checkout is a repository of its own, whose files no "
            "commit would hold. Ask its agent to delete the .git there, or to ignore the folder."
        )
    made = head
    if tree != git.run("rev-parse", f"{head}^{{tree}}"):
        words = message.replace("\0", "").encode(errors="replace")
        made = git.as_author(*author).run("commit-tree", tree, "-p", head, stdin=words + b"\n")
    git.path_of(f"{WORK}.lock").unlink(missing_ok=True)
    git.run("update-ref", "--no-deref", WORK, made)
    more = [f"the repository {path!r}" for path in nested] + ([under_way] if under_way else [])
    return {"head": head, "more": more}


def advance(git: Git, old: str, new: str) -> Json:
    """Put its branch on a commit from `commit`, unless it has moved on. No file is touched."""
    if old != new and git.commit_of("HEAD") == old:
        git.run("read-tree", "--reset", new)
        git.run("update-ref", "-m", "supervisor: commit", "HEAD", new, old)
        git.attempt("update-index", "-q", "--refresh")
    return {}


def unsaved(git: Git, saved: list[str], included: Json) -> Json:
    """What it holds besides `WORK` and the commits in `saved`."""
    listed = git.run("for-each-ref", "--format=%(refname) %(objectname) %(*objectname)")
    refs = {words[0]: words[-1] for words in map(str.split, listed.split("\n")) if words}
    own = {ref: tip for ref, tip in refs.items() if not ref.startswith("refs/remotes/")}
    known = [WORK, *saved, *(refs[ref] for ref in refs.keys() - own.keys())]
    wanted = as_lines([*own.values(), *(f"^{each}" for each in known)])
    lost = set(git.run("rev-list", "--ignore-missing", "--stdin", stdin=wanted).split())
    more = [_described(ref) for ref, tip in own.items() if tip in lost]
    if any((git.top / ".git/worktrees").glob("*")):
        more.append("another work tree")
    now = blobs_of(git, list(included))
    more += (f"a change to {path!r}" for path, blob in now.items() if blob != included[path])
    return {"more": more}


def _has_left(git: Git, branch: str, base: str) -> bool:
    """Whether its own branch has work that HEAD lacks."""
    own = git.commit_of(f"refs/heads/{branch}")
    return own is not None and own != base and not git.contains("HEAD", own)


def _patterns(paths: list[str]) -> list[str]:
    """Lines of a .gitignore that match just these."""
    return ["/" + re.sub(r"([^\w/.-])", r"\\\1", path) for path in paths if "\n" not in path]


def _described(ref: str) -> str:
    if ref == "refs/stash":
        return "a stash"
    kind, _, name = ref.removeprefix("refs/").partition("/")
    return {"heads": f"the branch {name!r}", "tags": f"the tag {name!r}"}.get(kind, repr(ref))


def _tree_of_folder(git: Git) -> tuple[str, list[str]]:
    """All that `git add -A` would take, and the repositories in it, which are left out."""
    with git.with_draft_index() as (draft, index):
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(git.top / ".git/index", index)  # It tells which files need no reading.
        if draft.ask("ls-files", "--unmerged") is None or not index.exists():
            index.unlink(missing_ok=True)
            draft.run("read-tree", "HEAD")
        flagged = [line[2:] for line in draft.names("ls-files", "-z", "-v") if line[0].islower()]
        if flagged:  # Git has been told not to look at these.
            draft.run(
                "update-index", "--no-assume-unchanged", "-z", "--stdin", stdin=with_nuls(flagged)
            )
        others = draft.names("ls-files", "-z", "--others", "--exclude-standard")
        nested = [path.removesuffix("/") for path in others if path.endswith("/")]
        paths = with_nuls([".", *(f":(exclude,literal){path}" for path in nested)])
        try:
            draft.run("add", "--all", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=paths)
        except GitFailed as error:
            if "did not match any files" not in error.said:  # The folder is empty.
                raise
        return draft.run("write-tree"), nested


def _create(file: Path, mode: int, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    if stat.S_ISLNK(mode):
        file.symlink_to(os.fsdecode(content))
    else:
        with file.open("xb") as output:
            os.fchmod(output.fileno(), mode & 0o777)
            output.write(content)
