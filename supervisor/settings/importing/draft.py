"""A [[servers]] table while it is made from another client's entry, with notes for the user."""

from pathlib import Path
from typing import Any, TypeVar

from supervisor.runtime import environment
from supervisor.runtime.types import Json
from supervisor.settings.importing.placeholders import Template, Variable, template, variable_name

T = TypeVar("T", str, list[Any], Json)

_KIND_NAMES = {str: "a string", list: "a list", dict: "an object"}


class Draft:
    def __init__(self, name: str, entry: Json, workspace: Path) -> None:
        self.table: Json = {"name": name}
        self.notes: list[str] = []
        self.values: dict[str, str] = {}  # These are the variables' values, which are not copied.
        self.unread = entry  # Each key is taken out of it when it is translated.
        self.workspace = workspace

    def take(self, kind: type[T], *keys: str) -> T:
        """The value under the first of these keys that has one, or an empty value."""
        for key in keys:
            if value := self.unread.pop(key, None):
                if not isinstance(value, kind):
                    raise ValueError(f"its {key} must be {_KIND_NAMES[kind]}")
                return value
        return kind()

    def template(self, value: Any) -> Template:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if "${workspace" in text:
            self.notes.append(f"${{workspaceFolder}} is taken to be {self.workspace}.")
        return template(text, self.workspace)

    def ask_for(self, purpose: str, what: str) -> str:
        """Make up a variable for a value that is not copied, and tell the user to set it."""
        name = variable_name(f"MCP_{self.table['name']}_{purpose}")
        self.notes.append(f"export {name}, with {what}.")
        if "command" in self.table:
            self.pass_on(name)
        return name

    def use(self, variable: Variable) -> str:
        if variable.stands_for:
            self.notes.append(f"export {variable.name}, in place of {variable.stands_for}.")
        elif environment.variable(variable.name) is None:
            self.notes.append(f"export {variable.name}.")
        else:
            self.notes.append(f"it will be given your {variable.name}.")
        return variable.name

    def pass_on(self, name: str) -> None:
        if name not in self.table.setdefault("pass_env", []):
            self.table["pass_env"].append(name)
