"""The command that runs the server."""

import logging
import shlex
import shutil
import sys
from pathlib import Path

import click

from supervisor.cli.options import config_option, settings_errors
from supervisor.names import DEFAULT_PORT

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
    from supervisor.door.server.listener import listen
    from supervisor.settings.load import load_settings

    with settings_errors():
        settings = load_settings(config, preset=preset)
        host = host or ("0.0.0.0" if settings.fly_app else "127.0.0.1")
        # Before the slow imports: early clients then wait in the queue, and are not refused.
        listener = listen(host, settings.port if port is None else port)

        from supervisor.agent.launching import unattended_warning
        from supervisor.app import create_app
        from supervisor.door.server.run import run
        from supervisor.runtime.logs import configure_logging
        from supervisor.runtime.urls import with_port

        app = create_app(settings)
    configure_logging(settings.log, settings.log_format == "json")
    if settings.agent.preset:
        origin = settings.public_origin if settings.token else None
        url = origin and with_port(origin, settings.mcp_port)
        _say_what_to_type(url or _url_of(*listener.getsockname()[:2]), bool(settings.token))
    app.services.agent.warn("unattended", unattended_warning(settings.agent))
    run(app, app.dispatch, listener, settings)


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
