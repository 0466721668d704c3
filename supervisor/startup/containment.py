"""What start-up does and checks so that children with users of their own stay contained.

Everything here blocks.
"""

import contextlib
import os
import stat
import sys
from collections.abc import Container, Iterator
from pathlib import Path

from supervisor.project.places import keep_out_of_git
from supervisor.runtime.errors import SettingsError
from supervisor.runtime.users import User, find_user, first_within_reach, give_folder, refuse_reach
from supervisor.settings.launches import plan_launch
from supervisor.settings.model import ServerSettings, Settings
from supervisor.startup.server_code import code_paths

_PACKAGE = str(Path(__file__).absolute().parent.parent)
_STANDARD_LIBRARY = str(Path(os.__file__).parent)
_MODULES = (".py", ".pyc", ".so")
_METADATA = (".dist-info", ".egg-info")
_WRITABLE_BY_MORE = stat.S_IWGRP | stat.S_IWOTH


def shut_out_foreign_modules(uids: Container[int]) -> None:
    """Forbid this process to import what one of `uids` owns in the working folder.

    `python -m` and uvicorn put that folder on the path, and it may hold the agent's own project.
    A name that is in use, or that would hide one of our libraries, is left for `exposed_code`.
    """
    here = Path.cwd()
    folders = {Path(each).absolute() for each in sys.path}
    if here not in folders or any(here.glob("*.dist-info")):
        return
    # A folder there with a library's name may become a package later, and must not win then.
    sys.path.sort(key=lambda each: Path(each).absolute() == here)
    ours = {*sys.stdlib_module_names, *sys.modules, "__pycache__"}
    ours.update(_module_name(path.name) for each in folders - {here} for path in each.glob("*"))
    loaded = (Path(origin) for origin, _ in _loaded_modules() if origin.startswith(str(here)))
    ours.update(_module_name(p.relative_to(here).parts[0]) for p in loaded if here in p.parents)
    for path in here.glob("*"):
        name = _module_name(path.name)
        is_module = path.name.isidentifier() or path.name.endswith(_MODULES)
        if is_module and name not in ours and path.lstat().st_uid in uids:
            sys.modules[name] = None  # type: ignore[assignment]


def exposed_code(uids: Container[int]) -> set[Path]:
    """The paths of our code about which the kernel must be asked whether one of `uids` can write.

    There are thousands of modules, so those whose mode settles the matter are left out: the ones
    that only their owner can write, if that is none of `uids`. An access control list that lets
    anybody else write shows in the mode, as the group's right to.
    """
    folders = {str(Path(each).absolute()) for each in sys.path}
    search = _Search(uids)
    search.found |= {sys.executable, _PACKAGE, *folders}
    search.walk(_PACKAGE, endings=("",))  # The console's pages and scripts are code too.
    for folder in folders:
        search.walk(folder, endings=(*_MODULES, ".pth"), only=_packages_in(folder))
    if sys.pycache_prefix:
        search.found.add(sys.pycache_prefix)
        search.walk(sys.pycache_prefix)
    # An import hook, such as that of an editable install, may have found modules elsewhere.
    for origin, cached in _loaded_modules():
        if origin.rpartition("/")[0] not in search.walked:
            search.found.update(filter(None, (origin, cached)))
    return set(map(Path, search.found))


class _Search:
    """It works on strings, since pathlib would take longer than all the system calls."""

    def __init__(self, uids: Container[int]) -> None:
        self.found: set[str] = set()
        self.walked: set[str] = set()
        self._uids = uids
        self._visited: set[tuple[int, int]] = set()  # Symbolic links may lead in a circle.

    def walk(
        self, folder: str, endings: tuple[str, ...] = _MODULES, only: Container[str] | None = None
    ) -> None:
        """Look at the files with those endings, and through the folders that are in `only`."""
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except (FileNotFoundError, NotADirectoryError):
            return
        try:
            status = os.fstat(descriptor)
            if only is None and (status.st_dev, status.st_ino) in self._visited:
                return
            self._visited.add((status.st_dev, status.st_ino))
            self.walked.add(folder)
            inner = []
            for entry in os.scandir(descriptor):
                if only is not None and _is_shut_out(entry.name):
                    continue
                if entry.is_dir() and (only is None or entry.name in only):
                    inner.append(f"{folder}/{entry.name}")
                elif not entry.name.endswith(endings):
                    continue
                status = entry.stat(follow_symlinks=False)
                # A symbolic link's mode lets everybody write, so each link is found.
                if status.st_mode & _WRITABLE_BY_MORE or status.st_uid in self._uids:
                    self.found.add(f"{folder}/{entry.name}")
        finally:
            os.close(descriptor)
        for each in inner:
            self.walk(each, endings)


