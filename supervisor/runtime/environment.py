"""Every read of the process's environment. Light, because client commands import it too."""

import os
from collections.abc import Iterable

from supervisor.runtime.urls import is_this_machine

# What a child needs to find programs, speak the user's language and reach the network.
_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ"),
    *("LANG", "LC_ALL", "LC_CTYPE", "SSL_CERT_FILE", "SSL_CERT_DIR"),
)


def variable(name: str) -> str | None:
    """A variable's value without surrounding white space, or None if that leaves nothing."""
    return os.environ.get(name, "").strip() or None


def variables(names: Iterable[str]) -> dict[str, str]:
    """Those of the named variables that are set, unchanged."""
    return {name: os.environ[name] for name in names if name in os.environ}


def names() -> list[str]:
    return list(os.environ)


def inherited() -> dict[str, str]:
    """The short allowlist that every child gets."""
    return variables(_INHERITED)


def proxy_for(scheme: str, host: str) -> str | None:
    """The outbound proxy that HTTPS_PROXY, HTTP_PROXY and NO_PROXY choose."""
    import urllib.request  # This is slow to import, but httpx has done so for any caller.

    if is_this_machine(host) or urllib.request.proxy_bypass(host):
        return None
    proxy = urllib.request.getproxies().get(scheme)
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"
