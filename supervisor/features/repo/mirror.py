"""Our bare copy of the repository, from which checkouts borrow their objects.

It is the only repository in which we run git outside a sandbox, and the only one that meets a
credential. The agent cannot write it, and nothing prunes it. Its branches are the user's, and its
`origin/*` are the remote's.
"""

import asyncio
import contextlib
import dataclasses
import errno
import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from supervisor.feature import Base
from supervisor.features.repo.worker.git import (
    NOT_INSTALLED,
    OPTIONS,
    UPLOAD_PACK,
    VARIABLES,
    GitFailed,
    as_lines,
)
from supervisor.features.repo.workers import Worker, communicate, within
from supervisor.project.places import make_shared
from supervisor.runtime import environment
from supervisor.runtime.checkouts import MIRROR, Checkout
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.git_settings import config_text
from supervisor.runtime.launch import Launch
from supervisor.runtime.process import Process, SpawnFailed, spawn
from supervisor.runtime.tasks import in_thread, stop
from supervisor.runtime.types import Json
from supervisor.runtime.users import find_user, first_within_reach

NO_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
REMOTES = "refs/remotes/origin/"

_NO_PUSH = "Nothing can be pushed from here. Use the tool repo_publish, which asks the user."
_CHUNK_BYTES = 64 * 1024


class Done(NamedTuple):
    status: int
    output: str
    complaint: bytes


