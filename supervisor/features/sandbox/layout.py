"""What each sandbox is made of on this machine. Everything here blocks."""

import contextlib
import dataclasses
import os
import pwd
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import supervisor
from supervisor.agent.programs import programs_folder
from supervisor.features.sandbox.availability import isolation
from supervisor.features.sandbox.homes import FILES, PACKAGE_CACHES, AgentsFiles, Home
from supervisor.features.sandbox.mounts import PASSABLE, Mounts
from supervisor.features.sandbox.repository import (
    SETTINGS_INSIDE,
    Repository,
    repository_of,
    write_users_settings,
)
from supervisor.features.sandbox.toolchains import Toolchains, toolchain_variables
from supervisor.features.sandbox.ways_out import has_a_key
from supervisor.names import GIT_SETTINGS
from supervisor.project.places import make_private, user_folder
from supervisor.runtime import environment
from supervisor.runtime.checkouts import CACHES, MIRROR, Checkout
from supervisor.runtime.errors import SettingsError
from supervisor.runtime.folders import remove
from supervisor.runtime.launch import Launch
from supervisor.runtime.sandbox import Occupant
from supervisor.settings.launches import plan_launch
from supervisor.settings.model import Settings

_OTHER_HOME = Path("/home/agent")  # For a home folder that is the project, or the whole machine.
_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY")
_PACKAGE = Path(supervisor.__file__).parent


class Blueprint(NamedTuple):
    options: list[str]  # These are bwrap's.
    variables: dict[str, str | None]
    repository: Repository
    protected: list[Path]


