"""Importing at a lower price, since imports are nearly all that it takes to start."""

import contextlib
import gc
import importlib.util
import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

_NO_PLUGINS = "PYDANTIC_DISABLE_PLUGINS"


@contextlib.contextmanager
def lean_imports() -> Iterator[None]:
    """Import within this block, without the collector and without httpx's command line."""
    # httpx does without its command if this import fails, and then loads neither Rich nor Pygments.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # An import makes many objects and almost no garbage, so each collection would be in vain.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # This leaves them in the oldest generation, with no collection due.
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def no_pydantic_plugins() -> Iterator[None]:
    """Models that are built in this block spare pydantic its search of all installed packages."""
    with contextlib.ExitStack() as undo:
        if _NO_PLUGINS not in os.environ:
            os.environ[_NO_PLUGINS] = "1"
            undo.callback(os.environ.pop, _NO_PLUGINS)
        yield


def import_alone(name: str) -> ModuleType:
    """A private copy of a module, made without running the `__init__` of the packages above it."""
    top, *between, _ = name.split(".")
    package = importlib.util.find_spec(top)
    roots = package.submodule_search_locations or [] if package else []
    spec = PathFinder.find_spec(name, [str(Path(root, *between)) for root in roots])
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
