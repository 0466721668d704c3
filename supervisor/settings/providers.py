"""A [[providers]] table: where models come from."""

from typing import Annotated, Literal

from supervisor.settings.values import Lower, Name, Table, Text, VariableName


class ProviderSettings(Table):
    name: Name
    kind: Annotated[Literal["ollama", "openai", "anthropic"], Lower]
    url: Text = ""
    key_env: VariableName | None = None
    required: bool = False
