"""What start-up does and checks so that children with users of their own stay contained."""

import os
import shutil
from pathlib import Path

from supervisor.runtime.errors import SettingsError
from supervisor.runtime.users import User, find_user, give_folder, refuse_reach
from supervisor.settings.launches import plan_launch
from supervisor.settings.model import ServerSettings, Settings


def contain(settings: Settings) -> User | None:
    """Return the agent's user, if it has one. Raises `SettingsError` if that is no barrier."""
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
    for other in {_third_user(server, user) for server in stdio}:
        refuse_reach(other, ours)
    refuse_reach(user, [*ours, *(path for server in stdio for path in _program(server))])
    give_folder(data, user)
    return user


def _third_user(server: ServerSettings, agent: User) -> User:
    # As root, `git status` would run the agent's hooks. As the agent, it would bare its keys.
    user = find_user(server.user) if server.user else agent
    if user.uid == agent.uid:
        raise SettingsError(
            f"The server {server.name} needs a user of its own, as the agent has one. "
            "Set its `user`, or [gateway] user."
        )
    return user


def _program(server: ServerSettings) -> list[Path]:
    """What a server runs: its program, its script, and its folder, where modules are looked for."""
    launch = plan_launch(server.name, server)
    folder, (program, *arguments) = launch.cwd or Path(), launch.command
    found = folder / program if "/" in program else shutil.which(program, path=launch.env["PATH"])
    script = folder / next((word for word in arguments if not word.startswith("-")), "")
    return [folder, Path(found or folder), script if os.path.isfile(script) else folder]  # noqa: PTH113
