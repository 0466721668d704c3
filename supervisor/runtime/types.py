"""Type aliases that every layer uses, and how times are written."""

import time
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]
Headers = list[tuple[bytes, bytes]]
Clock = Callable[[], float]


def timestamp(seconds: float) -> str:
    """A time since 1970 as RFC 3339, in UTC."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
