"""Keeping an ACP agent from taking a prompt as a command to its own program. Pure.

A command can change the mode or run a shell, and the agent asks nobody about it.
"""

import re

# Agents trim a prompt first, each by its own idea of white space. Gemini CLI takes `$` as well.
_SPACE = r"[\s\x00-\x1f\u180e\u200b-\u200f\u2060\ufeff]*"
_MAY_BE_COMMAND = re.compile(_SPACE + r"[/$]")
_PLAINLY_COMMAND = re.compile(_SPACE + r"/[A-Za-z][\w:-]*(\s|$)")


def is_meant_as_command(prompt: str) -> bool:
    """Whether it begins like `/init`, and not like a path, a comment or a line from a shell."""
    return _PLAINLY_COMMAND.match(prompt) is not None


def as_plain_text(prompt: str) -> str:
    """Put a word before a prompt that any agent might take as a command.

    Agents have commands that they do not announce, and some names have slashes in them. So even a
    path counts.
    """
    return f"Task: {prompt}" if _MAY_BE_COMMAND.match(prompt) else prompt
