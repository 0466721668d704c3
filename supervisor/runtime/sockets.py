"""The machine's TCP sockets, from Linux's own table, which costs far less than psutil."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_LISTENING, _ESTABLISHED = "0A", "01"


class Listener(NamedTuple):
    port: int
    uid: int
    inode: int


def listeners(pid: int | None = None) -> Iterator[Listener]:
    """Those in our network, or in that of `pid`. It blocks, and yields nothing but on Linux."""
    tables = [Path(f"/proc/{pid}/net", table.name) for table in _TABLES] if pid else _TABLES
    for table in filter(Path.exists, tables):
        with table.open() as lines:
            next(lines)
            for columns in map(str.split, lines):
                if columns[3] != _LISTENING:
                    break  # The kernel lists the listening sockets before all others.
                port = int(columns[1].rpartition(":")[2], 16)
                yield Listener(port, int(columns[7]), int(columns[9]))


def owner_of_client(port: int, server_port: int) -> int | None:
    """The user whose socket has connected from `port` to `server_port`, if the table tells."""
    for table in filter(Path.exists, _TABLES):
        for columns in map(str.split, table.read_text().splitlines()[1:]):
            ports = [int(end.rpartition(":")[2], 16) for end in columns[1:3]]
            if ports == [port, server_port] and columns[3] == _ESTABLISHED:
                return int(columns[7])
    return None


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
