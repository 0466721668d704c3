"""The routes that move files into and out of the workspace."""

import contextlib
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from urllib.parse import parse_qs, quote, unquote_to_bytes

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Send
from starlette.types import Scope as AsgiScope

from supervisor.agent.conversations import MAIN
from supervisor.api.routes import NEVER_A_PAGE, Route, json_response
from supervisor.door.access.principal import Scope
from supervisor.door.exchange import receive_body_part
from supervisor.features.workspace.files import Files
from supervisor.features.workspace.folders import WorkFolder
from supervisor.features.workspace.messages import EXECUTABLE_HEADER, WorkspaceError
from supervisor.runtime.errors import Problem, SupervisorError


def file_routes(folder_of: Callable[[str], Awaitable[WorkFolder]], patience: float) -> list[Route]:
    """An upload may pause for `patience` seconds."""

    async def endpoint(request: Request) -> Response:
        path = _path_of(request)
        try:
            files = (await folder_of(request.query_params.get("conversationId", MAIN))).files
        except SupervisorError as error:
            raise Problem("bad_request", str(error)) from None
        with _as_problem():
            if request.method == "DELETE":
                recursive = request.query_params.get("recursive") in ("true", "1")
                return json_response(await files.delete(path, recursive))
            if request.method == "PUT":
                return await put(request, files, path)
            if (await files.describe(path))["type"] != "folder":
                return _FileResponse(files, path)
            return json_response(await files.list(path, _after(request)))

    async def put(request: Request, files: Files, path: str) -> Response:
        body = _body(request, patience)
        if not path.endswith("/"):
            executable = request.headers.get(EXECUTABLE_HEADER) == "true"
            return json_response(await files.write(path, body, executable))
        async for _ in body:
            detail = "A path that ends in / makes a folder, and takes no body. Add the file's name."
            raise Problem("bad_request", detail)
        return json_response(await files.make_folder(path))

    methods = ("GET", "HEAD", "PUT", "DELETE")
    route = Route("/files/{path:path}", endpoint, needs=Scope.WORKSPACE, methods=methods)
    # Starlette's own pattern would stop at a line break in a name.
    route.path_regex = re.compile(r"^/files(?P<path>(/.*)?)\Z", re.DOTALL)
    return [route]


class _FileResponse(Response):
    def __init__(self, files: Files, path: str) -> None:
        super().__init__()
        self._files = files
        self._path = path

    async def __call__(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        name = quote(os.fsencode(self._path.rstrip("/").rpartition("/")[2]), safe="")
        with _as_problem():
            async with self._files.read(self._path) as file:
                headers = {
                    **NEVER_A_PAGE,
                    "content-disposition": f"attachment; filename*=UTF-8''{name}",
                    "content-length": str(file.size),
                    **({EXECUTABLE_HEADER: "true"} if file.executable else {}),
                }
                content = () if scope["method"] == "HEAD" else file.content
                await StreamingResponse(content, headers=headers)(scope, receive, send)


def _path_of(request: Request) -> str:
    """A name need not be UTF-8, and the server's own decoding would replace what is not."""
    raw = unquote_to_bytes(request.scope["raw_path"])
    return raw.partition(b"/files")[2][1:].decode(errors="surrogateescape")


def _after(request: Request) -> str:
    query = parse_qs(request.scope["query_string"].decode("latin-1"), errors="surrogateescape")
    return str(query.get("after", [""])[0])


async def _body(request: Request, patience: float) -> AsyncIterator[bytes]:
    more = True
    while more:
        message = await receive_body_part(request.receive, patience)
        more = message.get("more_body", False)
        if message.get("body"):
            yield message["body"]


@contextlib.contextmanager
def _as_problem() -> Iterator[None]:
    try:
        yield
    except WorkspaceError as error:
        raise Problem(error.code, str(error)) from None
