"""Telling which parts of a command or a URL are secrets, by their names and their shapes. Pure."""

import re
from collections.abc import Sequence

NO_SECRET = "~"  # This can stand in for a part of a text that is not to be judged.

_SECRET_NAME = (
    r"(?:key|api.?keys|token|secret|passw(?:or)?d|passphrase|credentials?|authorization|cookie"
    r"|(?<![a-z])(?:pat|pass|pwd|sig|signature|auth|bearer))"
)
# Go's and Java's options have one dash, and these are no -p with a password after it.
_ENDS_OF_WORDS = r"(?:ort|ath|rofile|roject|roxy|lugins?|refix|rotocol|ackage|retty|rint)\b"
_PASSWORD_OPTIONS = ("-p", "-pw", "-w", "-a")
# What these take there is a package, a port or a folder.
_LAUNCHERS = re.compile(r"(?i)(?:\S*/)?(?:npx|bunx|pnpm|yarn|uvx?|cargo|docker|podman|dotnet)")
_NAMED = re.compile(rf"(?i){_SECRET_NAME}$")
_LABELLED = re.compile(
    rf"""(?ix) {_SECRET_NAME} \\?["']? \s*[:=]\s* (?!bearer\s)[^\s/.~] | \bbearer\s+[^\s~]
    | (?<!\S)--[\w-]*{_SECRET_NAME} \s+ [^\s/.~-]  # An option and its value are in one argument.
    | ://[^/@\s]*:(?!~@)[^/@\s]+@ | https?://(?!~@)[^/:@\s]+@  # A URL has a password or a token.
    | :(?!~@)[^/@\s]+@(?:tcp|unix)\(  # Go's MySQL driver writes a password so.
    | (?<![\w/.:@-])\w+/(?!~@)[^/@\s]+@(?://|[\w.-]+:\d+[:/])  # And Oracle's clients so.
    | (?<!\S)(?:-u\s*|--user[\s=])(?!\d+:)[\w.@-]+:[^\s~]  # And curl so.
    | (?<!\S)-p(?!{_ENDS_OF_WORDS}|[\d.:]+(?:/\w+)?(?!\S))[^\s/.~=]  # And MySQL's clients so.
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


def may_be_a_password(earlier: Sequence[str], text: str) -> bool:
    """Whether an argument is a password by its short option. `earlier` has the words before it."""
    option = earlier[-1] if earlier else ""
    if option in ("-u", "--user"):
        return holds_a_secret(f"{option} {text}")
    if option not in _PASSWORD_OPTIONS or re.fullmatch(r"[\d.:]+(?:/\w+)?|\.", text):
        return False
    between = {word for word in earlier[1:] if not word.startswith("-")}
    return not (_LAUNCHERS.fullmatch(earlier[0]) and between <= {"run", "compose", "exec", "dlx"})


def holds_a_secret(text: str) -> bool:
    if _LABELLED.search(text) or _KNOWN_PREFIX.search(text):
        return True
    runs = _LONG_RUN.findall(text)
    looks_random = _UUID.search(text) or any(re.search(r"\d", run) for run in runs)
    return bool(looks_random) and not is_path(text)


def is_path(text: str) -> bool:
    return text.startswith(("/", "./", "../", "~/")) and not _BASE64.fullmatch(text)
