"""The [web] table: who may reach views, and how."""

from typing import Annotated

from supervisor.settings.values import HostPattern, Listed, Origin, Port, Table


class WebSettings(Table):
    public: Annotated[tuple[Port, ...], Listed] = ()
    public_url: Origin | None = None
    allowed_hosts: Annotated[tuple[HostPattern, ...], Listed] = ()
    allowed_origins: Annotated[tuple[Origin, ...], Listed] = ()
    default_port: Port | None = None
    hidden: Annotated[tuple[Port, ...], Listed] = ()
