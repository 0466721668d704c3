"""The [fleet] table: where and how `supervisor fleet` makes agents on Fly.io."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from supervisor.settings.values import Count, Listed, Lower, Table, VariableName

_OWNERS_TOKENS = ("SUPERVISOR_TOKEN", "FLY_API_TOKEN", "FLY_ACCESS_TOKEN")
_CPU = re.compile(r"(shared)-cpu-([12468])x|(performance)-([12468]|16)x")
# For each kind of CPU: the step of memory, and the least and the most for one, in megabytes.
_MEMORY = {"shared": (256, 256, 2048), "performance": (1024, 2048, 8192)}


def slug(text: str) -> str:
    """Check a name of the form that Fly takes for apps, organisations and regions."""
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", text):
        raise ValueError("must be lower-case letters and digits, with any dashes between them")
    return text


def image_reference(text: str) -> str:
    if not re.fullmatch(r"\w[\w./:@-]*", text, re.ASCII) or "://" in text:
        raise ValueError("must name an image, like registry.fly.io/my-images:v1")
    return text


def _cpu(name: str) -> str:
    if not _CPU.fullmatch(name):
        raise ValueError("must be one of Fly's sizes, like shared-cpu-4x or performance-1x")
    return name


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
    cpu: Annotated[Annotated[str, AfterValidator(_cpu)] | None, Lower] = None
    memory_mb: Count = 4096
    volume_gb: Count = 10
    secrets: Annotated[tuple[SecretName, ...], Listed] = ()

    @property
    def cpus(self) -> tuple[str, int]:
        """Their kind and number. By default four shared ones, or what the memory calls for."""
        if found := _CPU.fullmatch(self.cpu or ""):
            return found[1] or found[3], int(found[2] or found[4])
        fitting = (n for n in (4, 2, 1, 6) if 256 * n <= self.memory_mb <= 2048 * n)
        return "shared", next(fitting, 8)

    @model_validator(mode="after")
    def _memory_fits_cpus(self) -> Self:
        kind, count = self.cpus
        step, least, most = _MEMORY[kind]
        if self.memory_mb % step or not least * count <= self.memory_mb <= most * count:
            raise ValueError(
                f"with {count} {kind} CPUs, memory_mb must be a multiple of {step}, from "
                f"{least * count} to {most * count}"
            )
        return self
