"""What a program can ask of a supervisor: tools, interactions, events and questions."""

import base64
import json
import mimetypes
import os
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Literal, NotRequired, TypedDict, Unpack
from urllib.parse import urlencode

import httpx

from supervisor.client.connection import Connection, Refused, ToolError, Unreachable
from supervisor.protocol import jsonrpc, sse
from supervisor.protocol.interactions import (
    AWAIT,
    CANCEL,
    MAX_ATTACHED_BYTES,
    MAX_ATTACHMENTS,
    START,
)
from supervisor.protocol.mcp.constants import structured, text_of
from supervisor.runtime.errors import RpcError
from supervisor.runtime.textfile import replace_lone_surrogates
from supervisor.runtime.types import Json

OnProgress = Callable[[str], None]
OnOutage = Callable[[bool], None]
_RETRY_SECONDS = 0.25
_SILENT_SECONDS = 60.0  # A stream has heartbeats, so after this long its connection is dead.


class Event(TypedDict):
    seq: int
    time: str
    conversationId: str | None
    interactionId: str | None
    kind: str
    data: Json


class Option(TypedDict):
    id: str
    label: str


class Question(TypedDict):
    id: str
    kind: str
    title: str
    detail: str
    options: list[Option]
    schema: NotRequired[Json]
    conversationId: str | None
    interactionId: str | None
    expiresAt: str


class Comment(TypedDict):
    path: str
    line: NotRequired[int]
    quote: NotRequired[str]
    text: str


class Extras(TypedDict, total=False):
    """What can go with a prompt. An attachment is a file's path, or its name and its content."""

    attachments: Sequence[str | os.PathLike[str] | tuple[str, bytes]]
    comments: Sequence[Comment]
    request_id: str | None


class TaskOptions(Extras, total=False):
    conversation: str | None
    mode: str | None
    timeout: float | None


