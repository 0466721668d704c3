"""What passes of a call's query and headers, and of an answer's headers. Pure.

Of a call, only what is listed passes. Providers and their gateways have headers and parameters that
choose another host or method, or that would leave the usage out of the answer.
"""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl

from supervisor.gateway.relay.masking import Mask
from supervisor.runtime.types import Headers

_KEY_HEADERS = (b"x-api-key", b"x-goog-api-key", b"api-key")
_PASSED_HEADERS = re.compile(
    rb"accept|user-agent|idempotency-key|anthropic-(version|beta)|openai-beta|x-goog-api-client"
    rb"|x-app|originator|x-client-request-id|(session|thread|conversation)[_-]id|x-session-affinity"
    rb"|x-(stainless|claude-code|codex|openai)-[a-z0-9-]+"
)
_PASSED_PARAMETERS = re.compile(
    r"alt=(sse|json)|(beta|api-version|client_version|limit|after|after_id|before_id"
    r"|page_?[sS]ize|page_?[tT]oken)=.*"
)
_DROPPED_FROM_ANSWERS = re.compile(
    # The first are about one connection. A cookie may sign its holder in at the provider.
    rb"connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|alt-svc|set-cookie"
    rb"|content-encoding|supervisor-.*"
)


def offered_keys(fields: Mapping[bytes, bytes], query: bytes) -> list[bytes]:
    """Whatever a call has in the places where the APIs take a key."""
    bearer = fields.get(b"authorization", b"").partition(b" ")[2]
    in_query = [value.encode() for name, value in _parameters(query) if name == "key"]
    return [bearer.strip(), *(fields.get(name, b"").strip() for name in _KEY_HEADERS), *in_query]


def passed_parameters(query: bytes) -> dict[str, str]:
    return {k: v for k, v in _parameters(query) if _PASSED_PARAMETERS.fullmatch(f"{k}={v}")}


def to_provider(headers: Headers, ours: Mapping[str, str]) -> Headers:
    """The agent's headers that may pass, and each of `ours` that those leave out."""
    passed = [(name, value.strip()) for name, value in headers if _PASSED_HEADERS.fullmatch(name)]
    names = {name.decode() for name, _ in passed}
    return passed + [(k.encode(), v.encode()) for k, v in ours.items() if k not in names]


def to_agent(headers: Headers, mask: Mask, *, same_length: bool) -> Headers:
    masked = ((mask.cover(name).lower(), mask.cover(value)) for name, value in headers)
    return [
        (name, value)
        for name, value in masked
        if not _DROPPED_FROM_ANSWERS.fullmatch(name) and (same_length or name != b"content-length")
    ]


def _parameters(query: bytes) -> list[tuple[str, str]]:
    return parse_qsl(query.decode("latin-1"))
