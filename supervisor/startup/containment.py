"""What start-up does and checks so that children with users of their own stay contained."""

from pathlib import Path

from supervisor.runtime.errors import SettingsError
from supervisor.runtime.own_code import exposed_code, shut_out_foreign_modules
from supervisor.runtime.users import User, find_user, first_within_reach, give_folder, refuse_reach
from supervisor.settings.launches import plan_launch
from supervisor.settings.model import ServerSettings, Settings
from supervisor.startup.server_code import code_paths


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
    launch = plan_launch(server.name, server)
    code = code_paths(launch.command, (launch.cwd or Path()).absolute(), launch.env)
    if path := first_within_reach(agent, code):
        raise SettingsError(
            f"The user {agent.name} can write {path}, and so choose the code that the server "
            f"{server.name} runs as {server.user}. Take that right away, or move the server's "
            "code elsewhere."
        )