def _packages_in(folder: str) -> set[str]:
    """The packages in a folder of `sys.path`.

    Where libraries are installed, any folder may be one. Elsewhere it takes an `__init__.py`, since
    the working folder may be on the path, and hold the agent's own.
    """
    if folder == _STANDARD_LIBRARY:
        return {*sys.stdlib_module_names, "__pycache__"}  # This leaves out Python's own tests.
    names = [path.name for path in Path(folder).glob("*")]
    if not any(name.endswith(_METADATA) for name in names):
        names = [name for name in names if Path(folder, name, "__init__.py").exists()]
    return {*filter(str.isidentifier, names), "__pycache__"}


def _module_name(file_name: str) -> str:
    return file_name.partition(".")[0]


def _is_shut_out(file_name: str) -> bool:
    """Whether no import can reach this entry of a folder of `sys.path`."""
    return not file_name.endswith(".pth") and sys.modules.get(_module_name(file_name), sys) is None


def _loaded_modules() -> Iterator[tuple[str, str | None]]:
    """The file of each, and that of its bytecode."""
    for module in list(sys.modules.values()):
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if spec is not None and spec.has_location:
            yield spec.origin, spec.cached


def contain(settings: Settings) -> User | None:
    """Return the agent's user, if it has one. Raises `SettingsError` if it is not contained."""
    if settings.agent.user is None:
        return None
    user = find_user(settings.agent.user)
    state, data = settings.state_dir, settings.agent_data_dir
    try:
        state.parent.mkdir(parents=True, exist_ok=True)
        state.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise SettingsError(f"Cannot make the folder {state}: {error.strerror}.") from None
    cards = [server.card for server in settings.servers if server.card and "://" not in server.card]
    ours = [state, *state.iterdir(), *filter(None, [settings.file, settings.discovery.card])]
    ours += map(Path, cards)
    stdio = [server for server in settings.servers if server.command]
    users = [*{_server_user(server, user) for server in stdio}, user]
    uids = {each.uid for each in users}
    shut_out_foreign_modules(uids)
    ours += exposed_code(uids)
    for each in users:
        refuse_reach(each, ours)
    # The agent's folder is made first, since a server's script may be meant to appear in it.
    give_folder(data, user)
    is_only_its_home = not (settings.agent.cwd or data).is_relative_to(data)
    if is_only_its_home and not settings.is_trial:
        with contextlib.suppress(OSError), user.looking():
            keep_out_of_git(data)
    for server in stdio:
        _refuse_agents_code(server, user)
    return user


def _server_user(server: ServerSettings, agent: User) -> User:
    # As root, `git status` would run the agent's hooks. As the agent's own user, a server could
    # not keep its keys from the agent.
    user = find_user(server.user) if server.user else agent
    if user.uid == agent.uid:
        raise SettingsError(
            f"The server {server.name} needs a user of its own, as the agent has one. "
            "Set its `user`, or [gateway] user."
        )
    return user


def _refuse_agents_code(server: ServerSettings, agent: User) -> None:
    code = code_paths(plan_launch(server.name, server), server.data)
    if path := first_within_reach(agent, code):
        raise SettingsError(
            f"The user {agent.name} can write {path}, and so choose the code that the server "
            f"{server.name} runs as {server.user}. Take that right away, or move the server's "
            "code elsewhere. If the server only reads or writes what it names there, list that "
            "path in its `data`."
        )
