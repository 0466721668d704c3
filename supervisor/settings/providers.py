"""A [[providers]] table: where models come from, and how the agent reaches them."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from supervisor.settings.values import Count, Lower, Name, Table, Text, VariableName

ProviderKind = Literal["ollama", "openai", "anthropic", "gemini"]


class ProviderSettings(Table):
    name: Name
    kind: Annotated[ProviderKind, Lower]
    url: Text = ""
    key_env: VariableName | None = None
    required: bool = False
    relay: bool = False
    relay_tools: bool = False
    tokens_per_day: Count | None = None
    # This is never in the file. Its relay is only for an agent that would be handed its key.
    is_implied: bool = Field(False, exclude=True)


class UsualVariables(NamedTuple):
    """The variables in which the SDKs of one kind of provider look for its address and its key."""

    base_url: str
    keys: tuple[str, ...]  # The first is the usual one.
    version_in_url: str = ""  # The SDKs expect the base URL to end in this.
    version_added: str = ""  # The SDKs add this to the base URL by themselves.


BEARER_VARIABLE = "ANTHROPIC_AUTH_TOKEN"  # Anthropic's SDKs send this one as a bearer token.

USUAL_VARIABLES: dict[ProviderKind, UsualVariables] = {
    "anthropic": UsualVariables(
        "ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY", BEARER_VARIABLE), version_added="/v1"
    ),
    "openai": UsualVariables(
        "OPENAI_BASE_URL", ("OPENAI_API_KEY", "CODEX_API_KEY"), version_in_url="/v1"
    ),
    "gemini": UsualVariables("GOOGLE_GEMINI_BASE_URL", ("GEMINI_API_KEY",)),
    "ollama": UsualVariables("OLLAMA_HOST", ("OLLAMA_API_KEY",)),
}
