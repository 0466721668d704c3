"""Opening a page in the user's browser."""

import os
import sys
import webbrowser

from supervisor.runtime.environment import variable

_SIGNS_OF_A_DESKTOP = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")


def open_in_browser(url: str) -> bool:
    """Without a desktop it opens none, as Python would start a text browser in the terminal."""
    if not (any(map(variable, _SIGNS_OF_A_DESKTOP)) or sys.platform == "darwin"):
        return False
    for name in ("SUPERVISOR_TOKEN", "FLY_API_TOKEN"):  # The browser would inherit them.
        os.environ.pop(name, None)
    return webbrowser.open(url)
