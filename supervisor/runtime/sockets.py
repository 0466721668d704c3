"""The machine's listening TCP sockets, from Linux's own table, which costs far less than psutil."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_LISTENING = "0A"


class Listener(NamedTuple):
    port: int
    uid: int
    inode: int


def listeners() -> Iterator[Listener]:
    """Read the table, which blocks. A system other than Linux yields nothing."""
    for table in filter(Path.exists, _TABLES):
        with table.open() as lines:
            next(lines)
            for columns in map(str.split, lines):
                if columns[3] != _LISTENING:
                    break  # The kernel lists the listening sockets before all others.
                port = int(columns[1].rpartition(":")[2], 16)
                yield Listener(port, int(columns[7]), int(columns[9]))


def ports_by_link(listening: Iterable[Listener]) -> dict[str, int]:
    """Each one's port, by what a descriptor for it links to in /proc."""
    return {f"socket:[{each.inode}]": each.port for each in listening}


def held_by(pid: int, ports: Mapping[str, int]) -> list[tuple[int, int]]:
    """The descriptor and port of each of `ports_by_link` that a process holds. Raises `OSError`."""
    held = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if port := ports.get(str(descriptor.readlink())):
                held.append((int(descriptor.name), port))
    return held
