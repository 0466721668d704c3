"""Signing in, when an ACP agent asks for that."""

import re
from typing import Any

from supervisor.agent.presets import Preset
from supervisor.protocol.acp import objects_in
from supervisor.runtime.errors import RpcError
from supervisor.runtime.types import Json

_AUTH_REQUIRED = -32000
_BY_KEY = re.compile("key|token|env", re.IGNORECASE)
# These would open a browser, or wait on a terminal that the agent does not have.
_INTERACTIVE = re.compile("oauth|log.?in|browser|terminal|chat.?gpt|device|sso", re.IGNORECASE)


def is_needed(error: RpcError) -> bool:
    return error.code == _AUTH_REQUIRED


def methods_to_try(offered: Any, preset: Preset | None, named: str | None) -> list[str]:
    """The ids of the methods that need nobody at hand, those that use a key first."""
    if named:
        return [named]
    methods = _methods(offered)
    if preset:  # Some agents change the user's own settings when they are told to sign in.
        return [method["id"] for method in methods if method["id"] == preset.sign_in_method]
    unattended = [
        method["id"]
        for method in methods
        if not _INTERACTIVE.search(f"{method['id']} {method.get('type', '')}")
    ]
    return sorted(unattended, key=lambda ident: not _BY_KEY.search(ident))


def cure(offered: Any, preset: Preset | None) -> str:
    if preset:
        return preset.login_cure
    ways = "; ".join(
        f"{method['id']} ({method.get('description') or method.get('name') or 'no description'})"
        for method in _methods(offered)
    )
    return "Sign in with the agent's own program, or hand it a key by [agent] pass_env." + (
        ways and f" [agent] auth_method chooses among its methods: {ways[:1000]}."
    )


def _methods(offered: Any) -> list[Json]:
    return [each for each in objects_in(offered) if isinstance(each.get("id"), str)]
