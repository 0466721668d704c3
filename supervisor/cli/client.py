"""Giving a command its client, and turning the client's errors into exit statuses."""

import contextlib
import enum
import functools
import itertools
import math
import queue
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

import click
import httpx
from click.core import ParameterSource

from supervisor import client
from supervisor.cli.output import (
    FAILED,
    UNREACHABLE,
    USAGE,
    Failure,
    spinner,
)
from supervisor.client import Event
from supervisor.client.connection import DEFAULT_URL, origin_of
from supervisor.names import DEFAULT_PORT
from supervisor.project.servers import (
    Server,
    StillStarting,
    running_servers,
    server_at,
    servers_for,
)
from supervisor.runtime.environment import variable
from supervisor.runtime.types import Json

_MAX_WAITING = 64
P = ParamSpec("P")


class CommandClient(client.Client):
    """On a terminal, it shows a spinner until a call gives its first sign of life."""

    spins = True  # A command that draws on the terminal itself turns this off.

    def call_with_progress(
        self, tool: str, arguments: Json | None, on_progress: Callable[[Json], None] | None
    ) -> Json:
        with contextlib.ExitStack() as waiting:
            if self.spins:
                waiting.enter_context(spinner(f"waiting for {tool}"))

            def stop_spinning_and_show(told: Json) -> None:
                waiting.close()
                if on_progress:
                    on_progress(told)

            hear = stop_spinning_and_show if on_progress else None
            return super().call_with_progress(tool, arguments, hear)


def with_client(command: Callable[Concatenate[CommandClient, P], None]) -> Callable[..., None]:
    """Give a command the options that choose a server, a client, and its `conversation`'s id."""

    @click.option(
        "--url",
        envvar="SUPERVISOR_URL",
        show_envvar=True,
        help="The supervisor's address. Default: that of this folder's project.",
    )
    @click.option("--machine", metavar="ID", help="On Fly.io, the Machine to talk to.")
    @click.option("--agent", metavar="NAME", help="An agent of the fleet, in place of --url.")
    @functools.wraps(command)
    def run(url: str | None, machine: str | None, agent: str | None, **arguments: Any) -> None:
        if agent is None:
            url, token = url or _find_url(), variable("SUPERVISOR_TOKEN")
        else:
            url, token = _in_fleet(agent)
        with _connect(url, token, machine) as connected, _exit_statuses(agent):
            if arguments.get("conversation") is not None:
                arguments["conversation"] = conversation_named(connected, arguments["conversation"])
            command(connected, **arguments)  # type: ignore[call-arg]

    return run


def own_server() -> Server | None:
    """The running server of the project that the working folder is in."""
    try:
        found = servers_for(Path.cwd())
    except FileNotFoundError:
        raise Failure(USAGE, "The working folder has been deleted. Go to another.") from None
    except StillStarting as error:
        raise Failure(UNREACHABLE, str(error)) from None
    if len(found) > 1:
        raise Failure(USAGE, f"Several servers run for this folder. {_choose_among(found)}")
    return found[0] if found else None


def _find_url() -> str:
    if server := own_server():
        return server.url.replace("//127.0.0.1:", "//localhost:")
    # What has the usual port may also be a container's, or the end of a tunnel.
    try:
        other = server_at("localhost", DEFAULT_PORT)
    except StillStarting as error:
        raise Failure(UNREACHABLE, str(error)) from None
    if other and not other.is_mock:
        raise Failure(UNREACHABLE, f"No supervisor runs for this folder. {_start_one()}")
    return DEFAULT_URL


def _start_one() -> str:
    if others := running_servers():
        return f"Start one here with `supervisor serve`, or use another. {_choose_among(others)}"
    return "Start it with `supervisor serve`, or name another with --url."


def _choose_among(servers: list[Server]) -> str:
    lines = "".join(f"\n  {server.folder}  (--url {server.url})" for server in servers)
    return f"Go to its folder, or give its address:{lines}"


def _in_fleet(agent: str) -> tuple[str, str]:
    from supervisor.cli.fleet_access import address_and_token

    if click.get_current_context().get_parameter_source("url") is ParameterSource.COMMANDLINE:
        raise click.UsageError("Give --agent or --url, not both.")
    return address_and_token(agent)


