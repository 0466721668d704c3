"""Recognising a shell's script in a command, and putting values into it only as data. Pure."""

import re
import shlex
from collections.abc import Callable, Sequence

_SHELL_AND_OPTIONS = re.compile(r"(?:^|[ /])(?:ba|da|a|k|z)?sh(?: -[\w-]+)* -[a-z]*c[a-z]*$")
_OPERATORS = frozenset({"&&", "||", ";", "|"})
_BEFORE_OPEN_QUOTE = re.compile(r"""(?s)(?:[^'"\\]|\\.?|'[^']*'|"(?:\\.|[^"\\])*")*""")
# The first alternative is what only a client fills in. The second is a variable for either.
_PLACEHOLDER = re.compile(
    r"\$?\{(?:env|localEnv|input|config|command|file)[:.][^{}]+\}"
    r"|\$\{(?:workspace\w+|cwd|userHome|pathSeparator|/|[A-Z_][A-Z0-9_]*)\}"
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=", re.ASCII)


def split_command_line(line: str) -> list[str]:
    """The words of a command that does what a shell would do with `line`. Raises `ValueError`."""
    words = shlex.split(line)
    if _OPERATORS.intersection(words):
        return ["sh", "-c", line]
    return ["env", *words] if words and _ASSIGNMENT.match(words[0]) else words


def takes_a_script(words: Sequence[str]) -> bool:
    """Whether the argument after these words is a script, as it is after `bash -lc`."""
    return _SHELL_AND_OPTIONS.search(" ".join(words)) is not None


def fill_in_script(script: str, shell_word: Callable[[str], str]) -> str:
    """Replace each placeholder with the quoted word that `shell_word` makes of it.

    The shell's own expansions, such as `${1}` and `${name%.txt}`, are left as they are.
    """

    def replace(found: re.Match[str]) -> str:
        before = script[: found.start()]
        closed = _BEFORE_OPEN_QUOTE.match(before)
        assert closed
        open_quote = before[closed.end() :][:1]
        return f"{open_quote}{shell_word(found[0])}{open_quote}"

    return _PLACEHOLDER.sub(replace, script)
