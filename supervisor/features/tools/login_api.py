"""The tools that log in to a tool server, and out."""

from pydantic import Field

from supervisor.api.mcp.scopes import Call
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.door.access.principal import Scope
from supervisor.features.tools.catalog import Catalog
from supervisor.features.tools.login import Login
from supervisor.features.tools.login_store import LoginStore
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json


class _Server(Arguments):
    server: str = Field(max_length=100, description="Its name under [[servers]].")


class _Start(_Server):
    redirect_port: int = Field(
        ge=1, le=65535, description="The port on 127.0.0.1 to which the browser is sent back."
    )


class _Finish(_Server):
    callback_url: str = Field(max_length=16_384, description="Where the browser was sent back.")


def login_tools(catalog: Catalog, store: LoginStore) -> list[Tool]:
    def login_of(name: str) -> Login:
        upstream = catalog.upstreams.get(name)
        if upstream is None:
            names = [key for key, each in catalog.upstreams.items() if each.login]
            others = f"These have `oauth`: {', '.join(names)}." if names else "None has `oauth`."
            raise SupervisorError(f"No server is named {name!r}. {others}")
        if upstream.login is None:
            raise SupervisorError(
                f"{name} takes no login. If it is an HTTP server that wants one, add "
                "`oauth = true` to its [[servers]] entry, and restart the supervisor."
            )
        return upstream.login

    async def gateway_login(arguments: _Start, call: Call) -> Json:
        """Begin an OAuth login to a tool server. A person opens the URL, and gateway_login_finish
        takes the address at which their browser ends up."""
        url, state = await login_of(arguments.server).start(arguments.redirect_port)
        return success({"url": url, "state": state})

    async def gateway_login_finish(arguments: _Finish, call: Call) -> Json:
        """Finish a login, and tell whether the server can now be used."""
        scopes = await login_of(arguments.server).finish(arguments.callback_url)
        upstream = catalog.upstreams[arguments.server]
        catalog.needed.set()
        await upstream.take_up_login()
        return success(
            {
                "server": arguments.server,
                "scopes": scopes,
                "tools": len(upstream.offered) if upstream.available else 0,
                "problems": upstream.problems(for_operator=True),
            }
        )

    async def gateway_logout(arguments: _Server, call: Call) -> Json:
        """Delete a tool server's tokens, and ask its authorization server to revoke them."""
        name, revoked = arguments.server, False
        had_tokens = await store.has_tokens(name)
        if not had_tokens:  # A server that has left the settings may still have tokens here.
            login_of(name)
        if (upstream := catalog.upstreams.get(name)) and upstream.login:
            async with upstream.disconnected("It was logged out."):
                revoked = await upstream.login.revoke()
                await store.forget(name)
        else:
            await store.forget(name)
        return success({"server": name, "wasLoggedIn": had_tokens, "revoked": revoked})

    return [
        Tool(gateway_login, _Start, needs=Scope.ADMIN),
        Tool(gateway_login_finish, _Finish, needs=Scope.ADMIN),
        Tool(gateway_logout, _Server, needs=Scope.ADMIN),
    ]
