"""The command that runs the server."""

import contextlib
import logging
import re
import shlex
import shutil
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from supervisor.cli.output import config_option, settings_errors
from supervisor.door.server.listener import PortInUse, held_addresses, listen_on_all_of_localhost
from supervisor.names import DEFAULT_PORT
from supervisor.runtime.environment import variable
from supervisor.runtime.errors import SettingsError
from supervisor.runtime.imports import lean_imports, no_pydantic_plugins
from supervisor.settings.file import parse_settings, read_settings_file, settings_file

if TYPE_CHECKING:
    from supervisor.settings.model import Settings

log = logging.getLogger(__name__)

_PORTS_TRIED = 100

preset_option = click.option(
    "--preset", metavar="NAME", help="The agent: claude, codex, gemini, opencode or demo."
)


@click.command()
@click.option("--host", help="The address to listen on. Default: 127.0.0.1; on Fly.io 0.0.0.0.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: PORT, else 8080 or the next.")
@preset_option
@config_option
def serve(host: str | None, port: int | None, preset: str | None, config: Path | None) -> None:
    """Run the supervisor and its agent, until halted."""
    # Early clients then wait in the kernel's queue, and are not refused, while all else loads.
    listeners = _listen_early(host, port, config)
    with settings_errors(), lean_imports(), no_pydantic_plugins():
        from supervisor.project.servers import Registration, Server

        registration = Registration()
        click.get_current_context().call_on_close(registration.close)
        if listeners:
            with contextlib.suppress(OSError):  # The app tries again, and says what is wrong.
                registration.publish(Server(str(Path.cwd()), held_addresses(listeners)))

        from supervisor.app import App
        from supervisor.door.server.run import run
        from supervisor.runtime.logs import configure_logging
        from supervisor.runtime.urls import with_port

        settings = _load(config, preset)
        asked = settings.port if port is None and "port" in settings.model_fields_set else port
        listeners = listeners or _listen(host, asked)
        app = App(settings, registration)
    configure_logging(settings.log, settings.log_format == "json")
    if settings.agent.preset:
        origin = settings.public_origin if settings.token else None
        _say_what_to_type(origin and with_port(origin, settings.mcp_port), bool(settings.token))
    run(app, app.dispatch, listeners, settings)


def _load(config: Path | None, preset: str | None) -> "Settings":
    from supervisor.project.trust import Untrusted
    from supervisor.settings.load import load_settings

    while True:
        try:
            return load_settings(config, preset=preset)
        except Untrusted as refusal:
            from supervisor.cli.setup import ask_to_trust

            ask_to_trust(refusal)


def _listen_early(host: str | None, port: int | None, config: Path | None) -> list[socket.socket]:
    """Listen before the settings are checked. Any trouble is left for that check to report."""
    with contextlib.suppress(SettingsError, OSError):
        if port is not None:
            return _listen(host, port)
        if (file := settings_file(config)).exists() and not file.is_file():
            return []  # It may be a pipe, which can be read only once.
        written = variable("PORT") or parse_settings(read_settings_file(config), file).get("port")
        if written is None:
            return _listen(host, None)
        if re.fullmatch("[1-9][0-9]{0,4}", str(written)) and int(written) <= 65535:
            return _listen(host, int(written))
    return []


def _listen(host: str | None, port: int | None) -> list[socket.socket]:
    """With no `port`, take the usual one, or the next if another of the user's servers has that."""
    try:
        return listen_on_all_of_localhost(_host(host), DEFAULT_PORT if port is None else port)
    except PortInUse:
        from supervisor.project.servers import running_servers

        if port is None and any(server.port == DEFAULT_PORT for server in running_servers()):
            for later in range(DEFAULT_PORT + 1, DEFAULT_PORT + _PORTS_TRIED):
                with contextlib.suppress(PortInUse):
                    return listen_on_all_of_localhost(_host(host), later)
        raise


def _host(given: str | None) -> str:
    return given or ("0.0.0.0" if variable("FLY_APP_NAME") else "127.0.0.1")


def _say_what_to_type(url: str | None, needs_token: bool) -> None:
    # After `scripts/serve`, the program is in a virtual environment that nobody has activated.
    ours, found = Path(sys.executable).with_name("supervisor"), shutil.which("supervisor")
    on_path = not ours.exists() or (found is not None and ours.samefile(found))
    command = ["supervisor" if on_path else str(ours), "run", *(["--url", url] if url else [])]
    log.info(
        "to give the agent a task, type in another terminal%s%s: %s",
        "" if url else " in this folder",
        " that has SUPERVISOR_TOKEN" if needs_token else "",
        shlex.join([*command, "make a page that says hello, and serve it"]),
    )
