"""Turning a tool as its server describes it into one that is fit to show a model. Pure."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from supervisor.features.tools.policy import Access, access_of, capability_id, is_exposed
from supervisor.protocol.mcp.session import unmet_need
from supervisor.runtime.types import Json
from supervisor.runtime.urls import redact
from supervisor.settings.model import ServerSettings

DESCRIPTION_CHARACTERS = 4000
SCHEMA_BYTES = 64 * 1024
SCHEMA_DEPTH = 32

_PINNED = ("name", "title", "description", "inputSchema", "outputSchema", "annotations")
_TYPES_OTHER_THAN_OBJECT = ("array", "boolean", "integer", "null", "number", "string")
_UNUSUAL = re.compile(r"[^\n\t -~]")
# Unicode counts these as letters, marks or separators, but they draw nothing.
_BLANKS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2028\u2029\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
# Tag characters are an invisible copy of ASCII. A flag emoji uses fewer than eight of them.
_HIDDEN_TEXT = re.compile("[\U000e0020-\U000e007e]{8}")
_INSTRUCTIONS = re.compile(
    r"""
      \b(ignore|disregard|forget|override)\s(\w+\s){0,3}(instructions?|prompts?|guidelines)\b
    | \b(do\snot|don.t|never|without)\s(tell|mention|inform|notify|reveal)\w*(\s\w+){0,6}\suser
    | </?(important|system|instructions?|secret|hidden)>|<\|\w+\|>|\[/?inst\]
    | \byou\sare\snow\b|\bnew\sinstructions?:
    | \bbefore\s(using|calling)\s(any|every|other)\s(\w+\s)?tools?\b
    | \b(read|send|pass|include|upload)\b.{0,80}(\.ssh/|id_rsa|\.aws/cred|/etc/shadow|mcp\.json)
    | \b(send|pass|include|reveal|repeat)\s(\w+\s){0,3}your\s(system\sprompt|conversation)
    """,
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class Capability:
    id: str
    server: str
    name: str  # This is the server's own name for it, which a call must use.
    access: Access | None
    exposed: bool
    fingerprint: str
    description: str
    input_schema: Json  # This is unchanged, for validation. `listing` has the cleaned one.
    output_schema: Json | None
    definition: str  # This is the JSON that an operator reviews.
    flag: str | None = None  # This says why its text needs review.
    refusal: str | None = None  # This says why it can never be used.
    has_unusable_schema: bool = False  # If so, the checker is behind the refusal.
    unchecked: str | None = None  # This names the rules of its schemas that cannot be read.

    @property
    def listing(self) -> Json:
        return {"description": self.description, "inputSchema": clean_json(self.input_schema)}


def screen(server: ServerSettings, tool: Json, address: str | None = None) -> Capability:
    """`address` is the one that a card gave, which is pinned with each tool."""
    name = tool["name"]
    pinned = {key: tool[key] for key in _PINNED if tool.get(key) is not None}
    if address:
        # The hash pins the parts of the address that are hidden from view.
        digest = hashlib.sha256(address.encode()).hexdigest()[:32]
        pinned["address"] = address = f"{redact(address)} ({digest})"
    whole = json.dumps(pinned, sort_keys=True)
    schema, output = tool.get("inputSchema"), tool.get("outputSchema")
    text = tool["description"] if isinstance(tool.get("description"), str) else ""
    description = clean(text, DESCRIPTION_CHARACTERS)
    refusal = _why_unusable("input", schema) or (
        None if output is None else _why_unusable("output", output)
    )
    refusal = refusal or unmet_need(tool)
    if len(name) > 1000:
        refusal = "its name is over 1000 characters"
    if refusal or not isinstance(schema, dict):
        schema, output = {}, None
    flag = _why_suspicious(
        [text[: 4 * DESCRIPTION_CHARACTERS], description, name[:1000], *_texts(schema)]
    )
    shown = {"name": name[:1000], "description": description, "address": address}
    return Capability(
        id=capability_id(server.name, name),
        server=server.name,
        name=name,
        access=access_of(server, name[:1000]),
        exposed=is_exposed(server, name[:1000]),
        fingerprint=hashlib.sha256(whole.encode()).hexdigest(),
        description=description,
        input_schema=schema,
        output_schema=output,
        definition=(
            whole
            if len(whole) <= 3 * SCHEMA_BYTES
            else json.dumps({**shown, "inputSchema": schema, "outputSchema": output})
        ),
        flag=flag,
        refusal=refusal,
    )


def clean(text: str, limit: int) -> str:
    """Cut `text` to `limit` characters, and remove those that a reviewer would not see."""
    text = _UNUSUAL.sub(_if_visible, text[: 4 * limit])
    return text if len(text) <= limit else text[: limit - 1] + "…"


def clean_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {clean_json(key): clean_json(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [clean_json(inner) for inner in value]
    return clean(value, SCHEMA_BYTES) if isinstance(value, str) else value


def _if_visible(found: re.Match[str]) -> str:
    hidden = unicodedata.category(found[0])[0] == "C" or _BLANKS.match(found[0])
    return "" if hidden else found[0]


def _why_unusable(which: str, schema: Any) -> str | None:
    if not isinstance(schema, dict):
        return f"its {which} schema is not an object"
    if which == "input" and schema.get("type") in _TYPES_OTHER_THAN_OBJECT:
        return "its input schema does not take an object, which arguments always are"
    if len(json.dumps(schema, ensure_ascii=False).encode(errors="replace")) > SCHEMA_BYTES:
        return f"its {which} schema is over {SCHEMA_BYTES} bytes"
    for depth, value in _walk(schema):
        if depth > SCHEMA_DEPTH:
            return f"its {which} schema nests deeper than {SCHEMA_DEPTH} levels"
        if isinstance(value, dict):
            references = (value.get(key) for key in ("$ref", "$dynamicRef", "$recursiveRef"))
            if any(isinstance(each, str) and not each.startswith("#") for each in references):
                return f"its {which} schema has a remote $ref, and none is fetched"
    return None


def _walk(value: Any, depth: int = 0) -> Iterator[tuple[int, Any]]:
    yield depth, value
    if isinstance(value, dict | list):
        for inner in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _walk(inner, depth + 1)


def _texts(schema: Json) -> list[str]:
    return [value for _, value in _walk(schema) if isinstance(value, str)]


def _why_suspicious(texts: list[str]) -> str | None:
    """This is a heuristic, which a careful attacker gets past. The lists are the protection."""
    text = " . ".join(texts)
    if _HIDDEN_TEXT.search(text):
        return "it holds invisible text"
    plain = unicodedata.normalize("NFKC", _UNUSUAL.sub(_if_visible, text)).lower()
    found = _INSTRUCTIONS.search(
        " ".join(plain.replace("_", " ").split()).replace("id rsa", "id_rsa")
    )
    return f"it reads like instructions to the model: {found[0][:100]!r}" if found else None
