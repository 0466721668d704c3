"""Talking to a running supervisor."""

import contextlib
import functools
import json
import re
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

import click
import httpx

from supervisor.cli.output import FAILED, UNREACHABLE, Failure, spinner
from supervisor.names import CONTROL_PREFIX, DEFAULT_PORT, FLOW_HEADER
from supervisor.protocol.mcp.results import structured, text_of
from supervisor.runtime.environment import variable
from supervisor.runtime.types import Json

P = ParamSpec("P")

Show = Callable[[str], None]

_EVENTS = "text/event-stream"
_CONNECT_SECONDS = 10.0


class Client:
    def __init__(self, url: str, machine: str | None) -> None:
        try:
            parsed = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL:
            parsed = httpx.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
            raise click.BadParameter("it must look like http://host:port", param_hint="--url")
        self._origin = f"{parsed.scheme}://{parsed.netloc.decode()}"
        token = variable("SUPERVISOR_TOKEN")
        headers = {"authorization": token and f"Bearer {token}", "fly-force-instance-id": machine}
        if not all(re.fullmatch("[ -~]*", value or "") for value in headers.values()):
            raise click.UsageError("SUPERVISOR_TOKEN and --machine must be one line of ASCII.")
        self._http = httpx.Client(
            headers={name: value for name, value in headers.items() if value},
            base_url=self._origin + CONTROL_PREFIX,
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            verify=parsed.scheme == "https",  # loading the certificates is slow
            trust_env=parsed.scheme == "https",  # a proxy has no way to our loopback
        )

    def close(self) -> None:
        self._http.close()

    def get(self, path: str) -> Json:
        return self._request("GET", path)

    def call(self, tool: str, arguments: Json | None = None, show: Show | None = None) -> Json:
        """A tool's structured result, or else its whole result. `show` gets its progress."""
        params: Json = {"name": tool, "arguments": arguments or {}}
        if show:
            params["_meta"] = {"progressToken": 1}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        with contextlib.ExitStack() as waiting:
            waiting.enter_context(spinner(f"waiting for {tool}"))

            def stop_spinning_and_show(text: str) -> None:
                waiting.close()
                assert show is not None
                show(text)

            answer = self._request(
                "POST", "/mcp", request, stop_spinning_and_show if show else None
            )
        if "error" in answer:
            raise Failure(FAILED, answer["error"]["message"])
        result: Json = answer["result"]
        if result.get("isError"):
            raise Failure(FAILED, text_of(result) or f"{tool} failed, and did not say why.")
        return structured(result) or result

    def _request(
        self, method: str, path: str, body: Json | None = None, show: Show | None = None
    ) -> Json:
        headers = {"accept": f"application/json, {_EVENTS}"} if show else {}
        content = body and json.dumps(body)
        try:
            with self._http.stream(
                method, path, content=content or None, headers=headers
            ) as response:
                if show and response.headers.get("content-type") == _EVENTS:
                    return self._follow(response, show)
                response.read()
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Failure(
                UNREACHABLE,
                f"Cannot reach {self._origin}: {error}. "
                "Start it with `supervisor serve`, or name another with --url.",
            ) from None
        except httpx.HTTPError as error:
            raise Failure(UNREACHABLE, f"The connection to {self._origin} broke: {error}") from None
        return self._read(response)

    def _follow(self, response: httpx.Response, show: Show) -> Json:
        rest = b""
        for chunk in response.iter_bytes():
            *lines, rest = (rest + chunk).split(b"\n")
            for message in (json.loads(line[5:]) for line in lines if line.startswith(b"data:")):
                match message:
                    case {"method": "notifications/progress", "params": {"message": str(text)}}:
                        show(text)
                    case {"method": method, "id": ident}:
                        refusal = {"code": -32601, "message": f"The command line has no {method}."}
                        self._http.post(
                            "/mcp", json={"jsonrpc": "2.0", "id": ident, "error": refusal}
                        )
                    case {"id": _}:
                        return dict(message)
        raise Failure(UNREACHABLE, f"The connection to {self._origin} ended without an answer.")

    def _read(self, response: httpx.Response) -> Json:
        try:
            answer: Json = response.json()
        except ValueError:
            answer = {}
        if FLOW_HEADER.decode() not in response.headers or not answer:
            raise Failure(
                UNREACHABLE,
                f"{self._origin} answered {response.status_code}, but not as a supervisor does. "
                "Check --url.",
            )
        if response.is_error and "detail" in answer:
            raise Failure(UNREACHABLE, f"{answer['detail']} ({answer['code']})")
        return answer


def with_client(command: Callable[Concatenate[Client, P], None]) -> Callable[..., None]:
    """Give a command the options that choose a server, and a client for it."""

    @click.option(
        "--url",
        default=f"http://localhost:{DEFAULT_PORT}",
        envvar="SUPERVISOR_URL",
        show_default=True,
        show_envvar=True,
        help="The supervisor's address.",
    )
    @click.option("--machine", metavar="ID", help="On Fly.io, the Machine to talk to.")
    @functools.wraps(command)
    def run(url: str, machine: str | None, **arguments: Any) -> None:
        with contextlib.closing(Client(url, machine)) as client:
            command(client, **arguments)  # type: ignore[call-arg]

    return run