class Mirror:
    """Everything here raises `SupervisorError`."""

    def __init__(self, base: Base) -> None:
        settings = base.settings
        self.path = settings.checkouts_dir / MIRROR
        self._base = base
        self._user = find_user(settings.agent.user) if settings.agent.user else None
        self._timeout = settings.repo.timeout
        self._launch: Launch | None = None
        self._is_ready = False
        self._preparing = asyncio.Lock()

    def make_folder(self) -> None:
        """It blocks, and raises `OSError`. A sandbox sees the folder only if it is there first."""
        make_shared(self.path.parent, self._user.gid if self._user else None)
        self.path.mkdir(exist_ok=True)
        self.path.chmod(0o755)

    async def prepare(self, hashing: str) -> None:
        """It must come before any write, as it clears the locks that a crash has left."""
        options = ("--bare", "--quiet", "--template=", "--shared=0644", "--initial-branch=none/yet")
        async with self._preparing:
            if not self._is_ready:
                await in_thread(self._clear_the_way)
                await self.git("init", *options, f"--object-format={hashing}")
                self._is_ready = True

    async def git(self, *arguments: str, stdin: bytes = b"") -> str:
        return _output_of(await self.attempt(*arguments, stdin=stdin))

    async def attempt(
        self,
        *arguments: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        descriptors: Sequence[int] = (),
    ) -> Done:
        """`env` takes the place of the one that shuts out all settings."""
        if self._launch is None:
            plain = Launch("git", (), Path("/"), env={"PATH": os.defpath} | environment.inherited())
            self._launch = await in_thread(lambda: self._base.sandboxes.safe_outside(plain))
        own = {"GIT_DIR": str(self.path), **NO_SETTINGS} if env is None else env
        launch = dataclasses.replace(
            self._launch,
            command=("git", *OPTIONS, *arguments),
            env={**self._launch.env, **own, **VARIABLES, "PATH": self._launch.env["PATH"]},
        )
        try:
            async with within(self._timeout), spawn(launch, descriptors=descriptors) as process:
                output, complaint = await communicate(process, stdin)
                return Done(await process.wait(), os.fsdecode(output).removesuffix("\n"), complaint)
        except SpawnFailed as error:
            raise SupervisorError(
                NOT_INSTALLED if error.errno == errno.ENOENT else str(error)
            ) from None

    async def refs(self) -> dict[str, str]:
        listed = await self.git("for-each-ref", "--format=%(refname) %(objectname)")
        return dict(line.split(" ") for line in listed.split("\n") if line)

    async def contains(self, newer: str, older: str) -> bool:
        return not (await self.attempt("merge-base", "--is-ancestor", older, newer)).status

    async def has_changes_of(self, target: str, commit: str) -> bool:
        """Whether a merge would change no file, as after a squash. Git before 2.38 says no."""
        merged = await self.attempt("merge-tree", "--write-tree", target, commit)
        tree = await self.git("rev-parse", f"{target}^{{tree}}")
        return (merged.status, merged.output) == (0, tree)

    async def follow(self, source: Worker, survey: Json) -> None:
        """Take the user's refs, and the `commit` that a checkout is to start from."""
        await self.prepare(survey["hashing"])
        # With a remote of its own, it knows the remote's branches better than the user's clone.
        kinds = ("refs/heads/", "refs/tags/", *(() if self._base.settings.repo.url else [REMOTES]))
        ours, theirs = await self.refs(), survey["refs"]
        differ = any(ref.startswith(kinds) for ref, _ in ours.items() ^ theirs.items())
        loose = {survey.get("commit", "")} - {"", *ours.values(), *theirs.values()}
        if differ or loose:
            wanted = [*(f"+{kind}*:{kind}*" for kind in kinds), *loose]
            await self._fetch(source, ("fetch", "--prune", "--update-shallow"), wanted)

    async def take(self, checkout: Worker, ref: str, conversation: str) -> str:
        """Fetch a commit that the agent may have made, and return its id."""
        own = f"refs/conversations/{conversation}"
        await self._fetch(checkout, ("-c", "fetch.fsckObjects=true", "fetch"), [f"+{ref}:{own}"])
        return await self.git("rev-parse", "--verify", f"{own}^{{commit}}")

    async def lend(self, checkout: Checkout, author: list[str]) -> None:
        """Make a checkout's repository, with no files yet. The ways to the mirror are relative."""
        settings = {
            **remote_settings("origin", f"../../{MIRROR}", "refs/heads/"),
            **remote_settings("upstream", f"../../{MIRROR}", REMOTES),
            **dict(zip(("user.name", "user.email"), author, strict=True)),
        }
        options = ("--quiet", "--shared", "--no-checkout", "--template=")
        _output_of(
            await self.attempt(
                "clone", *options, str(self.path), str(checkout.top), env=NO_SETTINGS
            )
        )
        await in_thread(lambda: self._furnish(checkout, settings))

    async def copied_files_in(
        self, tip: str, base: str, known: Sequence[str], copied: Mapping[str, str]
    ) -> list[str]:
        """Those of `copied` that a commit holds, by their path or by their content.

        Content that came with `base` is no copy: a .env is often the same as its example.
        """
        if not copied:
            return []
        new = as_lines([tip, *(f"^{each}" for each in known)])
        raw = ("--format=", "--raw", "--no-abbrev", "--no-renames", "-m", "-z", "--diff-filter=d")
        paths = set((await self.git("log", "--stdin", *raw, stdin=new)).split("\0")[1::2])
        listing = ("rev-list", "--objects", "--no-object-names", "--stdin")
        objects = set((await self.git(*listing, stdin=new + as_lines([f"^{base}"]))).split())
        objects.discard(await self.git("hash-object", "--stdin"))  # An empty file tells nothing.
        return [path for path, blob in copied.items() if path in paths or blob in objects]

    def _clear_the_way(self) -> None:
        try:
            self.make_folder()
            for lock in (*self.path.glob("*.lock"), *self.path.glob("refs/**/*.lock")):
                lock.unlink()  # A git of ours was killed.
        except OSError as error:
            raise SupervisorError(f"Cannot use {self.path.parent}: {error.strerror}.") from None
        if self._user and (path := first_within_reach(self._user, [self.path])):
            raise SupervisorError(
                f"The user {self._user.name} can write {path}, and so change our copy of the "
                "repository. Name a state_dir that is out of its reach."
            )

    def _furnish(self, checkout: Checkout, settings: Mapping[str, str]) -> None:
        data = checkout.top / ".git"
        (data / "objects/info/alternates").write_text(f"../../../../{MIRROR}/objects\n")
        core = (data / "config").read_bytes().partition(b'[remote "origin"]')[0]
        (data / "config").write_bytes(core + config_text(settings).encode())
        checkout.snapshots.mkdir(mode=0o700)
        checkout.home.chmod(0o755)
        if user := self._user:
            owner = f"{user.uid}:{user.gid}"
            subprocess.run(["chown", "-hR", owner, checkout.top, checkout.snapshots], check=True)

    async def _fetch(self, worker: Worker, command: Sequence[str], wanted: Sequence[str]) -> None:
        """Git's other half runs in the sandbox, and we carry their bytes."""
        async with contextlib.AsyncExitStack() as stack:
            ours, theirs = map(stack.enter_context, socket.socketpair())
            ours.setblocking(False)
            serving = await stack.enter_async_context(worker.running("upload_pack"))
            for carrying in (_send(ours, serving), _receive(ours, serving)):
                stack.push_async_callback(stop, asyncio.create_task(carrying))
            done = await self.attempt(
                *("-c", "protocol.fd.allow=always", *command, "--quiet", "--no-tags"),
                *("--no-write-fetch-head", f"fd::{theirs.fileno()}", *wanted),
                descriptors=[theirs.fileno()],
            )
        _output_of(done)


def remote_settings(name: str, url: str, branches: str) -> dict[str, str]:
    """For a clone that reads `branches` from the mirror, and is told how to push."""
    return {
        f"remote.{name}.url": url,
        f"remote.{name}.fetch": f"+{branches}*:refs/remotes/{name}/*",
        f"remote.{name}.uploadpack": UPLOAD_PACK,
        f"remote.{name}.receivepack": f"echo '{_NO_PUSH}' >&2; false",
    }


def _output_of(done: Done) -> str:
    if done.status:
        raise GitFailed(done.complaint)
    return done.output


async def _send(connection: socket.socket, process: Process) -> None:
    loop = asyncio.get_running_loop()
    with contextlib.suppress(OSError):
        while data := await process.stdout.read():
            await loop.sock_sendall(connection, data)
        connection.shutdown(socket.SHUT_WR)


async def _receive(connection: socket.socket, process: Process) -> None:
    loop = asyncio.get_running_loop()
    with contextlib.suppress(OSError):
        while data := await loop.sock_recv(connection, _CHUNK_BYTES):
            process.stdin.write(data)
            await process.stdin.drain()
    process.stdin.close()
