"""What start-up does and checks so that children with users of their own stay contained."""

from supervisor.child.users import User, find_user, give_folder, refuse_reach
from supervisor.errors import SettingsError
from supervisor.settings.model import Settings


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
    ours = [state, *state.iterdir(), *filter(None, [settings.file, settings.discovery.card])]
    refuse_reach(user, ours)
    give_folder(data, user)
    return user
