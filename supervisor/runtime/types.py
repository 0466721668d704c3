"""Type aliases that every layer uses."""

from collections.abc import Callable
from typing import Any

Json = dict[str, Any]
Headers = list[tuple[bytes, bytes]]
Clock = Callable[[], float]
