"""Reading a call, and finding what in it would have the provider reach the network.

One walk serves every API, since compatible servers mix them. Keys are compared without case or
underscores: Gemini takes `file_uri` for `fileUri`, and servers written in Go ignore case.
"""

import asyncio
import json
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from supervisor.runtime.types import Json

T = TypeVar("T")
_INLINE_BYTES = 256 * 1024
_SLICE_BYTES = 1024 * 1024
_MAX_VALUES = 1_000_000
# Large documents take turns, which bounds their memory. One whose caller has left loses its turn.
_PARSER = ThreadPoolExecutor(1)
# A tool passes only if it is known to run on the agent's side, so a new kind is refused.
_CLIENT_TOOLS = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|computer(_use_preview)?|clock|tool_search"
    r"|(bash|text_editor|memory|wait|computer|(computer|browser)_toolset)_\d{8}"
    r"|tool_search_tool_\w+"
)
# A tool with no type is Anthropic's custom tool, or is Gemini's and is named by its key.
_UNTYPED_TOOL_KEYS = frozenset({"functiondeclarations", "computeruse", "function"})
_GEMINI_TOOLS = re.compile("google|urlcontext|codeexecution|mcpservers")
# These hold schemas, a tool's arguments or results, and citations. No provider fetches from them.
_OPAQUE = frozenset(
    {"inputschema", "outputschema", "inputexamples", "parameters", "functiondeclarations"}
    | {"schema", "responseschema", "responsejsonschema", "format", "metadata", "clientmetadata"}
    | {"args", "arguments", "response", "action", "citations", "annotations", "tabs"}
)
# These switch on a provider's own tools from outside the list of tools.
_SWITCHES = frozenset(
    {"mcpservers", "container", "websearchoptions", "searchparameters", "enablesearch", "plugins"}
)
_SEARCH_FIELDS = ("model", "models", "websearchoptions", "searchparameters", "enablesearch")
_SEARCHING_MODEL = re.compile(r"\b(search|deep-research)\b|:online\b", re.IGNORECASE)
_URL_KEYS = ("url", "uri", "urls", "uris")
_REMOTE = re.compile(r"\s*[a-z][a-z0-9+.-]{0,30}://", re.IGNORECASE)


async def examine(data: bytes, look: Callable[[Any], T]) -> T:
    """What `look` makes of the JSON in `data`. Raises `ValueError`, which quotes nothing."""
    try:
        if len(data) <= _INLINE_BYTES:
            return look(_SMALL.decode(data.decode()))
        return await asyncio.wrap_future(_PARSER.submit(lambda: look(_parse_large(data))))
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None


def _parse_large(data: bytes) -> Any:
    # The parser cannot be interrupted within a list of strings or of lists, so those are bounded.
    starts = range(0, len(data), _SLICE_BYTES)
    marks = (data.count(mark, at, at + _SLICE_BYTES) for at in starts for mark in b",[")
    if len(data) > _MAX_VALUES and sum(marks) > _MAX_VALUES:
        raise ValueError(f"it has over {_MAX_VALUES} commas and brackets")
    return _LARGE.decode(data.decode())


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    """Parsers differ in which of two equal keys they keep, so we and a provider could disagree."""
    if len(fields := dict(pairs)) != len(pairs):
        raise ValueError("an object has the same key twice")
    return fields


_SMALL = json.JSONDecoder(object_pairs_hook=_without_repeats)
# A parser in C keeps the interpreter's lock. Each call back into Python lets the loop have it.
_LARGE = json.JSONDecoder(
    object_pairs_hook=_without_repeats,
    parse_int=lambda text: int(text),
    parse_float=lambda text: float(text),
)


def way_out(request: Any, path: str = "", *, may_search: bool = False) -> str | None:
    """Names the first provider-run tool or URL input in a request, if it has one."""
    if path.endswith("/search"):
        return None if may_search else "a search of the web"
    if not may_search and (found := _searching(path.partition("models/")[2].partition(":")[0])):
        return found
    if not isinstance(request, dict):
        return "a body that is no JSON object"
    for key, value in request.items():
        name = _plain(key)
        if may_search and name in _SEARCH_FIELDS:
            continue
        if name in _SWITCHES and value not in (None, False, []):
            return f"the field {key!r}"
        if name == "prompt" and isinstance(value, dict):
            return "a stored prompt, which may have tools"
        if name in ("model", "models") and (found := _searching(value)):
            return found
        if found := _within(value, name, may_search):
            return found
    return None


def outlives_its_caller(request: Any) -> bool:
    """Whether OpenAI would go on in the background, where nothing could cancel or count it."""
    return isinstance(request, dict) and bool(request.get("background"))


def _searching(models: Any) -> str | None:
    for model in models if isinstance(models, list) else [models]:
        if isinstance(model, str) and _SEARCHING_MODEL.search(model[:200]):
            return f"the model {model[:100]!r}, which searches the web"
    return None


def _within(value: Any, name: str, may_search: bool) -> str | None:
    if isinstance(value, str):
        if name.endswith(_URL_KEYS):
            fetched = value[:5].lower() not in ("", "data:")
        else:
            fetched = name in ("filedata", "images") and bool(_REMOTE.match(value))
        return "a URL as input" if fetched else None
    if name in _OPAQUE:
        return None
    if isinstance(value, list):
        for inner in value:
            if found := _within(inner, name, may_search):
                return found
    elif isinstance(value, dict):
        if may_search and _is_of_a_search(value, name):
            return None
        if name in ("tools", "definition") and (tool := _provider_tool(value)):
            return f"the provider-run tool {tool[:100]!r}"
        for key, inner in value.items():
            if key == "input" and value.get("type") == "tool_use":
                continue  # These are the arguments of one of Anthropic's tool calls.
            if found := _within(inner, _plain(key), may_search):
                return found
    return None


def _is_of_a_search(value: Json, name: str) -> bool:
    """Whether it is the search tool alone, or what an earlier search found."""
    keys = set(map(_plain, value))
    kinds = [str(kind) for key, kind in value.items() if _plain(key) == "type"]
    if name == "tools" and any(map(_GEMINI_TOOLS.match, keys)):
        return keys <= {"googlesearch", "googlesearchretrieval"}
    return bool(kinds) and all(kind.startswith("web_search") for kind in kinds)


def _provider_tool(tool: Json) -> str | None:
    kinds = [str(kind) for key, kind in tool.items() if _plain(key) == "type" and kind is not None]
    if googles := next((key for key in tool if _GEMINI_TOOLS.match(_plain(key))), None):
        return googles  # A translating gateway may obey such a key beside a type or a name.
    if kinds == ["shell"]:  # OpenAI's shell runs in a container of theirs, unless it is local.
        place = tool.get("environment")
        return None if isinstance(place, dict) and place.get("type") == "local" else "shell"
    if kinds:
        return next((kind for kind in kinds if not _CLIENT_TOOLS.fullmatch(kind)), None)
    if "name" in tool:
        return None
    return next((key for key in tool if _plain(key) not in _UNTYPED_TOOL_KEYS), None)


def _plain(key: str) -> str:
    return key.casefold().replace("_", "")
