"""Serving the console's page and its files, which are read once and hold no data."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from supervisor.api.console.bundle import bundle
from supervisor.api.routes import Route, caller_of
from supervisor.door.addresses import port_origin, public_origin
from supervisor.door.caller import Caller
from supervisor.names import CONSOLE_PATH
from supervisor.runtime.errors import Problem
from supervisor.settings.model import Settings

_STATIC = Path(__file__).with_name("static")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_PAGE_HEADERS = {
    "x-frame-options": "DENY",
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}
_ANY_PORT = 65535
_SOURCE = re.compile(r"https?://[a-z0-9*.-]+(:[0-9*]+)?", re.IGNORECASE)


class _File(NamedTuple):
    content: bytes
    media_type: str
    etag: str


def page_routes(settings: Settings) -> list[Route]:
    files = _read_files()
    page = (_STATIC / "index.html").read_text("utf-8")

    async def console(request: Request) -> Response:
        frames = " ".join(_frame_sources(settings, caller_of(request))) or "'none'"
        headers = {**_PAGE_HEADERS, "content-security-policy": f"{_POLICY}; frame-src {frames}"}
        return Response(page, headers=headers, media_type="text/html")

    async def static(request: Request) -> Response:
        if (file := files.get(request.path_params["file"])) is None:
            raise Problem("not_found", f"The console has no such file. Open {CONSOLE_PATH}.")
        headers = {"etag": file.etag, "cache-control": "no-cache"}
        if file.etag in request.headers.get("if-none-match", ""):
            return Response(None, 304, headers)
        headers["x-content-type-options"] = "nosniff"
        return Response(file.content, headers=headers, media_type=file.media_type)

    return [
        Route(CONSOLE_PATH, console, needs=None),
        Route(CONSOLE_PATH + "/{file:path}", static, needs=None),
    ]


def view_origins(settings: Settings, caller: Caller) -> str | None:
    """The origin of any view, with `*` for its port. None if views have none of their own."""
    origin = port_origin(settings, caller, _ANY_PORT)
    return origin and origin.replace(str(_ANY_PORT), "*", 1)


def _read_files() -> dict[str, _File]:
    return {
        "main.js": _file(bundle(_sources("*.js")), "text/javascript"),
        "styles.css": _file("\n".join(_sources("*.css").values()), "text/css"),
        "icon.svg": _file((_STATIC / "icon.svg").read_text("utf-8"), "image/svg+xml"),
    }


def _sources(pattern: str) -> dict[str, str]:
    paths = sorted(_STATIC.rglob(pattern))
    return {path.relative_to(_STATIC).as_posix(): path.read_text("utf-8") for path in paths}


def _file(text: str, media_type: str) -> _File:
    content = text.encode()
    return _File(content, media_type, etag=f'"{hashlib.sha256(content).hexdigest()[:32]}"')


def _frame_sources(settings: Settings, caller: Caller) -> list[str]:
    """The origins of views. In local mode the default route is the console's own, so it is out."""
    sources = [view_origins(settings, caller) or ""]
    if settings.token is not None:
        sources.append(public_origin(settings, caller))
    return [source for source in sources if _SOURCE.fullmatch(source)]
