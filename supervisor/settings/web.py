"""The [web] table: who may reach views, and how."""

import re
from typing import Annotated

from pydantic import AfterValidator

from supervisor.settings.values import HostPattern, Listed, Origin, Port, Table


def _domain(text: str) -> str:
    domain = text.strip().lower().removeprefix("*.").removesuffix(".")
    if not re.fullmatch(r"([a-z0-9-]+\.)*[a-z][a-z0-9-]*", domain):
        raise ValueError("must be a domain name like agent.example.com, with no scheme or port")
    return domain


class WebSettings(Table):
    public: Annotated[tuple[Port, ...], Listed] = ()
    public_url: Origin | None = None
    domain: Annotated[str, AfterValidator(_domain)] | None = None
    allowed_hosts: Annotated[tuple[HostPattern, ...], Listed] = ()
    allowed_origins: Annotated[tuple[Origin, ...], Listed] = ()
    default_port: Port | None = None
    hidden: Annotated[tuple[Port, ...], Listed] = ()
    keep_host: Annotated[tuple[Port, ...], Listed] = ()
