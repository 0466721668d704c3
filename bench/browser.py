"""The benchmarks' browser. It is apart from the rig, which works without Playwright."""

import contextlib
import shutil
from collections.abc import Iterator

from playwright.sync_api import Browser, sync_playwright


@contextlib.contextmanager
def chromium(*hosts: str) -> Iterator[Browser]:
    """Run a Chromium that finds only 127.0.0.1 and `hosts`."""
    found = ", ".join(f"EXCLUDE {host}" for host in ("127.0.0.1", *hosts))
    flags = [
        f"--host-resolver-rules=MAP * ~NOTFOUND, {found}",
        "--no-proxy-server",
        "--disable-background-networking",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        path = shutil.which("chromium")
        with playwright.chromium.launch(executable_path=path, args=flags) as browser:
            yield browser