class Layout:
    """Making one raises `SettingsError` for a path that no sandbox can be shown."""

    def __init__(self, settings: Settings) -> None:
        assert settings.sandbox is not None
        self._settings, self._table = settings, settings.sandbox
        self._launch = launch = plan_launch("agent", settings.agent, settings.agent_data_dir)
        self.user = launch.user
        self.folder = _real(launch.cwd or Path())
        self._data = _real(settings.agent_data_dir)
        self._kept = _real(settings.state_dir) / "sandboxes"
        self._homes = [_real(each) for each in _homes_of_our_user()]
        home = Path(os.path.abspath(launch.env.get("HOME") or _OTHER_HOME))  # noqa: PTH100
        is_unfit = _real(home).is_relative_to(self.folder) or _real(home) == Path("/")
        self._home = _OTHER_HOME if is_unfit else home
        self._checkouts = settings.checkouts_dir
        self._state = [user_folder(), settings.state_dir, self._checkouts, settings.attachments_dir]
        self._hidden = [*self._state, self._data / "snapshots.git"]
        self._hidden += [] if self.folder.is_relative_to(self._data) else [self._data]
        if any(each.is_relative_to(self.folder) for each in self._homes):
            raise SettingsError(
                f"The sandbox would hold {self.folder}, and so your whole home folder. Go to a "
                "project's folder and start there, or name one in [agent] cwd."
            )
        mounts = self._mounts(self._repository())
        for key, paths in (("read", self._table.read), ("write", self._table.write)):
            for path in paths:
                self._check(key, path, mounts)

    def own_code_in_reach(self) -> list[Path]:
        """The supervisor runs these outside, so they are read-only even in the project."""
        mounts = self._mounts(self._repository())
        return [path for path in _own_code() if mounts.is_changeable(path)]

    def unseen_repository(self) -> Path | None:
        """What git needs of other folders, unless the settings list it."""
        needed, listed = self._repository().unseen(), (*self._table.read, *self._table.write)
        return None if needed and any(needed.is_relative_to(_real(p)) for p in listed) else needed

    def shut_out_of_imports(self) -> None:
        """uvicorn and `python -m` put the working folder on the path, and we import late."""
        mounts, own = self._mounts(self._repository()), _own_code()
        sys.path[:] = (
            each for each in sys.path if _real(each) in own or not mounts.is_changeable(_real(each))
        )

    def safe_outside(self, launch: Launch) -> Launch:
        return _safe_outside(launch, self._mounts(self._repository()))

    def refresh(self) -> None:
        """Take up what the user may have changed in their settings for git."""
        self._refresh(self._mounts(self._repository()))

    def blueprint(self, checkout: Checkout | None, occupant: Occupant | None) -> Blueprint:
        """No sandbox of this conversation's may be running. Raises `OSError`."""
        repository = users = self._repository()
        mounts = self._mounts(users)
        if not (checkout and (self._kept / "git/config").exists()):  # Each task refreshes it.
            self._refresh(self._mounts(users))
        given = occupant.planned if occupant else self._launch
        added = {n: v for n, v in toolchain_variables().items() if n not in given.env}
        read_only = [*_own_code(), *self._table.read]
        if checkout:
            repository = Repository(checkout.top, checkout.top / ".git", checkout.top / ".git")
            given, added = checkout.adapt(given), checkout.without_source(added)
            mounts.hide([users.top, *filter(None, [users.common_dir])])
        for path in read_only:
            (mounts.show_anyway if checkout else mounts.show)(path)
        self._show_programs(mounts, added | given.env, given)
        mounts.show(self._kept / "git", at=SETTINGS_INSIDE)
        mounts.show_anyway(self._checkouts / MIRROR)
        mounts.resolve(given.cwd or self.folder)
        for path in filter(None, (repository.top, repository.common_dir, *self._table.write)):
            mounts.show(path, writable=True)
        protected = repository.protected(self.user)
        for path in (*protected, *filter(mounts.is_changeable, map(_real, read_only))):
            mounts.protect(path)
        if occupant:
            self._show_home(mounts, occupant, shares_caches=checkout is not None)
            mounts.show_anyway(self._settings.attachments_dir / occupant.conversation)
            mounts.hide([*self._hidden, *self._homes])
        else:
            mounts.private(None, Path("/tmp"))
            mounts.show(checkout.snapshots if checkout else make_private(self._data), writable=True)
            mounts.hide([self._settings.state_dir, self._checkouts, *self._homes])
        moved = FILES.get(occupant.agent if occupant else "", AgentsFiles()).moved_by
        variables: dict[str, str | None] = {**added, **dict.fromkeys([*moved, "TMPDIR"])}
        variables |= {"HOME": str(self._home), GIT_SETTINGS: f"{SETTINGS_INSIDE}/config"}
        variables["IS_SANDBOX"] = "1"  # Without it, Claude as root has no mode that asks nothing.
        options = [*isolation(self.user), *mounts.options()]
        return Blueprint(options, variables, repository, protected)

    def discard(self, conversation: str) -> None:
        remove(self._kept / "conversations" / conversation)

    def clear_temporary_files(self) -> None:
        for folder in self._kept.glob("conversations/*/tmp"):
            with contextlib.suppress(OSError):
                remove(folder)

    def _refresh(self, mounts: Mounts) -> None:
        (folder := make_private(self._kept) / "git").mkdir(exist_ok=True)
        folder.chmod(0o755)
        outside = _safe_outside(self._launch, mounts)
        theirs = (
            {} if self.user else environment.variables(("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"))
        )
        cwd = self.folder if self.folder.is_dir() else None
        write_users_settings(
            folder, dataclasses.replace(outside, env=theirs | outside.env, cwd=cwd)
        )

    def _repository(self) -> Repository:
        return repository_of(self.folder, self._homes)

    def _mounts(self, repository: Repository) -> Mounts:
        changeable = [
            repository.top,
            *filter(None, [repository.common_dir]),
            self._kept / "conversations",
            self._checkouts,
        ]
        changeable += [self._data] if self.user else []
        return Mounts([*changeable, *map(_real, self._table.write)], self._homes, self.user)

    def _check(self, key: str, path: Path, mounts: Mounts) -> None:
        if not os.path.exists(path):  # noqa: PTH110
            why = "is not there, or you may not look there. Make it, or take it out"
        elif mounts.resolve(path) is None:
            why = f"is a link that the agent could change. Name {_real(path)} itself"
        elif mounts.show(path) is None:
            why = "holds your whole home folder. Name the folders in it that the agent needs"
        elif any(_real(path).is_relative_to(_real(each)) for each in self._state):
            why = "is in the supervisor's state, which no agent may see"
        else:
            return
        raise SettingsError(f"{self._settings.file or 'settings'}: sandbox.{key}: {path} {why}.")

    def _show_programs(self, mounts: Mounts, env: dict[str, str], given: Launch) -> None:
        downloads = programs_folder(self._settings) / "_npx"
        as_its_user = self.user.looking() if self.user else contextlib.nullcontext()
        with as_its_user, contextlib.suppress(OSError):  # A download may come while it runs.
            downloads.mkdir(parents=True, exist_ok=True)
        mounts.show(downloads, at=_real(downloads))
        toolchains = Toolchains(mounts, _real(self._home))
        toolchains.show_all(env, _real(given.cwd or self.folder))
        toolchains.show_root(Path(sys.base_prefix))
        commands = [given.command, *(each.command for each in self._settings.services)]
        for word in (sys.executable, *(word for command in commands for word in command)):
            if word.startswith("/"):
                toolchains.show_program(Path(word))
        mounts.show(_PACKAGE)

    def _show_home(self, mounts: Mounts, occupant: Occupant, *, shares_caches: bool) -> None:
        kept = make_private(self._kept / "conversations" / occupant.conversation)
        for folder in (kept / "home", kept / "tmp"):
            make_private(folder).chmod(PASSABLE)
            if self.user:
                os.chown(folder, self.user.uid, self.user.gid)
        for at in ("/tmp", "/var/tmp"):
            mounts.private(kept / "tmp", Path(at))
        mounts.resolve(self._home)
        with contextlib.suppress(KeyError):  # Java goes by this, and not by HOME.
            listed = _real(pwd.getpwuid(self.user.uid if self.user else os.getuid()).pw_dir)
            if mounts.is_vacant(listed):
                mounts.private(kept / "home", listed)
        home = Home(kept / "home", _real(self._home), occupant.agent, occupant.planned.env)
        for made in home.furnish(occupant.session):
            if self.user and made.exists():
                os.chown(made, self.user.uid, self.user.gid, follow_symlinks=False)
        home.show(mounts, with_login=not has_a_key(occupant.agent, occupant.planned.env))
        for usual in PACKAGE_CACHES if shares_caches else ():
            cache = make_private(self._checkouts / CACHES / usual.replace("/", "-"))
            if self.user:
                os.chown(cache, self.user.uid, self.user.gid, follow_symlinks=False)
            mounts.show(cache, at=_real(self._home) / usual, writable=True)


def _real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def _homes_of_our_user() -> Iterator[str]:
    yield from filter(None, [environment.variable("HOME")])
    with contextlib.suppress(KeyError):
        yield pwd.getpwuid(os.getuid()).pw_dir


def _own_code() -> list[Path]:
    """Our package, our libraries and our Python."""
    libraries = (each for each in sys.path if each.endswith("-packages"))
    venv = [sys.prefix] if sys.prefix != sys.base_prefix else []
    return [_real(each) for each in (str(_PACKAGE), *venv, *libraries) if os.path.exists(each)]  # noqa: PTH110


def _safe_outside(launch: Launch, mounts: Mounts) -> Launch:
    entries = (each for each in launch.env["PATH"].split(os.pathsep) if each.startswith("/"))
    kept = [each for each in entries if _is_out_of_reach(Path(each), mounts)]
    ours = environment.variables(n for name in _PROXY_VARIABLES for n in (name, name.lower()))
    env = toolchain_variables() | ours | launch.env | {"PATH": os.pathsep.join(kept)}
    return dataclasses.replace(launch, env=env)


def _is_out_of_reach(path: Path, mounts: Mounts) -> bool:
    real = mounts.resolve(path)
    return real is not None and not mounts.is_changeable(real)
