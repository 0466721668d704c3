"""A stand-in for the Machines API: its state, its documented limits and its faults.

What runs on a Machine is up to a `host`, with `boot(app, machine)` and `halt(machine)`.
"""

import asyncio
import itertools
import json
import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

API_TOKEN = "FlyV1 fm2_made-up-for-tests"
ORG = "acme"

_AT_REST = ("stopped", "suspended", "failed")
_SETTLED = ("started", *_AT_REST, "destroyed", "archived")
_APP, _MACHINE = "/apps/([^/]+)", "/apps/([^/]+)/machines/([^/]+)"
_ACTIONS = {
    "list_apps": ("GET", "/apps"),
    "create_app": ("POST", "/apps"),
    "get_app": ("GET", _APP),
    "delete_app": ("DELETE", _APP),
    "list_ips": ("GET", f"{_APP}/ip_assignments"),
    "assign_ip": ("POST", f"{_APP}/ip_assignments"),
    "set_secrets": ("POST", f"{_APP}/secrets"),
    "list_volumes": ("GET", f"{_APP}/volumes"),
    "create_volume": ("POST", f"{_APP}/volumes"),
    "delete_volume": ("DELETE", f"{_APP}/volumes/([^/]+)"),
    "list_machines": ("GET", f"{_APP}/machines"),
    "create_machine": ("POST", f"{_APP}/machines"),
    "update_machine": ("POST", _MACHINE),
    "start": ("POST", f"{_MACHINE}/start"),
    "stop": ("POST", f"{_MACHINE}/stop"),
    "wait": ("GET", f"{_MACHINE}/wait"),
    "delete_metadata": ("DELETE", f"{_MACHINE}/metadata/([^/]+)"),
}


class Refusal(Exception):
    def __init__(self, status, error, code=None):
        self.answer = status, {"error": error, **({"status": code} if code else {})}


class Call(NamedTuple):
    method: str
    action: str
    app: str | None
    body: dict | None


@dataclass
class App:
    name: str
    org: str
    network: str
    visible_at: float = 0
    ips: list = field(default_factory=list)
    secrets: list = field(default_factory=lambda: [{}])  # Each version, the oldest first.
    volumes: dict = field(default_factory=dict)
    machines: dict = field(default_factory=dict)

    @property
    def machine(self):
        (machine,) = self.machines.values()
        return machine

    def as_json(self):
        return {"name": self.name, "network": self.network, "organization": {"slug": self.org}}


async def no_fault(call, effect):
    return await effect()


