"""The command that runs the server."""

from pathlib import Path

import click

from supervisor.cli.options import config_option, settings_errors


@click.command()
@click.option("--host", help="The address to listen on. Default: 127.0.0.1; on Fly.io 0.0.0.0.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: PORT, else 8080.")
@click.option("--preset", metavar="NAME", help="Run claude, codex, gemini, opencode or demo.")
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

        from supervisor.app import create_app
        from supervisor.door.server.run import run

        app = create_app(settings)
    run(app, app.dispatch, listener, settings)
