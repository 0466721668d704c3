"""From a child's settings to what is launched."""

import os
import re
import sysconfig
from pathlib import Path
from urllib.parse import urlsplit

from supervisor.runtime import environment
from supervisor.runtime.launch import Launch
from supervisor.runtime.urls import is_this_machine
from supervisor.runtime.users import find_user
from supervisor.settings.model import ChildSettings, Settings


def plan_launch(name: str, settings: ChildSettings, home: Path | None = None) -> Launch:
    """A child's environment is a short allowlist, plus what its settings name.

    `home` is where a child with a user of its own lives and works, unless `cwd` says otherwise.
    """
    env, cwd = environment.inherited(), settings.cwd
    # Programs installed beside the supervisor are found even if its venv is not activated.
    env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    user = find_user(settings.user) if settings.user else None
    if user:
        env |= {"HOME": str(home or user.home), "USER": user.name, "LOGNAME": user.name}
        cwd = cwd or home
    passed = environment.variables(settings.pass_env)
    env |= passed | settings.env
    return Launch(name, settings.command, cwd, user, env, tuple(passed.values()))


def own_secrets(settings: Settings) -> list[str]:
    """The supervisor's token, and the keys that it holds for others."""
    names = [
        settings.repo.token_env,
        *(each.key_env for each in settings.providers),
        *(name for server in settings.servers for name in server.secret_variables),
    ]
    names += (name for hook in settings.webhooks for name in (hook.url_env, hook.secret_env))
    token = [settings.token.get_secret_value()] if settings.token else []
    return [*token, *environment.variables(filter(None, names)).values()]


def placeholder_keys(settings: Settings) -> set[str]:
    """A model server on this machine takes any key, so people give it a word, which is no secret.

    Hiding that word would take it out of the model's own text.
    """
    local = (p for p in settings.providers if is_this_machine(urlsplit(p.url).hostname or ""))
    keys = environment.variables(provider.key_env for provider in local if provider.key_env)
    return {key for key in keys.values() if re.fullmatch(r"[A-Za-z_ -]{1,24}", key)}
