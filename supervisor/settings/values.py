"""The kinds of value that settings have, each lenient about form and strict about meaning."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
)

_HOST_NAME = r"[a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\]"


class Table(BaseModel):
    """A table of the settings file, which refuses keys that it does not know."""

    # Most tables are only ever checked as parts of `Settings`, and need no validator of their own.
    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True
    )


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    return text


def _split_command(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


def _split_list(value: Any) -> Any:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return [value] if isinstance(value, int) else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("must be the name of an environment variable, not its value")
    return name


def _host_pattern(text: str) -> str:
    host = re.sub(r":\d+$", "", text.lower())
    if not re.fullmatch(rf"(\*\.)?({_HOST_NAME})", host):
        raise ValueError("must be a host name like agent.example.com or *.example.com")
    return host


def _origin(text: str) -> str:
    origin = text.strip().lower().rstrip("/")
    if not re.fullmatch(rf"https?://({_HOST_NAME})(:\d{{1,5}})?", origin):
        raise ValueError("must be an origin like https://example.com, with no path")
    return origin.removesuffix(":443" if origin.startswith("https") else ":80")


def _token(token: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~][ -~]{14,}[!-~]", token.get_secret_value()):
        raise ValueError("must be 16 or more ASCII characters. Make one: openssl rand -hex 32")
    return token


def _distinct(tables: tuple[Any, ...]) -> tuple[Any, ...]:
    names = [table.name for table in tables]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"the name {twice[0]!r} is used twice")
    return tables


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return (folder / path.expanduser()).absolute()


def _server_name(name: str) -> str:
    # The first __ in a capability's id must be the one after its server.
    if len(name) > 32 or not re.fullmatch(r"[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*", name):
        raise ValueError(
            "must be 1 to 32 letters, digits and -, with at most single _ between them"
        )
    return name


def _url(text: str) -> str:
    if not re.fullmatch(
        rf"(?i)https?://([^/@\s]*@)?({_HOST_NAME})(:\d{{1,5}})?([/?][!-~]*)?", text
    ):
        raise ValueError("must be a URL like https://example.com/mcp")
    _ = urlsplit(text).port  # This raises if the port is out of range.
    return text


def _url_or_path(text: str, info: ValidationInfo) -> str:
    return _url(text) if "://" in text else str(_beside_the_file(Path(text), info))


AsText = BeforeValidator(_as_text)
Distinct = AfterValidator(_distinct)
Listed = BeforeValidator(_split_list)
Lower = BeforeValidator(_lower)
OffIfZero = BeforeValidator(lambda value: None if value in (0, "0", "off") else value)

Port = Annotated[int, Field(ge=1, le=65535), BeforeValidator(_not_boolean)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_boolean)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
Text = Annotated[str, BeforeValidator(_as_text), AfterValidator(_without_nul)]
Command = Annotated[tuple[Text, ...], BeforeValidator(_split_command)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
HostPattern = Annotated[str, AfterValidator(_host_pattern)]
Origin = Annotated[str, AfterValidator(_origin)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
Token = Annotated[SecretStr, AfterValidator(_token)]
Globs = Annotated[tuple[Text, ...], Listed]
ServerName = Annotated[str, AfterValidator(_server_name)]
Url = Annotated[str, AfterValidator(_url)]
UrlOrPath = Annotated[str, AfterValidator(_url_or_path)]
LocalPath = Annotated[Path, AfterValidator(_beside_the_file)]
