"""Random work, edits by hand and undos, held against what a plain walk of the folder sees."""

import contextlib
import os
import random
import re
import shutil
import stat
import subprocess

import pytest

from supervisor.features.workspace.messages import WorkspaceError
from tests.workspace.project import state_of, statuses

pytestmark = pytest.mark.anyio

SEEDS = range(int(os.environ.get("UNDO_SEEDS", "4")))
ODD = ["sp ace", "new\nline", "-dash", ":(glob)*", 'q"\\', "ü€", os.fsdecode(b"\xff\xfe")]
NAMES = ["a", "b", "c", "x.log", "build", "sub", *ODD]
PATTERNS = ["*.log", "build/", "/a", "sub/b", "!x.log", "c"]
LARGE = 1_000_001


def git(folder, *arguments, stdin=None):
    identity = ["-c", "user.name=n", "-c", "user.email=e@example.com"]
    done = subprocess.run(
        ["git", *identity, *arguments], cwd=folder, input=stdin, capture_output=True
    )
    assert done.returncode == 0, done.stderr


def in_git(path):
    return ".git" in path.split("/")


def files_of(state):
    return {path: entry for path, entry in state.items() if not stat.S_ISDIR(entry[0])}


class Editor:
    """Makes random changes. With `hide`, some are of the kinds that no snapshot records."""

    def __init__(self, root, seed, hide):
        self.root, self.random = root, random.Random(seed)
        self.moves = [self.write] * 4 + [self.rewrite] * 2
        self.moves += [
            self.delete,
            self.rename,
            self.make_executable,
            self.link,
            self.mkdir,
            self.swap,
        ]
        if hide:
            self.moves += [self.ignore, self.ignore, self.enlarge, self.nest, self.fifo]

    def edit(self, times):
        for _ in range(times):
            with contextlib.suppress(OSError):
                self.random.choice(self.moves)()

    def pick(self, *kinds):
        paths = [
            path
            for path, (mode, _) in sorted(state_of(self.root).items())
            if not in_git(path) and (not kinds or stat.S_IFMT(mode) in kinds)
        ]
        if not paths:
            raise OSError("there is nothing to pick")
        return self.root / self.random.choice(paths)

    def folder(self):
        with contextlib.suppress(OSError):
            if self.random.random() < 0.6:
                return self.pick(stat.S_IFDIR)
        return self.root

    def fresh(self):
        if os.path.lexists(path := self.folder() / self.random.choice(NAMES)):
            raise FileExistsError(path)
        return path

    def content(self):
        line = b"line %d" % self.random.randrange(100)
        kinds = [b"", line, line + b"\n", line + b"\r\n" * 3, b"caf\xe9 " + line + b"\n"]
        return self.random.choice(
            [*kinds, b"\0" + self.random.randbytes(200), b"same\n" * 50 + line]
        )

    def write(self, path=None):
        (path := path or self.fresh()).write_bytes(self.content())
        path.chmod(self.random.choice([0o644, 0o644, 0o755, 0o600]))

    def rewrite(self):
        self.pick(stat.S_IFREG).write_bytes(self.content())

    def delete(self):
        path = self.pick()
        shutil.rmtree(path) if stat.S_ISDIR(path.lstat().st_mode) else path.unlink()
        return path

    def rename(self):
        self.pick().rename(self.fresh())

    def make_executable(self):
        path = self.pick(stat.S_IFREG)
        path.chmod(path.stat().st_mode ^ 0o111)

    def link(self, path=None):
        (path or self.fresh()).symlink_to(
            self.random.choice(["a", "nowhere", self.root.parent / "outside"])
        )

    def mkdir(self, path=None):
        (path := path or self.fresh()).mkdir()
        if self.random.random() < 0.7:
            self.write(path / self.random.choice(NAMES))

    def swap(self):
        self.random.choice([self.write, self.link, self.mkdir])(self.delete())

    def ignore(self):
        if (file := self.folder() / ".gitignore").is_file() or not os.path.lexists(file):
            file.write_text("\n".join(self.random.sample(PATTERNS, 2)))

    def enlarge(self):
        self.pick(stat.S_IFREG).write_bytes(b"x" * LARGE)

    def nest(self):
        git(self.folder(), "init", "--quiet", "--template=")

    def fifo(self):
        os.mkfifo(self.fresh())


