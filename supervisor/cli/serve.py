"""The command that runs the server."""

from pathlib import Path

import click

from supervisor.cli.output import USAGE, Failure
from supervisor.errors import SupervisorError


@click.command()
@click.option("--host", help="The address to listen on. Default: 127.0.0.1; on Fly.io 0.0.0.0.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: PORT, else 8080.")
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    help="The settings. Default: SUPERVISOR_CONFIG, else supervisor.toml if it exists.",
)
def serve(host: str | None, port: int | None, config: Path | None) -> None:
    """Run the supervisor and its agent, until halted."""
    from supervisor.server.listener import listen
    from supervisor.settings.load import load_settings

    try:
        settings = load_settings(config)
        host = host or ("0.0.0.0" if settings.fly_app else "127.0.0.1")
        # Before the slow imports: early clients then wait in the queue, and are not refused.
        listener = listen(host, settings.port if port is None else port)

        from supervisor.app import create_app
        from supervisor.server.run import run

        app = create_app(settings)
    except SupervisorError as error:
        raise Failure(USAGE, str(error)) from None
    run(app, app.dispatch, listener, settings)
