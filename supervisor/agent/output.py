"""What a run has printed or said so far."""

import asyncio


class Output:
    """Keeps the last `limit` characters."""

    def __init__(self, limit: int) -> None:
        self.length = 0  # It counts all that was ever added.
        self._limit = limit
        self._parts: list[str] = []
        self._kept = 0
        self._news: asyncio.Future[None] | None = None

    @property
    def truncated(self) -> bool:
        return self.length > self._limit

    def add(self, text: str) -> None:
        self._parts.append(text)
        self.length += len(text)
        self._kept += len(text)
        if self._kept > 2 * self._limit:
            self.since(0)
        if self._news is not None:
            self._news.set_result(None)
            self._news = None

    def since(self, position: int) -> str:
        """What is still kept of the text after `position`."""
        text = "".join(self._parts)[-self._limit :]
        self._parts, self._kept = [text], len(text)
        return text[max(position - (self.length - len(text)), 0) :]

    def news(self) -> asyncio.Future[None]:
        """Resolves at the next `add`. It is shared, so wait for it with `asyncio.wait`."""
        self._news = self._news or asyncio.get_running_loop().create_future()
        return self._news
