"""Setting up toolbox servers for the gateway."""

import json
import sys
from pathlib import Path

from tests.support.running import eventually

SERVER = str(Path(__file__).with_name("toolbox_server.py"))
ANYTHING = {
    "type": "object",
    "properties": {name: {} for name in ("text", "die", "hang", "result")},
}
NO_AGENT = "[agent]\nautoload = false\n"


def tool(name, description="", schema=ANYTHING, **more):
    return {"name": name, "description": description, "inputSchema": schema, **more}


def entry(name, **keys):
    """A [[servers]] table."""
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in {"name": name, **keys}.items())
    return "[[servers]]\n" + "".join(lines)


class Toolbox:
    def __init__(self, folder, name, *tools, listing=None):
        self.name = name
        self.path = folder / f"{name}.json"
        self.path.write_text(json.dumps(listing or {"tools": tools}))
        self.command = [sys.executable, "-S", SERVER, str(self.path)]

    def entry(self, **keys):
        return entry(self.name, command=self.command, **keys)

    def change(self, *tools, announce=True):
        self.path.with_suffix(".new").write_text(json.dumps({"tools": tools}))
        self.path.with_suffix(".new").replace(self.path)
        if announce:
            (mark := self.path.with_suffix(".changed")).touch()
            eventually(lambda: not mark.exists())

    @property
    def calls(self):
        log = self.path.with_suffix(".calls")
        return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []


def ids(found):
    return [candidate["id"] for candidate in found["candidates"]]


def verdict(refusal):
    return refusal.get("stage"), refusal.get("code")
