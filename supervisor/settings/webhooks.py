"""A [[webhooks]] table: who is told of which events."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from supervisor.settings.values import Listed, Table, Url, VariableName

EventKind = Literal["prompt", "steer", "update", "output", "question", "answer", "notice", "end"]


class WebhookSettings(Table):
    url: Url | None = None
    url_env: VariableName | None = None
    secret_env: VariableName | None = None
    events: Annotated[tuple[EventKind, ...], Field(min_length=1), Listed] = ("question", "end")

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        if bool(self.url) == bool(self.url_env):
            raise ValueError("needs exactly one of url and url_env")
        return self
