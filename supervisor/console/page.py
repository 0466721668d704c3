"""Serving the console's page and its files, which are read and joined once.

A browser spends several times longer fetching sixty small files than running them. Each module
becomes a block, which keeps its names to itself, and stands after the modules that it imports.
Libraries, in `vendor/`, and the service worker are served as they are.
"""

import hashlib
import json
import posixpath
import re
from collections.abc import Mapping
from graphlib import TopologicalSorter
from html.entities import html5
from pathlib import Path
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from supervisor.api.routes import Route, caller_of
from supervisor.door.addresses import console_url, port_origin, public_origin
from supervisor.door.caller import Caller
from supervisor.door.classify import CONSOLE_HOST
from supervisor.names import CONSOLE_PATH, ROUTE
from supervisor.runtime.errors import Problem
from supervisor.settings.model import Settings

_IMPORT = re.compile(r'^import (\{\s*\w+(?:,\s+\w+)*,?\s*\}) from "(\.[\w./-]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:const|class|(?:async )?function\*?) (\w+))", re.MULTILINE)
_OTHER_FORM = re.compile(r"^(?:import|export)\b.*", re.MULTILINE)
_STATIC = Path(__file__).with_name("static")
_VENDOR = "vendor/"
_WORKER = "service_worker.js"
_AS_THEY_ARE = {
    "icon.svg": "image/svg+xml",
    "icon-180.png": "image/png",
    "icon-512.png": "image/png",
    "manifest.json": "application/manifest+json",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "manifest-src 'self'; worker-src 'self'; "
    "require-trusted-types-for 'script'; trusted-types worker"
)
_PAGE_HEADERS = {
    "x-frame-options": "DENY",
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}
_ANY_PORT = 65535
_SOURCE = re.compile(r"https?://[a-z0-9*.-]+(:[0-9*]+)?", re.IGNORECASE)


def bundle(sources: Mapping[str, str]) -> str:
    """Takes each module's source by its path. A cycle of imports raises `ValueError`, and so does
    any form but `import { name }` and the export of a constant, a class or a function."""
    imports = {
        path: [_resolve(path, found[2]) for found in _IMPORT.finditer(source)]
        for path, source in sources.items()
    }
    blocks = (
        _block(path, None if path.startswith(_VENDOR) else sources[path])
        for path in TopologicalSorter(imports).static_order()
    )
    return "const $modules = {};\n" + "".join(blocks)


def _block(path: str, source: str | None) -> str:
    if source is None:
        return f'$modules["{path}"] = await import("./{path}");\n'
    body = _IMPORT.sub(
        lambda found: f'const {found[1]} = $modules["{_resolve(path, found[2])}"];',
        _EXPORT.sub("", source),
    )
    if other := _OTHER_FORM.search(body):
        raise ValueError(f"{path} cannot be bundled, because of `{other[0]}`.")
    exported = ", ".join(_EXPORT.findall(source))
    return f'{{ // {path}\n{body}\n$modules["{path}"] = {{ {exported} }};\n}}\n'


def _resolve(importer: str, target: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(importer), target))


class _File(NamedTuple):
    content: bytes
    media_type: str
    etag: str


def page_routes(settings: Settings) -> list[Route]:
    files = _read_files()
    page = (_STATIC / "index.html").read_text("utf-8")

    async def console(request: Request) -> Response:
        if request.scope[ROUTE].port is None:
            return _lead_to_own_origin(settings, caller_of(request))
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


def _lead_to_own_origin(settings: Settings, caller: Caller) -> Response:
    """Views share the default origin, and their pages could drive a console that was on it."""
    if url := console_url(settings, caller):
        return RedirectResponse(url, headers={"cache-control": "no-store"})
    raise Problem(
        "port_not_allowed",
        "Views share this origin and could read the token. Open /console on MCP_PORT (442 by "
        "default): on a laptop at the host 442.agent.localhost, or else through your edge.",
    )


def view_origins(settings: Settings, caller: Caller) -> str | None:
    """The origin of any view, with `*` for its port. None if views have none of their own."""
    if caller.hostname == CONSOLE_HOST:
        return "http://localhost:*"
    origin = port_origin(settings, caller, _ANY_PORT)
    return origin and origin.replace(str(_ANY_PORT), "*", 1)


def _read_files() -> dict[str, _File]:
    own = _sources("*.js")
    scripts = {path: own.pop(path) for path in list(own) if path.startswith((_VENDOR, _WORKER))}
    scripts[f"{_VENDOR}entities.js"] = f"export const ENTITIES = {json.dumps(html5)};"
    scripts["main.js"] = bundle(own)
    return {
        **{path: _file(text.encode(), "text/javascript") for path, text in scripts.items()},
        **{path: _file((_STATIC / path).read_bytes(), kind) for path, kind in _AS_THEY_ARE.items()},
        "styles.css": _file("\n".join(_sources("*.css").values()).encode(), "text/css"),
    }


def _sources(pattern: str) -> dict[str, str]:
    paths = sorted(_STATIC.rglob(pattern))
    return {path.relative_to(_STATIC).as_posix(): path.read_text("utf-8") for path in paths}


def _file(content: bytes, media_type: str) -> _File:
    return _File(content, media_type, etag=f'"{hashlib.sha256(content).hexdigest()[:32]}"')


def _frame_sources(settings: Settings, caller: Caller) -> list[str]:
    """The origins of views."""
    sources = [view_origins(settings, caller) or "", public_origin(settings, caller)]
    return [source for source in sources if _SOURCE.fullmatch(source)]
