"""Telling which parts of a command or a URL are secrets, by their names and their shapes. Pure."""

import re

NO_SECRET = "~"  # This can stand in for a part of a text that is not to be judged.

_SECRET_NAME = (
    r"(?:key|api.?keys|token|secret|passw(?:or)?d|passphrase|credentials?|authorization|cookie"
    r"|(?<![a-z])(?:pat|pass|pwd|sig|signature|auth|bearer))"
)
_NAMED = re.compile(rf"(?i){_SECRET_NAME}$")
_LABELLED = re.compile(
    rf"""(?ix) {_SECRET_NAME} \\?["']? \s*[:=]\s* (?!bearer\s)[^\s/.~] | \bbearer\s+[^\s~]
    | (?<!\S)--[\w-]*{_SECRET_NAME} \s+ [^\s/.~-]  # An option and its value are in one argument.
    | ://[^/@\s]*:(?!~@)[^/@\s]+@ | https?://(?!~@)[^/:@\s]+@  # A URL has a password or a token.
    | :(?!~@)[^/@\s]+@(?:tcp|unix)\(  # Go's MySQL driver writes a password so.
    """
)
_KNOWN_PREFIX = re.compile(r"(?<![\w-])(?:sk-|[sr]k_|gh[pousr]_|github_pat_|glpat-|xox.-)[\w-]{12}")
# A run after `@`, `#` or `sha256:` is a commit or a digest.
_LONG_RUN = re.compile(r"(?<![A-Za-z0-9@#])(?<!sha256:)[A-Za-z0-9]{20,}")
_BASE64 = re.compile(r"(?=.*\d)(?=.*[A-Z])(?=.*[^/]{16})[A-Za-z0-9+/]{32,}=*")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def names_a_secret(name: str) -> bool:
    """Whether an option, a variable or a parameter of this name takes a secret."""
    return _NAMED.search(name) is not None


def holds_a_secret(text: str) -> bool:
    if _LABELLED.search(text) or _KNOWN_PREFIX.search(text):
        return True
    runs = _LONG_RUN.findall(text)
    looks_random = _UUID.search(text) or any(re.search(r"\d", run) for run in runs)
    return bool(looks_random) and not is_path(text)


def is_path(text: str) -> bool:
    return text.startswith(("/", "./", "../", "~/")) and not _BASE64.fullmatch(text)
