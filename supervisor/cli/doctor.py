"""`supervisor doctor`: run the real thing on a spare port for a moment, and say how it went."""

import asyncio
import contextlib
import itertools
import json
import logging
import os
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import uvicorn
import uvloop

from supervisor.agent.plans import known_agent
from supervisor.app import App
from supervisor.door.server.listener import listen
from supervisor.feature import Check
from supervisor.features.tools.login_store import FILE_NAME as LOGINS_FILE
from supervisor.journal.file import FILE_NAME
from supervisor.names import INPUT_ARGUMENT
from supervisor.runtime import environment
from supervisor.runtime.database import copy_database
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.keepalive import State
from supervisor.runtime.types import Json
from supervisor.settings.load import load_settings
from supervisor.settings.model import ChildSettings, Settings
from supervisor.startup.containment import contain
from supervisor.startup.early import Services

# A machine may need these to reach anything, and a child gets them only by `pass_env`.
PROXY_VARIABLES = tuple(
    spelled
    for name in ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
    for spelled in (name, name.lower())
)
CERTIFICATE_VARIABLES = (
    *("NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("PIP_CERT", "AWS_CA_BUNDLE"),
)


def diagnose(config: Path | None, preset: str | None = None) -> list[Check]:
    logging.disable()
    with contextlib.ExitStack() as stack:
        stack.callback(logging.disable, logging.NOTSET)
        try:
            settings = load_settings(config, preset=preset)
            with _removing_new_folders(settings.state_dir, settings.agent_data_dir):
                contain(settings.model_copy(update={"is_trial": True}))
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            app = App(_for_a_trial(settings, scratch))
        except SupervisorError as error:
            return [Check("settings", False, str(error), "Correct that, and run this again.")]
        checks = [*_check_settings(settings), *uvloop.run(_check_running(app))]
        withheld = dict(_withheld_network_variables(app.services.settings))
        return [check.with_warning(withheld.get(check.check)) for check in checks]


@contextlib.contextmanager
def _removing_new_folders(*folders: Path) -> Iterator[None]:
    """Remove each of these and of their parents that the block makes and leaves empty."""
    paths = {path for folder in folders for path in (folder.absolute(), *folder.absolute().parents)}
    new = [path for path in paths if not os.path.lexists(path)]
    try:
        yield
    finally:
        for path in sorted(new, reverse=True):
            with contextlib.suppress(OSError):
                path.rmdir()


def _for_a_trial(settings: Settings, scratch: Path) -> Settings:
    """It has stores of its own and no services, so it disturbs no running supervisor."""
    scratch.chmod(0o711)
    (state := scratch / "state").mkdir(0o700)
    for file in settings.state_dir.glob("*.sqlite3"):
        if file.name == LOGINS_FILE:  # A refresh in a copy would void the real tokens.
            (state / file.name).symlink_to(file.absolute())
        elif file.name != FILE_NAME:  # The trial must not take up a real conversation.
            copy_database(file, state / file.name)
    agent, home = settings.agent, settings.agent_data_dir
    moved: Json = {"data_dir": scratch / "agent"}
    env = dict(known.trial_variables) if (known := known_agent(agent)) else {}
    if agent.user and home.exists():  # Its login may be there.
        moved["cwd"], env["HOME"] = agent.cwd or home, str(home)
    if agent.user and agent.preset and agent.cwd and not agent.cwd.exists():
        moved["cwd"] = scratch / "workspace"  # Start-up would make the real one.
    moved["env"] = env | agent.env
    changes = {
        "services": (),
        "state_dir": state,
        "agent": agent.model_copy(update=moved),
        "gateway": settings.gateway.model_copy(update={"wait": 3 * settings.gateway.wait}),
        "is_trial": True,
        "log": "warning",
        "webhooks": (),
    }
    return settings.model_copy(update=changes | dict.fromkeys(("idle_timeout", "metrics_port")))


def _check_settings(settings: Settings) -> Iterator[Check]:
    source = settings.file if settings.file and settings.file.exists() else "The defaults"
    mode = "token" if settings.token or settings.runs_commands else "local"
    yield Check("settings", True, f"{source}, in {mode} mode.")

    state = settings.state_dir.absolute()
    nearest = next(folder for folder in (state, *state.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        yield Check("state", False, f"Cannot write {nearest}.", "Set SUPERVISOR_STATE_DIR.")
    named = [
        *(name for child in (settings.agent, *settings.servers) for name in child.pass_env),
        *(provider.key_env for provider in settings.providers),
        *(name for server in settings.servers for name in server.secret_variables),
        *(name for hook in settings.webhooks for name in (hook.url_env, hook.secret_env)),
    ]
    for name in dict.fromkeys(filter(None, named)):
        if environment.variable(name) is None:
            yield Check(
                f"variable {name}", False, "The settings name it, and it is not set.", "Export it."
            )
    if any(INPUT_ARGUMENT in word != INPUT_ARGUMENT for word in settings.agent.command):
        detail = f"{INPUT_ARGUMENT} inside a longer argument is not replaced."
        yield Check("agent command", False, detail, "Make it an argument of its own.")


def _withheld_network_variables(settings: Settings) -> Iterator[tuple[str, str]]:
    """The check of each child that lacks our proxy or certificates, and the line that it needs."""
    children: dict[str, ChildSettings] = {
        f"server {server.name}": server for server in settings.servers if server.command
    }
    if not (settings.is_sandboxed or "demo" in (settings.agent.kind, settings.agent.preset)):
        children["agent"] = settings.agent
    for check, child in children.items():
        is_guarded = check == "agent" and settings.network  # It has our own proxy.
        missing = [
            name
            for name in (*(() if is_guarded else PROXY_VARIABLES), *CERTIFICATE_VARIABLES)
            if environment.variable(name) and name not in (*child.pass_env, *child.env)
        ]
        if missing:
            table = "[agent]" if check == "agent" else "its [[servers]] entry"
            line = f"pass_env = {json.dumps([*child.pass_env, *missing])}"
            told = f"It does not get the supervisor's {', '.join(missing)}."
            yield check, f"{told} If it needs the network, put this under {table}: {line}"


async def _check_running(app: App) -> list[Check]:
    async with _serving(app):
        late = await app.loader.loaded()
        theirs = await asyncio.gather(*(api.checks() for api in late.apis if api.checks))
        return [*await _check_agent(app.services), *itertools.chain(*theirs)]


@contextlib.asynccontextmanager
async def _serving(app: App) -> AsyncIterator[None]:
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(server.serve([listen("127.0.0.1", 0)]))
        yield
        server.should_exit = True


async def _check_agent(services: Services) -> list[Check]:
    agent = services.agent
    agent.load()
    while agent.state is State.LOADING and not agent.error:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    if agent.state is State.DRAINING:
        return [Check("agent", False, "The check was interrupted.", "Run this again.")]
    status = agent.status()
    needs = " ".join(agent.needs())  # Each of them says its own cure.
    warnings = [each for each in status["warnings"] if each != needs]
    checks = [Check("agent needs", False, needs, "Then run this again.")] if needs else []
    if agent.ready:
        tools = f", with {len(agent.mcp.tools)} tools" if agent.mcp else ""
        told = " ".join([f"Of kind {status['kind']}{tools}.", *warnings])
        return [*checks, Check("agent", True, told, warning=bool(warnings))]
    if agent.state is State.LOADING:
        cure = "Fix the provider first."
    elif needs:
        cure = "Give it what it needs first."
    elif services.settings.agent.preset:
        cure = "Correct that, and run this again."
    else:
        cure = "Check its `kind`, and run its `command` by hand."
    return [*checks, Check("agent", False, agent.error or str(agent.why_not_ready()), cure)]
