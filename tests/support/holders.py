"""Calling a supervisor as the holder of a named token."""

import copy


def holding(supervisor, secret):
    """The same supervisor, to which every call is sent with `secret`."""
    holder = copy.copy(supervisor)
    holder.token, holder.operator = secret, {"authorization": f"Bearer {secret}"}
    return holder


def holder_of(maker, *scopes, name="test", **more):
    """The holder of a new token that `maker` makes. All that it was told is in `made`."""
    made = maker.call("token_create", name=name, scopes=scopes, **more)
    holder = holding(maker, made["token"])
    holder.made = made
    return holder


def post(holder, method, params=None):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
    return holder.http.post("/_supervisor/mcp", json=message, headers=holder.operator)


def try_tool(holder, tool, /, **arguments):
    return post(holder, "tools/call", {"name": tool, "arguments": arguments})


def is_shut_out(holder):
    return holder.http.get("/_supervisor/whoami", headers=holder.operator).status_code == 401
