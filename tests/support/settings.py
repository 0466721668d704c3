"""Reading the settings' model."""

import json
import typing

from pydantic import BaseModel


def defaults(annotation, prefix=""):
    """Each key's default, as the reference writes it."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return {
            k: v
            for inner in typing.get_args(annotation)
            for k, v in defaults(inner, prefix).items()
        }
    found = {}
    for name, field in annotation.model_fields.items():
        unset = field.is_required() or field.default is None or field.default_factory
        shown = "" if unset else f"`{json.dumps(field.default, default=str)}`"
        if not field.exclude:
            found |= defaults(field.annotation, f"{prefix}{name}.") or {prefix + name: shown}
    return found
