"""Giving a command its client, and turning the client's errors into exit statuses."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec

import click
import httpx
from click.core import ParameterSource

from supervisor import client
from supervisor.cli.output import FAILED, UNREACHABLE, Failure, spinner
from supervisor.client.calls import OnProgress
from supervisor.client.connection import DEFAULT_URL, origin_of
from supervisor.runtime.environment import variable
from supervisor.runtime.types import Json

P = ParamSpec("P")


class Client(client.Client):
    """On a terminal, it shows a spinner until a call gives its first sign of life."""

    spins = True  # A command that draws on the terminal itself turns this off.

    def call(
        self, tool: str, arguments: Json | None = None, on_progress: OnProgress | None = None
    ) -> Json:
        with contextlib.ExitStack() as waiting:
            if self.spins:
                waiting.enter_context(spinner(f"waiting for {tool}"))

            def stop_spinning_and_show(text: str) -> None:
                waiting.close()
                if on_progress:
                    on_progress(text)

            return super().call(tool, arguments, on_progress and stop_spinning_and_show)


def with_client(command: Callable[Concatenate[Client, P], None]) -> Callable[..., None]:
    """Give a command the options that choose a server, and a client for it."""

    @click.option(
        "--url",
        default=DEFAULT_URL,
        envvar="SUPERVISOR_URL",
        show_default=True,
        show_envvar=True,
        help="The supervisor's address.",
    )
    @click.option("--machine", metavar="ID", help="On Fly.io, the Machine to talk to.")
    @click.option("--agent", metavar="NAME", help="An agent of the fleet, in place of --url.")
    @functools.wraps(command)
    def run(url: str, machine: str | None, agent: str | None, **arguments: Any) -> None:
        url, token = (url, variable("SUPERVISOR_TOKEN")) if agent is None else _in_fleet(agent)
        with _connect(url, token, machine) as connected, _exit_statuses(agent):
            command(connected, **arguments)  # type: ignore[call-arg]

    return run


def _in_fleet(agent: str) -> tuple[str, str]:
    from supervisor.cli.fleet_access import address_and_token

    if click.get_current_context().get_parameter_source("url") is ParameterSource.COMMANDLINE:
        raise click.UsageError("Give --agent or --url, not both.")
    return address_and_token(agent)


def _connect(url: str, token: str | None, machine: str | None) -> Client:
    try:
        origin = origin_of(url)
    except ValueError:
        raise click.BadParameter("it must look like http://host:port", param_hint="--url") from None
    try:
        return Client(origin, token, machine=machine)
    except ValueError:
        message = "SUPERVISOR_TOKEN and --machine must be one line of ASCII."
        raise click.UsageError(message) from None


@contextlib.contextmanager
def _exit_statuses(agent: str | None) -> Iterator[None]:
    try:
        yield
    except client.ToolError as error:
        raise Failure(FAILED, str(error)) from None
    except client.ClientError as error:
        cure = _cure(error) if agent is None else _cure_in_fleet(error, agent)
        raise Failure(UNREACHABLE, f"{error} {cure}".strip()) from None


def _cure(error: client.ClientError) -> str:
    if isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout):
        return "Start it with `supervisor serve`, or name another with --url."
    return "Check --url." if isinstance(error, client.NotASupervisor) else ""


def _cure_in_fleet(error: client.ClientError, agent: str) -> str:
    if isinstance(error, client.Refused) and error.status == 401:
        return f"If SUPERVISOR_TOKEN has changed, run: supervisor fleet update --rekey {agent}"
    is_down = isinstance(error, client.Unreachable)
    return f"To find out why, run: supervisor fleet start {agent}" if is_down else ""
