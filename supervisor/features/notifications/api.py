"""The tools with which a browser asks for notifications."""

from functools import partial
from urllib.parse import urlsplit

from pydantic import Field

from supervisor.api.mcp.scopes import Call
from supervisor.api.mcp.tools import Arguments, Tool, success
from supervisor.door.access.principal import Scope
from supervisor.feature import Api, Core
from supervisor.features.notifications.devices import Device, Subscription
from supervisor.features.notifications.feature import Notifications
from supervisor.features.notifications.push import Push
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.textfile import printable
from supervisor.runtime.types import Json, timestamp

_TEST = {"title": "Supervisor", "body": "Notifications work.", "tag": "test", "place": "#/devices"}


class _New(Arguments):
    endpoint: str = Field(max_length=2000)
    p256dh: str = Field(max_length=200, alias="p256dh")
    auth: str = Field(max_length=200)
    name: str = Field("A browser", min_length=1, max_length=64)


class _One(Arguments):
    id: str = Field(description="The id that push_list shows.")


def declare(notifications: Notifications, core: Core) -> Api:
    push = Push(core)

    def visible_to(call: Call) -> list[Device]:
        who = call.principal
        return [d for d in push.devices.live() if who.may(Scope.ADMIN) or d.token == who.token_id]

    def find(ident: str, call: Call) -> Device:
        if found := [device for device in visible_to(call) if device.id == ident]:
            return found[0]
        raise SupervisorError(f"No device of yours has the id {ident[:100]!r}. See push_list.")

    async def push_key(arguments: Arguments, call: Call) -> Json:
        """Give the public key with which a browser subscribes to Web Push."""
        return success({"key": await push.public_key()})

    async def push_subscribe(arguments: _New, call: Call) -> Json:
        """Have a browser's Web Push subscription told of questions and ends, while your token
        works."""
        subscription = Subscription(arguments.endpoint, arguments.p256dh, arguments.auth)
        name = printable(arguments.name)
        return success(_listed(await push.subscribe(subscription, call.principal.token_id, name)))

    async def push_list(arguments: Arguments, call: Call) -> Json:
        """List your devices that get notifications, each with its last delivery. With the scope
        admin, list all."""
        return success({"devices": list(map(_listed, visible_to(call)))})

    async def push_test(arguments: _One, call: Call) -> Json:
        """Send a device a notification, and wait for its push service to take it."""
        outcome = await push.deliver(find(arguments.id, call), _TEST)
        if outcome.error:
            ended = " The subscription has ended. Turn notifications on again." * outcome.is_gone
            raise SupervisorError(outcome.error + ended)
        return success({"sent": True})

    async def push_unsubscribe(arguments: _One, call: Call) -> Json:
        """Send a device no more notifications."""
        await push.devices.remove(find(arguments.id, call).id)
        return success({"removed": True})

    tool = partial(Tool, needs=Scope.READ, for_oauth_clients=False)
    tools = [tool(push_key), tool(push_subscribe, _New), tool(push_list)]
    tools += [tool(push_test, _One), tool(push_unsubscribe, _One)]
    return Api(tools=tools, run=lambda: push.run(notifications.first_seq), close=push.devices.close)


def _listed(device: Device) -> Json:
    last = device.last_time and {"at": timestamp(device.last_time), "error": device.last_error}
    return {
        **{"id": device.id, "name": device.name, "tokenId": device.token},
        "service": urlsplit(device.endpoint).hostname,
        "createdAt": timestamp(device.created),
        "lastDelivery": last,
    }
