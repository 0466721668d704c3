"""Finding what in a call would have the provider reach the network for the agent. Pure.

One walk serves every API, since compatible servers mix them. Keys are compared without case or
underscores: Gemini takes `file_uri` for `fileUri`, and servers written in Go ignore case.
"""

import re
from typing import Any

from supervisor.runtime.types import Json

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
_SEARCHING_MODEL = re.compile(r"\b(search|deep-research)\b|:online\b", re.IGNORECASE)
_URL_KEYS = ("url", "uri", "urls", "uris")
_REMOTE = re.compile(r"\s*[a-z][a-z0-9+.-]{0,30}://", re.IGNORECASE)


def way_out(request: Any, path: str = "") -> str | None:
    """Names the first provider-run tool or URL input in a request, if it has one."""
    if found := _searching(path.partition("models/")[2].partition(":")[0]):
        return found
    if not isinstance(request, dict):
        return "a body that is no JSON object"
    for key, value in request.items():
        name = _plain(key)
        if name in _SWITCHES and value not in (None, False, []):
            return f"the field {key!r}"
        if name == "prompt" and isinstance(value, dict):
            return "a stored prompt, which may have tools"
        if name in ("model", "models") and (found := _searching(value)):
            return found
        if found := _within(value, name):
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


def _within(value: Any, name: str) -> str | None:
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
            if found := _within(inner, name):
                return found
    elif isinstance(value, dict):
        if name in ("tools", "definition") and (tool := _provider_tool(value)):
            return f"the provider-run tool {tool[:100]!r}"
        for key, inner in value.items():
            if key == "input" and value.get("type") == "tool_use":
                continue  # These are the arguments of one of Anthropic's tool calls.
            if found := _within(inner, _plain(key)):
                return found
    return None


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
