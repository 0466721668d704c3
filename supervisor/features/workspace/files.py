"""The workspace's files. Everything here raises `WorkspaceError`."""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Callable
from typing import NamedTuple

from supervisor.features.workspace.layout import Layout
from supervisor.features.workspace.workers import Workers
from supervisor.runtime.types import Json
from supervisor.settings.workspace import WorkspaceSettings

# Says that what its block does to a path, or with None to any, is no task's work.
ByOperator = Callable[[str | None], contextlib.AbstractAsyncContextManager[object]]

_AT_ONCE = 8


class Download(NamedTuple):
    size: int
    executable: bool
    content: AsyncIterator[bytes]


class Files:
    def __init__(self, layout: Layout, by_operator: ByOperator) -> None:
        self._by_operator = by_operator
        self._workers = Workers(layout, WorkspaceSettings(), _AT_ONCE)

    async def describe(self, path: str) -> Json:
        """The `type` and `size` of what `path` leads to, and its own `path` in the workspace."""
        return await self._workers.call("describe", path=path)

    async def list(self, path: str, after: str = "") -> Json:
        """A folder's `entries` by name. If there are more, pass its `next` as `after`."""
        return await self._workers.call("list", path=path, after=after)

    async def search(self, query: str, limit: int) -> Json:
        return await self._workers.call("search", query=query, limit=limit)

    @contextlib.asynccontextmanager
    async def read(self, path: str) -> AsyncIterator[Download]:
        async with self._workers.borrow() as worker:
            file = await worker.begin("read", path=path)
            yield Download(file["size"], file["executable"], worker.download())

    async def write(
        self, path: str, content: AsyncIterable[bytes], executable: bool = False
    ) -> Json:
        """Make the folders that are missing, and replace the file whole or not at all."""
        async with self._by_operator(path), self._workers.borrow() as worker:
            await worker.begin("write", path=path, executable=executable)
            return await worker.upload(content)

    async def make_folder(self, path: str) -> Json:
        async with self._by_operator(path):
            return await self._workers.call("make_folder", path=path)

    async def delete(self, path: str, recursive: bool = False) -> Json:
        async with self._by_operator(path):
            return await self._workers.call("delete", path=path, recursive=recursive)

    async def close(self) -> None:
        await self._workers.close()
