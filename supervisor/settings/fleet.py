"""The [fleet] table: where and how `supervisor fleet` makes agents on Fly.io."""

import re
from typing import Annotated

from pydantic import AfterValidator

from supervisor.settings.values import Count, Listed, Lower, Table, VariableName

_OWNERS_TOKENS = ("SUPERVISOR_TOKEN", "FLY_API_TOKEN", "FLY_ACCESS_TOKEN")
_MAX_MEMORY_MB = 16384  # Fly allows 8 shared CPUs, with 2,048 MB for each.


def slug(text: str) -> str:
    """Check a name of the form that Fly takes for apps, organisations and regions."""
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", text):
        raise ValueError("must be lower-case letters and digits, with any dashes between them")
    return text


def image_reference(text: str) -> str:
    if not re.fullmatch(r"\w[\w./:@-]*", text, re.ASCII) or "://" in text:
        raise ValueError("must name an image, like registry.fly.io/my-images:v1")
    return text


def _memory(megabytes: int) -> int:
    if megabytes % 256 or megabytes > _MAX_MEMORY_MB:
        raise ValueError(f"must be a multiple of 256, up to {_MAX_MEMORY_MB}")
    return megabytes


def _may_be_handed_on(name: str) -> str:
    if name in _OWNERS_TOKENS:
        raise ValueError(f"{name} unlocks every agent, so it never goes to a Machine")
    return name


Slug = Annotated[str, AfterValidator(slug), Lower]
SecretName = Annotated[VariableName, AfterValidator(_may_be_handed_on)]


class FleetSettings(Table):
    org: Slug = "personal"
    prefix: Slug
    region: Slug | None = None
    image: Annotated[str, AfterValidator(image_reference)] | None = None
    memory_mb: Annotated[Count, AfterValidator(_memory)] = 1024
    volume_gb: Count = 1
    secrets: Annotated[tuple[SecretName, ...], Listed] = ()
