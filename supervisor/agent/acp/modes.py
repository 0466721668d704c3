"""Which of an agent's modes ask before they act. Pure."""

from supervisor.agent.acp.choices import Choice
from supervisor.agent.presets import Preset

# What the agents that we know call such a mode, which is the best guess for one that we do not.
_USUAL = ("default", "read-only", "ask", "manual", "plan")


def asks(mode: str | None, preset: Preset | None) -> bool:
    """An agent that has no modes is taken at its word."""
    return mode is None or mode in (preset.asking_modes if preset else _USUAL)


def asking_mode(choice: Choice, preset: Preset | None) -> str | None:
    """The mode to put a session in so that it asks, or None to leave it as it is."""
    if preset and preset.asking_mode in choice.offered:
        return preset.asking_mode
    if asks(choice.current, preset):
        return None
    return next((mode for mode in _USUAL if mode in choice.offered), None)
