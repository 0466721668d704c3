"""The user's repository: what a checkout starts from, and where dropped work stays."""

import base64
import os
import re
import shutil
import stat
from pathlib import Path

from supervisor.features.repo.worker.git import UPLOAD_PACK, Git, as_lines, free_name, with_nuls
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.textfile import decode, name_some
from supervisor.runtime.types import Json

INCLUDE_FILE = ".worktreeinclude"

_SHARE = "To share your folder instead, give `checkout: false` (`--no-checkout`)."
_MAX_INCLUDED_FILES, _MAX_INCLUDED_MB = 1000, 20
_FILTER = r"^[^#]*filter=(lfs|git-crypt|crypt)"
_REFS = ("refs/heads", "refs/tags", "refs/remotes/origin")
_REMOTES_BRANCHES = "+refs/remotes/origin/*:refs/remotes/origin/*"
_CLONE_DRAFT = ".supervisor-tmp-clone"
NO_ONE = {"user.name": "Agent", "user.email": "agent@localhost"}


def survey(git: Git) -> Json:
    """Its refs, its branch and who commits."""
    listed = git.run("for-each-ref", "--format=%(refname) %(objectname)", *_REFS)
    settings = git.names("config", "--list", "-z")
    values = NO_ONE | dict(each.partition("\n")[::2] for each in settings)
    if any(key.endswith((".promisor", ".partialclone")) for key in values):
        raise SupervisorError(
            "Your repository is a partial clone, and a checkout needs all of its objects. Clone it "
            f"again without --filter. {_SHARE}"
        )
    return {
        "refs": dict(line.split(" ") for line in listed.split("\n") if line),
        "head": git.commit_of("HEAD"),
        "branch": git.branch(),
        "hashing": values.get("extensions.objectformat", "sha1"),
        "author": [values[key] or default for key, default in NO_ONE.items()],
        "hooks": values.get("core.hookspath"),
    }


def begin(git: Git, prefix: str, base: str | None, follows_remote: bool) -> Json:
    """The survey, with all that a new checkout needs. Nothing if the project is ignored."""
    if prefix and git.ask("check-ignore", "--quiet", f"./{prefix}") is not None:
        return {}
    found = survey(git)
    head, branch, notes = found["head"], found["branch"], []
    if head is None and git.ask("rev-parse", "--verify", "--quiet", "HEAD"):
        raise SupervisorError(
            "Your last commit cannot be read. If the repository was cloned with --shared or "
            "--reference, run `git repack -a -d` in it. Otherwise, see what `git fsck` says."
        )
    if base is not None:
        commit, target = _base_named(git, base)
    elif head is None:
        raise SupervisorError(
            f"Your repository has no commit yet, so no branch can start. Make one first. {_SHARE}"
        )
    else:
        commit, target = head, branch
        remote = follows_remote and branch and git.commit_of(f"refs/remotes/origin/{branch}")
        if remote and git.contains(remote, head):
            commit = remote
        elif remote and not git.contains(head, remote):
            notes.append(
                f"It starts from {branch} as it was kept here, which lacks the remote's newest "
                f"commits. To start from those, give the base origin/{branch}."
            )
    _refuse_what_cannot_work(git, commit, prefix)
    if base is None and (changed := git.names("status", "--porcelain", "-z", "--no-renames")):
        names = name_some([line[3:] for line in changed], 5)
        notes.append(f"It starts from your last commit, without your uncommitted changes: {names}.")
    exclude = git.path_of("info/exclude")
    return found | {
        "commit": commit,
        "target": target,
        "notes": notes,
        "exclude": os.fsdecode(exclude.read_bytes()) if exclude.is_file() else "",
        "included": _read_included(git),
    }


def save_branch(git: Git, mirror: str, commit: str, name: str) -> Json:
    """Make sure that a branch holds `commit`. No branch that is there is moved."""
    fetch_commit(git, mirror, commit)
    holding = git.run(
        "for-each-ref", "--format=%(refname:strip=2)", "--contains", commit, "refs/heads"
    )
    if holding:
        return {"branch": name if name in holding.split("\n") else None}
    ours, theirs = (
        git.ask("log", "-1", "--format=%T %P", c, "--") for c in (commit, f"refs/heads/{name}")
    )
    if ours == theirs:
        return {"branch": name}  # It is from an earlier try, and differs only in its time.
    taken = git.run("for-each-ref", "--format=%(refname:strip=2)", "refs/heads").split("\n")
    name = free_name(name, taken)
    git.run("update-ref", "-m", "supervisor: drop", f"refs/heads/{name}", commit, "")
    return {"branch": name}


def fetch_commit(git: Git, mirror: str, commit: str) -> None:
    _fetch(git, mirror, "--no-tags", "--", mirror, commit)


def follow_remote(git: Git, mirror: str) -> Json:
    """Take the remote's branches and tags, as the mirror has them."""
    _fetch(git, mirror, "--", mirror, _REMOTES_BRANCHES)
    branch = git.branch()
    if git.commit_of("HEAD") is None and git.commit_of(first := f"refs/remotes/origin/{branch}"):
        git.attempt("checkout", "--quiet", "--track", first)  # It was empty when we cloned it.
    return {}


