"""Which prompts an ACP agent would take as a command to its own program. Pure."""

import re

# Agents trim a prompt first, each by its own idea of white space. Gemini CLI takes `$` as well.
_COMMAND = re.compile(r"[\s\x00-\x1f\u180e\u200b-\u200f\u2060\ufeff]*[/$]")


def may_be_command(prompt: str) -> bool:
    """A command can change the mode or run a shell, and the agent asks nobody about it.

    Agents have commands that they do not announce, and some names have slashes in them. So all
    that begins like one counts, even a path.
    """
    return _COMMAND.match(prompt) is not None