class MachinesApi:
    """`fault(call, effect)` stands between each request and its effect."""

    def __init__(self, host):
        self.host = host
        self.apps = {}
        self.calls = []
        self.throttled = []
        self.fault = no_fault
        self.new_app_seconds = 0  # For this long, a new app answers 404.
        self.launch_ends_in = "started"  # Fly may also leave a new version `stopped` or `failed`.
        self.orgs = {ORG: ORG, "personal": "ann-lee"}  # Those that the token may use.
        self._ids = itertools.count(1)
        self._buckets = defaultdict(lambda: (0, -math.inf))
        self._changes = {}
        self._secrets_versions = {}

    async def handle(self, method, path, query, body, authorization):
        """The status and the JSON of the answer."""
        action, names = next(
            (action, found.groups())
            for action, (verb, pattern) in _ACTIONS.items()
            if verb == method and (found := re.fullmatch(f"/v1{pattern}", path))
        )
        call = Call(method, action, names[0] if names else (body or {}).get("name"), body)
        self.calls.append(call)

        async def effect():
            if authorization != API_TOKEN:
                raise Refusal(401, "unauthorized")
            self._count(call, names)
            arguments = [self._app(names[0]), *names[1:]] if names else []
            if "/machines/" in path:
                arguments[1] = self._find(arguments[0].machines, names[1])
            answer = getattr(self, f"_{action}")(*arguments, **_copy(body or query))
            return 200, _copy(await answer if action == "wait" else answer)

        try:
            return await self.fault(call, effect)
        except Refusal as refusal:
            return refusal.answer

    def environment(self, app, machine):
        """Without `min_secrets_version`, a Machine may see none of the secrets yet."""
        secrets = app.secrets[self._secrets_versions[machine["id"]]]
        fly = {"FLY_APP_NAME": app.name, "FLY_MACHINE_ID": machine["id"]}
        return {**machine["config"]["env"], **secrets, **fly}

    async def route(self, name, port):
        """The Machine that Fly Proxy would send a request to, woken if need be, or None."""
        app = self.apps.get(name)
        if not (app and app.ips and app.machines):
            return None
        machine = app.machine
        (service,) = machine["config"]["services"]
        ranges = [(p.get("start_port", p.get("port")), p.get("end_port")) for p in service["ports"]]
        if not any(first <= port <= (last or first) for first, last in ranges):
            return None
        await self.settled(machine)
        if machine["state"] == "stopped" and service["autostart"]:
            self._start(app, machine)
            await self.settled(machine)
        return machine if machine["state"] == "started" else None

    async def settled(self, machine):
        await asyncio.shield(self._changes[machine["id"]])

    async def finish_changes(self):
        await asyncio.gather(*self._changes.values())

    def _count(self, call, names):
        """Each action allows 1 a second, in bursts of 3. Deletions of apps allow 100 a minute."""
        limits = [((call.action, *names[:2]), 1, 3)]
        limits += [("deletions", 100 / 60, 3)] if call.action == "delete_app" else []
        for key, per_second, burst in limits:
            left, then = self._buckets[key]
            left = min(burst, left + (_now() - then) * per_second)
            if left < 1 - 1e-6:
                self.throttled.append(call)
                raise Refusal(429, "rate limit exceeded")
            self._buckets[key] = left - 1, _now()

    def _app(self, name):
        app = self._find(self.apps, name)
        if app.org not in self.orgs.values():
            raise Refusal(403, "forbidden")
        if _now() < app.visible_at:
            raise Refusal(404, "not found")
        return app

    def _find(self, things, key):
        if key not in things:
            raise Refusal(404, "not found")
        return things[key]

    def _org(self, slug):
        if slug not in self.orgs:
            raise Refusal(403, "forbidden")
        return self.orgs[slug]

    def _list_apps(self, org_slug):
        org = self._org(org_slug)
        return {"apps": [app.as_json() for app in self.apps.values() if app.org == org]}

    def _create_app(self, name, org_slug, network="default"):
        org = self._org(org_slug)
        if name in self.apps:
            raise Refusal(422, "Validation failed", "name_taken")
        self.apps[name] = App(name, org, network, _now() + self.new_app_seconds)
        return {"id": name}

    def _get_app(self, app):
        return app.as_json()

    def _delete_app(self, app):
        del self.apps[app.name]
        for machine in app.machines.values():
            self.change(app, machine, "destroying", "destroyed")

    def _list_ips(self, app):
        return {"ips": app.ips}

    def _assign_ip(self, app, type):
        address = {"shared_v4": "192.0.2.1", "v6": f"2001:db8::{next(self._ids)}"}[type]
        if {"ip": address} not in app.ips:
            app.ips.append({"ip": address})
        return {"ip": address}

    def _set_secrets(self, app, values):
        app.secrets.append({k: v for k, v in (app.secrets[-1] | values).items() if v is not None})
        return {"version": len(app.secrets) - 1}

    def _list_volumes(self, app):
        return list(app.volumes.values())

    def _create_volume(self, app, name, size_gb, compute, region="iad"):
        ident = f"vol_{999_999 - next(self._ids)}"  # Fly's ids do not tell which came first.
        app.volumes[ident] = {
            **{"id": ident, "name": name, "size_gb": size_gb, "region": region},
            **{"state": "created", "host_status": "ok", "attached_machine_id": None, "blocks": 0},
            "created_at": datetime.fromtimestamp(int(_now()), UTC).isoformat(),
        }
        return app.volumes[ident]

    def _delete_volume(self, app, ident):
        volume = self._find(app.volumes, ident)
        if volume["attached_machine_id"]:
            raise Refusal(412, "the volume is attached")
        volume["state"] = "pending_destroy"

    def _list_machines(self, app):
        return list(app.machines.values())

    def _create_machine(self, app, name, region, config, min_secrets_version=0):
        """Names need not be unique, and nothing here is idempotent."""
        _check_guest(**config["guest"])
        volume = self._find(app.volumes, config["mounts"][0]["volume"])
        is_free = volume["state"] == "created" and not volume["attached_machine_id"]
        if not is_free or volume["region"] != region:
            raise Refusal(412, "the volume is not available")
        ident = volume["attached_machine_id"] = f"m{next(self._ids):06}"
        volume["blocks"] = 250_000
        machine = app.machines[ident] = {"id": ident, "name": name, "region": region}
        return self._launch(app, machine, config, min_secrets_version, "created")

    def _update_machine(self, app, machine, config, current_version, min_secrets_version=0):
        _check_guest(**config["guest"])
        if current_version != machine["version"]:
            raise Refusal(409, "the Machine has changed")
        if config.get("mounts") != machine["config"]["mounts"]:
            raise Refusal(400, "an update cannot change the volume")
        return self._launch(app, machine, config, min_secrets_version, "replacing")

    def _launch(self, app, machine, config, secrets_version, state):
        machine.update(config=config, version=f"{next(self._ids):026}")
        self._secrets_versions[machine["id"]] = secrets_version
        self.change(app, machine, state, self.launch_ends_in)
        return machine

    def _start(self, app, machine):
        if machine["state"] not in _AT_REST:
            raise Refusal(412, f"cannot start a Machine that is {machine['state']}")
        self.change(app, machine, "starting", "started")

    def _stop(self, app, machine):
        if machine["state"] != "started":
            raise Refusal(412, f"cannot stop a Machine that is {machine['state']}")
        self.change(app, machine, "stopping", "stopped")

    async def _wait(self, app, machine, state, version=None, instance_id=None):
        if state == "stopped" and not instance_id:
            raise Refusal(400, "instance_id is required")
        deadline, wanted = _now() + 60, _SETTLED if state == "settled" else [state]
        while machine["state"] not in wanted or version not in (None, machine["version"]):
            if _now() > deadline:
                raise Refusal(408, "deadline_exceeded")
            await asyncio.sleep(0.25)
        return {"ok": True, "state": machine["state"]}

    def _delete_metadata(self, app, machine, key):
        machine["config"]["metadata"].pop(key, None)

    def change(self, app, machine, passing, final):
        """Take a Machine through the state `passing` to `final`, after any change under way."""
        earlier = self._changes.get(machine["id"])

        async def run():
            if earlier:
                await earlier
            machine["state"] = passing
            await self.host.halt(machine)
            if final == "started":
                await self.host.boot(app, machine)
            machine["state"] = final

        machine["state"] = passing
        self._changes[machine["id"]] = asyncio.create_task(run())


def _check_guest(cpu_kind, cpus, memory_mb):
    least, most = (256, 2048) if cpu_kind == "shared" else (2048, 8192)
    if memory_mb % 256 or not least <= memory_mb / cpus <= most or cpus not in (1, 2, 4, 6, 8):
        raise Refusal(400, "invalid guest")


def _copy(value):
    return json.loads(json.dumps(value))


def _now():
    return asyncio.get_running_loop().time()


def at(step, fault):
    """A fault for one request alone: that of this number from now on, or the first of an action."""
    numbers, is_due = itertools.count(), True

    async def once(call, effect):
        nonlocal is_due
        if step in (next(numbers), call.action) and is_due:
            is_due = False
            return await fault(call, effect)
        return await effect()

    return once


def refuse(status, code=None, *, after_effect=False):
    async def fault(call, effect):
        if after_effect:
            await effect()
        raise Refusal(status, "a fault of the stand-in", code)

    return fault