def clone(git: Git, settings: Json, mirror: str, branch: str, hashing: str) -> Json:
    """Make the folder a clone of the remote. Each step can be repeated after a crash."""
    if not os.path.lexists(git.top / ".git"):
        if others := sorted(set(os.listdir(git.top)) - {_CLONE_DRAFT}):  # noqa: PTH208
            raise SupervisorError(
                f"The repository cannot be cloned into {git.top}, which has "
                f"{name_some(others, 3)}. Move those away, or name an empty folder in [agent] cwd."
            )
        shutil.rmtree(git.top / _CLONE_DRAFT, ignore_errors=True)
        git.run("init", "--quiet", "--template=", f"--object-format={hashing}", _CLONE_DRAFT)
        draft = Git(git.top / _CLONE_DRAFT)
        for key, value in settings.items():
            draft.run("config", key, value)
        _fetch(draft, mirror, "--", mirror, _REMOTES_BRANCHES)
        draft.run("symbolic-ref", "HEAD", f"refs/heads/{branch}")
        if draft.commit_of(f"refs/remotes/origin/{branch}"):
            draft.run("branch", "--quiet", "--track", branch, f"refs/remotes/origin/{branch}")
        (draft.top / ".git").rename(git.top / ".git")
    if (git.top / _CLONE_DRAFT).exists():
        git.path_of("index.lock").unlink(missing_ok=True)
        if head := git.commit_of("HEAD"):
            _refuse_what_cannot_work(git, head, "", "A server cannot clone it by itself.")
            git.run("read-tree", "--reset", "-u", head)
        (git.top / _CLONE_DRAFT).rmdir()
    return {}


def _fetch(git: Git, mirror: str, *arguments: str) -> None:
    options = ("--quiet", "--no-write-fetch-head", "--no-recurse-submodules", "--no-prune")
    git.run(
        *("-c", "protocol.version=2", "-c", "protocol.file.allow=always", "fetch", *options),
        *(f"--upload-pack={UPLOAD_PACK}", *arguments),
    )


def _base_named(git: Git, base: str) -> tuple[str, str | None]:
    """The commit, and the branch that it is on, if it was named by one."""
    for name in () if "\0" in base else (base, f"origin/{base}"):
        if commit := git.commit_of(name):
            ref = git.ask("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", name)
            found = re.fullmatch(r"refs/(?:heads|remotes/[^/]+)/(.+)", ref or "")
            return commit, found and found[1]
    raise SupervisorError(f"base: your repository has no branch, tag or commit {base!r}.")


def _refuse_what_cannot_work(git: Git, commit: str, prefix: str, cure: str = _SHARE) -> None:
    if git.ask("cat-file", "-s", f"{commit}:.gitmodules") not in (None, "0"):
        raise SupervisorError(
            f"The repository has submodules, which a checkout cannot have. {cure}"
        )
    if found := git.ask("grep", "-hE", _FILTER, commit, "--", ":(glob)**/.gitattributes"):
        what = "Git LFS" if "filter=lfs" in found else "a filter that encrypts files"
        raise SupervisorError(f"The repository uses {what}, which a checkout cannot have. {cure}")
    if prefix and git.ask("cat-file", "-t", f"{commit}:{prefix}") != "tree":
        raise SupervisorError(
            f"The project's folder, {prefix!r}, is not in the commit {commit[:12]}. Commit it "
            f"first. {cure}"
        )


def _read_included(git: Git) -> Json:
    """The ignored files that the list names, each with its mode and its content."""
    files: Json = {}
    room = _MAX_INCLUDED_MB * 1_000_000
    for path in _included(git):
        status = (file := git.top / path).lstat()
        room -= status.st_size
        if room < 0 or len(files) == _MAX_INCLUDED_FILES:
            raise SupervisorError(
                f"{INCLUDE_FILE} names over {_MAX_INCLUDED_FILES:,} files or {_MAX_INCLUDED_MB} "
                f"MB, such as {path!r}. List only settings there, and install the rest by [repo] "
                "setup."
            )
        if stat.S_ISLNK(status.st_mode) or stat.S_ISREG(status.st_mode):
            files[path] = [status.st_mode, base64.b64encode(content_of(file)).decode()]
    return files


def content_of(file: Path) -> bytes:
    """As git would store it."""
    return bytes(file.readlink()) if file.is_symlink() else file.read_bytes()


def _included(git: Git) -> list[str]:
    """An ignored folder, such as node_modules, is entered only if a line leads into it."""
    if not (file := git.top / INCLUDE_FILE).is_file():
        return []
    try:
        lines = decode(file.read_bytes()).split("\n")
    except ValueError as error:
        raise SupervisorError(f"{INCLUDE_FILE}: {error}.") from None
    listing = ("ls-files", "-z", "--others", "--ignored")
    ignored = set(git.names(*listing, "--exclude-standard", "--directory"))
    with git.with_draft_index() as (_, index):
        (patterns := index.with_name("patterns")).write_bytes(as_lines(lines))
        # This repository has no rules but those lines, so it tells what they match.
        git.run("init", "--quiet", "--template=", str(index.parent))
        check = ("-c", f"core.excludesFile={patterns}", "check-ignore", "--no-index", "-z")
        asked = Git(index.parent).attempt(
            *check, "--stdin", stdin=with_nuls(f"./{each}" for each in ignored)
        )
        matched = {each[2:] for each in os.fsdecode(asked.stdout).split("\0")[:-1]}
        named = [line.removeprefix("/") for line in lines]
        folders = [
            each
            for each in ignored
            if each.endswith("/") and (each in matched or any(n.startswith(each) for n in named))
        ]
        within = (f"--exclude-from={patterns}", "--", *(f":(literal){each}" for each in folders))
        inner = git.names(*listing, *within) if folders else []
    return sorted({path for path in (*matched, *inner) if not path.endswith("/")})
