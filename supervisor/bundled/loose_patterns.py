"""Respelling the regular expressions in servers' schemas, so that the library reads them. Pure."""

import re

# The library would compile a POSIX class or a literal in slashes, and then match nothing.
_MISREAD_PATTERN = re.compile(r"\[:[a-z]+:\]|^/\^.*/[a-z]*$")
_PATTERN_PART = re.compile(r"\[\^\]|\[(?:\\.|[^\]\\])*\]|\\[pPu]\{\w*\}|\\.|\{\d*,?\d*\}|[{}]")
_DASH_BESIDE_CLASS = re.compile(r"(\\[wdsWDS])-|-(?=\\[wdsWDS])|(\\.)")
_PATTERN_SPELLINGS = {"[^]": r"[\s\S]", r"\A": "^", r"\Z": "$", r"\z": "$", "{": r"\{", "}": r"\}"}
_ESCAPE = re.compile(r"\\.")
_UNICODE_CLASSES = {r"\w": r"\p{L}\p{N}_", r"\d": r"\p{Nd}"}


def is_misread(pattern: str) -> bool:
    return _MISREAD_PATTERN.search(pattern) is not None


def with_plain_angle_brackets(pattern: str) -> str:
    """JavaScript and Python read an escaped `<` or `>` as itself, but the library as a boundary."""
    return _ESCAPE.sub(lambda found: found[0][1] if found[0][1] in "<>" else found[0], pattern)


def strictly_spelled(pattern: str) -> str:
    """`pattern` without what only Python or JavaScript's lax mode accepts."""

    def respell(found: re.Match[str]) -> str:
        text = _PATTERN_SPELLINGS.get(found[0], found[0])
        if text.startswith("["):
            return _DASH_BESIDE_CLASS.sub(lambda dash: dash[2] or rf"{dash[1] or ''}\-", text)
        return text.replace("{,", "{0,")

    return _PATTERN_PART.sub(respell, pattern)


def with_unicode_classes(pattern: str) -> str:
    """`pattern` with the letters and digits of every script in its classes, as Python has them."""

    def respell(found: re.Match[str]) -> str:
        if found[0] in _UNICODE_CLASSES:
            return f"[{_UNICODE_CLASSES[found[0]]}]"
        return _ESCAPE.sub(lambda escape: _UNICODE_CLASSES.get(escape[0], escape[0]), found[0])

    return _PATTERN_PART.sub(respell, strictly_spelled(pattern))
