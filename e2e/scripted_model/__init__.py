"""A model that does what its prompt says, so that real coding agents can be tested offline.

    with ScriptedModel() as model:
        environment = {"ANTHROPIC_BASE_URL": model.url, "OPENAI_BASE_URL": model.url + "/v1"}
        prompt = "[[write hello.html]] [[run ls]]"

`script` lists the steps that a prompt may hold, `apis` has the four wire formats, and `server`
has the HTTP server.
"""

from .apis import INPUT_TOKENS, OUTPUT_TOKENS
from .script import PAGE, QUESTION, REFUSAL
from .server import Request, ScriptedModel

__all__ = [
    "INPUT_TOKENS",
    "OUTPUT_TOKENS",
    "PAGE",
    "QUESTION",
    "REFUSAL",
    "Request",
    "ScriptedModel",
]
