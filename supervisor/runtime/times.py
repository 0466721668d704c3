"""How times are written."""

import time


def timestamp(seconds: float) -> str:
    """A time since 1970 as RFC 3339, in UTC."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
