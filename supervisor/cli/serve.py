"""The command that runs the server."""

import contextlib
import logging
import re
import shlex
import shutil
import socket
import sys
from pathlib import Path

import click

from supervisor.cli.options import config_option, settings_errors
from supervisor.door.server.listener import listen
from supervisor.names import DEFAULT_PORT
from supervisor.runtime.environment import variable
from supervisor.runtime.errors import SettingsError
from supervisor.runtime.imports import lean_imports, no_pydantic_plugins
from supervisor.settings.file import read_settings_file, settings_file

log = logging.getLogger(__name__)

preset_option = click.option(
    "--preset", metavar="NAME", help="The agent: claude, codex, gemini, opencode or demo."
)


@click.command()
@click.option("--host", help="The address to listen on. Default: 127.0.0.1; on Fly.io 0.0.0.0.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: PORT, else 8080.")
@preset_option
@config_option
def serve(host: str | None, port: int | None, preset: str | None, config: Path | None) -> None:
    """Run the supervisor and its agent, until halted."""
    # Early clients then wait in the kernel's queue, and are not refused, while all else loads.
    listener = _listen_early(host, port, config)
    with settings_errors(), lean_imports(), no_pydantic_plugins():
        from supervisor.agent.launching import unattended_warning
        from supervisor.app import create_app
        from supervisor.door.server.run import run
        from supervisor.runtime.logs import configure_logging
        from supervisor.runtime.urls import with_port
        from supervisor.settings.load import load_settings

        settings = load_settings(config, preset=preset)
        listener = listener or listen(_host(host), settings.port if port is None else port)
        app = create_app(settings)
    configure_logging(settings.log, settings.log_format == "json")
    if settings.agent.preset:
        origin = settings.public_origin if settings.token else None
        url = origin and with_port(origin, settings.mcp_port)
        _say_what_to_type(url or _url_of(*listener.getsockname()[:2]), bool(settings.token))
    app.services.agent.warn("unattended", unattended_warning(settings.agent))
    run(app, app.dispatch, listener, settings)


def _listen_early(host: str | None, port: int | None, config: Path | None) -> socket.socket | None:
    """Listen before the settings are checked. Any trouble is left for that check to report."""
    with contextlib.suppress(SettingsError, OSError):
        if port is not None:
            return listen(_host(host), port)
        if (file := settings_file(config)).exists() and not file.is_file():
            return None  # It may be a pipe, which can be read only once.
        written = str(variable("PORT") or read_settings_file(config).get("port", DEFAULT_PORT))
        if re.fullmatch("[1-9][0-9]{0,4}", written) and int(written) <= 65535:
            return listen(_host(host), int(written))
    return None


def _host(given: str | None) -> str:
    return given or ("0.0.0.0" if variable("FLY_APP_NAME") else "127.0.0.1")


def _url_of(host: str, port: int) -> str | None:
    """What a client on this machine must be told, or None if its default is right."""
    if host in ("127.0.0.1", "0.0.0.0", "::"):
        return None if port == DEFAULT_PORT else f"localhost:{port}"
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _say_what_to_type(url: str | None, needs_token: bool) -> None:
    # After `scripts/serve`, the program is in a virtual environment that nobody has activated.
    ours, found = Path(sys.executable).with_name("supervisor"), shutil.which("supervisor")
    on_path = not ours.exists() or (found is not None and ours.samefile(found))
    command = ["supervisor" if on_path else str(ours), "run", *(["--url", url] if url else [])]
    log.info(
        "to give the agent a task, type in another terminal%s: %s",
        " that has SUPERVISOR_TOKEN" if needs_token else "",
        shlex.join([*command, "make a page that says hello, and serve it"]),
    )
