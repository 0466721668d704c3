"""Joining the console's ES modules into one script. Pure.

A browser spends several times longer fetching sixty small files than running them. Each module
becomes a block, which keeps its names to itself, and stands after the modules that it imports.
"""

import posixpath
import re
from collections.abc import Mapping
from graphlib import TopologicalSorter

_IMPORT = re.compile(r'^import (\{\s*\w+(?:,\s+\w+)*,?\s*\}) from "(\.[\w./]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:const|class|(?:async )?function\*?) (\w+))", re.MULTILINE)
_OTHER_FORM = re.compile(r"^(?:import|export)\b.*", re.MULTILINE)


def bundle(sources: Mapping[str, str]) -> str:
    """Takes each module's source by its path. A cycle of imports raises `ValueError`, and so does
    any form but `import { name }` and the export of a constant, a class or a function."""
    imports = {
        path: [_resolve(path, found[2]) for found in _IMPORT.finditer(source)]
        for path, source in sources.items()
    }
    blocks = (_block(path, sources[path]) for path in TopologicalSorter(imports).static_order())
    return "const $modules = {};\n" + "".join(blocks)


def _block(path: str, source: str) -> str:
    body = _IMPORT.sub(
        lambda found: f'const {found[1]} = $modules["{_resolve(path, found[2])}"];',
        _EXPORT.sub("", source),
    )
    if other := _OTHER_FORM.search(body):
        raise ValueError(f"{path} cannot be bundled, because of `{other[0]}`.")
    exported = ", ".join(_EXPORT.findall(source))
    return f'{{ // {path}\n{body}\n$modules["{path}"] = {{ {exported} }};\n}}\n'


def _resolve(importer: str, target: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(importer), target))