def _connect(url: str, token: str | None, machine: str | None) -> CommandClient:
    try:
        origin = origin_of(url)
    except ValueError:
        raise click.BadParameter("it must look like http://host:port", param_hint="--url") from None
    try:
        return CommandClient(origin, token, machine=machine)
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
        return _start_one()
    return "Check --url." if isinstance(error, client.NotASupervisor) else ""


def _cure_in_fleet(error: client.ClientError, agent: str) -> str:
    if isinstance(error, client.Refused) and error.status == 401:
        return f"If SUPERVISOR_TOKEN has changed, run: supervisor fleet update --rekey {agent}"
    is_down = isinstance(error, client.Unreachable)
    return f"To find out why, run: supervisor fleet start {agent}" if is_down else ""


def interaction_named(client: CommandClient, ident: str) -> Json:
    """The arguments that name an interaction, where `last` is the newest."""
    if ident == "last":
        if not (newest := client.call("interaction_list", {"limit": 1})["interactions"]):
            raise Failure(FAILED, "There has been no interaction yet.")
        ident = newest[0]["interactionId"]
    return {"interactionId": ident}


def conversation_named(client: CommandClient, name: str) -> str:
    """`last` is the one that was used last. The start of a title does, if no other has it."""
    if re.fullmatch("main|[0-9a-f]{8}", name):
        return name
    listed = client.call("conversation_list")["conversations"]
    closed = client.call("conversation_list", {"closed": True})["conversations"]
    if name == "last":  # If that one is closed, no other may take its place unnoticed.
        if not (used := [r for r in (*listed, *closed) if r["lastInteraction"] or r["createdAt"]]):
            raise Failure(FAILED, "No conversation has been used yet, so none is the last.")
        return str(max(reversed(used), key=_last_use)["conversationId"])
    wanted = " ".join(name.casefold().split())
    for rows, end in itertools.product((listed, closed), (None, len(wanted))):
        found = [row for row in rows if wanted and any(n[:end] == wanted for n in _names_of(row))]
        if len(found) == 1:
            return str(found[0]["conversationId"])
        if found:
            lines = "".join(f"\n  {row['conversationId']}  {row['title']}" for row in found[:10])
            raise Failure(FAILED, f"Several conversations fit {name!r}. Give one's id:{lines}")
    raise Failure(FAILED, f"Unknown conversation {name[:100]!r}. See `supervisor conversations`.")


def _names_of(row: Json) -> list[str]:
    return [" ".join((row[key] or "").casefold().split()) for key in ("title", "branch")]


def _last_use(row: Json) -> tuple[str, float]:
    """Times are in whole seconds, and within one, opening counts as later than a task."""
    task = row["lastInteraction"]
    return (
        (task["startedAt"], int(task["interactionId"]))
        if task
        else (row["createdAt"] or "", math.inf)
    )


class Link(enum.Enum):
    LOST = enum.auto()
    BACK = enum.auto()


class Feed:
    """The events after a cursor, up to and with the first for which `is_last` holds."""

    def __init__(
        self,
        client: CommandClient,
        after: int,
        interaction: str | None,
        is_last: Callable[[Event], bool],
    ) -> None:
        self._items: queue.Queue[Event | Link | Exception] = queue.Queue(_MAX_WAITING)
        self._is_closed = False
        arguments = (client, after, interaction, is_last)
        threading.Thread(target=self._read, args=arguments, daemon=True).start()

    def take(self, seconds: float) -> Event | Link | None:
        """None if nothing comes in time. Raises what the stream has raised."""
        try:
            item = self._items.get(timeout=seconds)
        except queue.Empty:
            return None
        if isinstance(item, Exception):
            raise item
        return item

    def close(self) -> None:
        """The thread ends with its next event."""
        self._is_closed = True
        with contextlib.suppress(queue.Empty):
            while True:
                self._items.get_nowait()

    def _read(
        self,
        client: CommandClient,
        after: int,
        interaction: str | None,
        is_last: Callable[[Event], bool],
    ) -> None:
        events = client.events(after, interaction=interaction, on_outage=self._tell_outage)
        try:
            with contextlib.closing(events):
                for event in events:
                    self._items.put(event)
                    if self._is_closed or is_last(event):
                        return
        except Exception as error:
            self._items.put(error)

    def _tell_outage(self, is_gone: bool) -> None:
        self._items.put(Link.LOST if is_gone else Link.BACK)
