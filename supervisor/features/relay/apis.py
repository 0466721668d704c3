"""Each kind of provider's API: the calls that may pass, and how it words an error. Pure."""

import re
from collections.abc import Callable
from typing import NamedTuple

from supervisor.features.relay.metering import (
    Reader,
    read_anthropic,
    read_chat,
    read_gemini,
    read_ollama,
    read_responses,
)
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json


class Refusal(SupervisorError):
    """An answer of the relay's own, which goes out in the API's error shape."""

    def __init__(self, status: int, code: str, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.retryable = retryable  # It may end by itself, so the call is worth trying again.


class Endpoint(NamedTuple):
    method: str
    pattern: str
    reader: Reader | None = None  # Token counting and model lists cost nothing, and have none.


class Api(NamedTuple):
    endpoints: tuple[Endpoint, ...]
    error: Callable[[Refusal], Json]
    over_budget: int = 400  # The API's clients do not retry this status, as they would a 429.

    def find(self, method: str, path: str) -> Endpoint:
        """Raises `Refusal` unless the whole of `path` is that of a call that may pass."""
        for endpoint in self.endpoints:
            if method == endpoint.method and re.fullmatch(endpoint.pattern, path, re.ASCII):
                return endpoint
        raise Refusal(
            403,
            "call_not_relayed",
            "The supervisor's relay passes only inference, token-counting and model-list calls, "
            f"and {method} {'/' + path[:200]!r} is not one of them.",
        )


def versioned(path: str) -> str:
    """SDKs differ in whether the base URL or the call has the version, so it may be left out."""
    return path if re.match(r"(v\d\w*|api)/", path) else f"v1/{path}"


def _anthropic_error(refusal: Refusal) -> Json:
    kinds = {
        401: "authentication_error",
        402: "billing_error",
        403: "permission_error",
        413: "request_too_large",
        502: "api_error",
    }
    kind = kinds.get(refusal.status, "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": str(refusal)}}


def _openai_error(refusal: Refusal) -> Json:
    kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
    return {"error": {"message": str(refusal), "type": kind, "param": None, "code": refusal.code}}


def _gemini_error(refusal: Refusal) -> Json:
    names = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 502: "UNAVAILABLE"}
    name = names.get(refusal.status, "FAILED_PRECONDITION")
    return {"error": {"code": refusal.status, "message": str(refusal), "status": name}}


def _ollama_error(refusal: Refusal) -> Json:
    return {"error": str(refusal)}


# A model's name is one segment that cannot be `..`. For Gemini, a colon would begin a method.
_MODELS = Endpoint("GET", r"v1/models(/\w[\w.:@-]{0,199})?")
_GEMINI_MODELS = r"v1(alpha|beta)?/models"
_GEMINI_MODEL = _GEMINI_MODELS + r"/\w[\w.-]{0,199}"

_ANTHROPIC = (
    Endpoint("POST", "v1/messages", read_anthropic),
    Endpoint("POST", "v1/messages/count_tokens"),
    _MODELS,
)
_OPENAI = (
    Endpoint("POST", "v1/(chat/completions|completions|embeddings)", read_chat),
    Endpoint("POST", "v1/responses(/compact)?", read_responses),
    Endpoint("POST", "v1/responses/input_tokens"),
    Endpoint("POST", "v1/alpha/search"),  # This is Codex's web search.
    _MODELS,
)
_GEMINI = (
    Endpoint("POST", _GEMINI_MODEL + ":(generate|streamGenerate)Content", read_gemini),
    Endpoint("POST", _GEMINI_MODEL + ":(embedContent|batchEmbedContents)", read_gemini),
    Endpoint("POST", _GEMINI_MODEL + ":countTokens"),
    Endpoint("GET", f"{_GEMINI_MODELS}|{_GEMINI_MODEL}"),
)
_OLLAMA = (
    Endpoint("POST", "api/(chat|generate|embed|embeddings)", read_ollama),
    Endpoint("POST", "api/show"),
    Endpoint("GET", "api/tags"),
    *_OPENAI,
    *_ANTHROPIC,
)

APIS = {
    # After a 400, Claude Code tries the call again several times, each with one feature less.
    "anthropic": Api(_ANTHROPIC, _anthropic_error, over_budget=402),
    "openai": Api(_OPENAI, _openai_error),
    "gemini": Api(_GEMINI, _gemini_error),
    "ollama": Api(_OLLAMA, _ollama_error),
}