@pytest.fixture(params=SEEDS)
def seed(request):
    return request.param


def prepare(project, seed, hide):
    """Every other workspace is a repository, with attributes that would change files' bytes."""
    work = project(max_file_mb=1)
    (work.root.parent / "outside").mkdir()
    editor = Editor(work.root, seed, hide=False)
    editor.edit(15)
    if seed % 2:
        (work.root / ".gitattributes").write_text("* text eol=crlf ident\n" if hide else "")
        git(work.root, "init", "--quiet", "--template=")
        git(work.root, "add", "--all")
        git(work.root, "commit", "--quiet", "--message=first")
    editor = Editor(work.root, seed + 1000, hide)
    editor.edit(15)
    return work, editor


async def test_an_undo_gives_back_the_very_folder_and_git_applies_the_patch(
    project, seed, tmp_path
):
    work, editor = prepare(project, seed, hide=False)
    for round_ in range(4):
        before = work.state()
        copy = shutil.copytree(work.root, tmp_path / f"copy{round_}", symlinks=True)
        async with work.interaction() as ident:
            editor.edit(8)
        after = work.state()

        diff = await work.diff(ident)
        assert all(note.startswith("Only the permissions") for note in diff.get("notes", ()))
        git(copy, "apply", "--allow-empty", stdin=diff["patch"].encode())
        assert as_git_sees(state_of(copy)) == as_git_sees(after)

        undone = await work.undo(ident)
        assert as_undo_sees(work.state()) == as_undo_sees(before)
        await work.undo(undone["undoId"])
        assert as_undo_sees(work.state()) == as_undo_sees(after)


def as_git_sees(state):
    return {path: (mode & 0o170100, data) for path, (mode, data) in files_of(state).items()}


def as_undo_sees(state):
    """A file whose content stayed, and whose permissions alone changed, has not changed for git."""
    return {path: (mode & 0o170100, data) for path, (mode, data) in state.items()}


async def test_no_undo_loses_anything(project, seed):
    work, editor = prepare(project, seed, hide=True)
    history, outcomes = [], set()
    for _ in range(10):
        before = work.state()
        async with work.interaction() as ident:
            editor.edit(5)
        history.append((ident, before, work.state()))
        editor.edit(editor.random.choice([0, 0, 3]))

        ident, before, after = editor.random.choice(history[-3:])
        now = work.state()
        named = statuses(await work.diff(ident))
        try:
            undone = await work.undo(ident)
        except WorkspaceError as error:
            refusal = str(error)
        else:
            refusal = None
        outcomes.add(refusal is None)
        if refusal:
            assert re.search("later changes|undone already|nothing to undo", refusal)
            assert work.state() == now
            assert now != after or "undone already" in refusal or is_blocked(named, now)
            continue

        result, old, new, was = map(files_of, (work.state(), before, after, now))
        left = named.keys() - statuses(undone).keys()
        if any(was.get(path) != old.get(path) for path in left):
            assert "Moved here" in " ".join(undone["notes"])
        named = named.keys() - left
        assert not [path for path in named if in_git(path)]
        for path in result.keys() | was.keys():
            if path in named:
                assert was.get(path) == new.get(path), f"{path!r} had changed since"
                assert result.get(path) == old.get(path), f"{path!r} is not as it was"
            else:
                assert result.get(path) == was.get(path), f"{path!r} was touched"
        if editor.random.random() < 0.7:
            await work.undo(undone["undoId"])
            assert files_of(work.state()) == was
    assert True in outcomes
    assert not list((work.root.parent / "outside").iterdir())
    assert not any(work.warnings.values())


def is_blocked(named, state):
    """Whether a file that would come back has a folder in its place, with something unrecorded."""
    return any(
        status == "deleted" and other.startswith(f"{path}/") and other not in named
        for path, status in named.items()
        for other in state
    )
