"""Git's settings, written as its files have them."""

from collections.abc import Mapping


def config_text(settings: Mapping[str, str]) -> str:
    return "".join(_line(key, value) for key, value in settings.items())


def _line(key: str, value: str) -> str:
    section, *between, name = key.split(".")
    heading = " ".join([section, *(f'"{each}"' for each in between)])
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'[{heading}]\n\t{name} = "{escaped}"\n'