class Client(Connection):
    """A supervisor at `url`, with its token if it wants one. Methods raise a `ClientError`."""

    def run(self, text: str, **options: Unpack[TaskOptions]) -> Json:
        """Start an interaction and wait for its result, which holds its `value`."""
        return self.wait(self.start(text, **options))

    def start(
        self,
        text: str,
        *,
        conversation: str | None = None,
        mode: str | None = None,
        timeout: float | None = None,
        **extras: Unpack[Extras],
    ) -> str:
        """Start an interaction, and return its id."""
        wishes = given(conversationId=conversation, mode=mode, timeoutSeconds=timeout)
        started = self.call(START, said(text, **extras) | wishes)
        if "interactionId" not in started:
            raise ToolError(f"The agent's {START} returned no interactionId.")
        ident: str = started["interactionId"]
        return ident

    def steer(self, interaction: str, text: str, **extras: Unpack[Extras]) -> Json:
        """Correct a running task. If `steered` is false, `interactionId` is the next prompt's."""
        return self.call("interaction_steer", said(text, **extras) | {"interactionId": interaction})

    def wait(self, interaction: str, on_progress: OnProgress | None = None) -> Json:
        """An interaction's result. Raises `ToolError` if it was rejected or cancelled."""
        return self.call(AWAIT, {"interactionId": interaction}, on_progress)

    def cancel(self, interaction: str) -> Json:
        return self.call(CANCEL, {"interactionId": interaction})

    def questions(self) -> list[Question]:
        """All that waits for an answer, oldest first."""
        questions: list[Question] = self.call("question_list")["questions"]
        return questions

    def answer(
        self,
        question: str,
        option: str | None = None,
        *,
        content: Json | None = None,
        reason: str | None = None,
    ) -> Json:
        """Answer with an option's id or, for an `input`, with the filled-in form.

        A denial's `reason` is passed on to the agent.
        """
        arguments = given(id=question, option=option, content=content, reason=reason)
        return self.call("question_answer", arguments)

    def events(
        self,
        after: int | Literal["latest"] = 0,
        *,
        conversation: str | None = None,
        interaction: str | None = None,
        follow: bool = True,
        reconnect_seconds: float = 60,
        on_outage: OnOutage | None = None,
    ) -> Generator[Event, None, None]:
        """Each event after the cursor, once and in order. Without `follow`, only those so far.

        A broken stream is taken up where it stopped, if the supervisor is back within
        `reconnect_seconds`. `on_outage` is told True when it is gone, and False when it is back.
        """
        cursor = self.newest_seq() if after == "latest" else after
        wait = None if follow else 0
        filters = given(conversationId=conversation, interactionId=interaction, wait=wait)
        has_connected, gone_since = False, None
        while True:
            path = f"/events?{urlencode({**filters, 'after': cursor})}"
            try:
                with self.stream("GET", path, timeout=_SILENT_SECONDS) as response:
                    if gone_since is not None and on_outage:
                        on_outage(False)
                    has_connected, gone_since = True, None
                    for event in self._events_in(response):
                        cursor = event["seq"]
                        yield event
                if not follow:
                    return
            except (Unreachable, Refused) as error:
                if not has_connected or (isinstance(error, Refused) and error.status != 503):
                    raise
                if gone_since is None:
                    gone_since = time.monotonic()
                    if on_outage:
                        on_outage(True)
                elif time.monotonic() - gone_since > reconnect_seconds:
                    raise
            time.sleep(_RETRY_SECONDS)

    def newest_seq(self) -> int:
        """The cursor from which `events` gives only what has not happened yet."""
        return int(self.call("event_list", {"after": "latest"})["next"])

    def call(
        self, tool: str, arguments: Json | None = None, on_progress: OnProgress | None = None
    ) -> Json:
        """Any tool's structured result, or its whole result if it has none."""
        return self.call_with_progress(
            tool, arguments, on_progress and (lambda told: on_progress(told["message"]))
        )

    def call_with_progress(
        self, tool: str, arguments: Json | None, on_progress: Callable[[Json], None] | None
    ) -> Json:
        """Like `call`, and `on_progress` gets all of each notification."""
        params: Json = {"name": tool, "arguments": arguments or {}}
        headers = {"content-type": "application/json"}
        if on_progress:
            params["_meta"] = {"progressToken": 1}
            headers["accept"] = f"application/json, {sse.MEDIA_TYPE}"
        try:
            request = _encode(jsonrpc.Request(1, "tools/call", params))
        except (TypeError, ValueError, RecursionError) as error:
            raise ToolError(f"The arguments cannot be sent as JSON: {error}") from None
        with self.stream("POST", "/mcp", content=request, headers=headers) as response:
            result = self._outcome(response, on_progress)
        if isinstance(result, RpcError):
            raise ToolError(str(result))
        if result.get("isError"):
            raise ToolError(text_of(result) or f"{tool} failed, and did not say why.")
        return structured(result) or result

    def _outcome(
        self, response: httpx.Response, on_progress: Callable[[Json], None] | None
    ) -> jsonrpc.Outcome:
        for message in self._messages_in(response):
            match message:
                case jsonrpc.Response(outcome=outcome):
                    return outcome
                case jsonrpc.Notification("notifications/progress", {"message": str()} as told):
                    if on_progress:
                        on_progress(told)
                case jsonrpc.Request() as request:
                    self._refuse(request)
        raise Unreachable(f"The connection to {self.origin} ended without an answer.")

    def _refuse(self, request: jsonrpc.Request) -> None:
        """A tool that asks this client something would otherwise wait for ever."""
        error = RpcError(jsonrpc.METHOD_NOT_FOUND, f"This client has no {request.method}.")
        refusal = _encode(jsonrpc.Response(request.id, error))
        with self.stream("POST", "/mcp", content=refusal) as response:
            response.read()

    def _messages_in(self, response: httpx.Response) -> Iterator[jsonrpc.Message]:
        is_stream = response.headers.get("content-type") == sse.MEDIA_TYPE
        try:
            for data in self._server_events(response) if is_stream else [response.read()]:
                yield jsonrpc.from_value(json.loads(data))
        except (ValueError, RecursionError, RpcError):
            raise self._not_a_supervisor(response) from None

    def _events_in(self, response: httpx.Response) -> Iterator[Event]:
        try:
            yield from map(json.loads, self._server_events(response))
        except (ValueError, RecursionError):
            raise self._not_a_supervisor(response) from None


def _encode(message: jsonrpc.Message) -> bytes:
    """The server's encoder would take a command longer to load than the call takes."""
    text = json.dumps(jsonrpc.as_value(message), ensure_ascii=False, allow_nan=False)
    return replace_lone_surrogates(text).encode()


def said(
    text: str,
    attachments: Sequence[str | os.PathLike[str] | tuple[str, bytes]] = (),
    comments: Sequence[Comment] = (),
    request_id: str | None = None,
) -> Json:
    """A prompt as a tool's arguments. Raises `OSError` for a file that cannot be read."""
    files, room = [], MAX_ATTACHED_BYTES
    for each in attachments:
        name, content = each if isinstance(each, tuple) else _read(Path(each), room + 1)
        if (room := room - len(content)) < 0 or len(attachments) > MAX_ATTACHMENTS:
            raise ToolError(
                f"A prompt takes {MAX_ATTACHMENTS} attachments, of {MAX_ATTACHED_BYTES:,} bytes in "
                "all. Put more into the workspace, with `supervisor put`."
            )
        data = base64.b64encode(content).decode()
        files.append(given(name=name, mimeType=mimetypes.guess_type(name)[0], data=data))
    return given(
        input=text, attachments=files or None, comments=comments or None, requestId=request_id
    )


def _read(path: Path, most: int) -> tuple[str, bytes]:
    with path.open("rb") as file:
        return path.name, file.read(most)


def given(**arguments: object) -> Json:
    """The arguments that are not None."""
    return {name: value for name, value in arguments.items() if value is not None}
