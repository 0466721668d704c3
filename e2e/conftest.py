import contextlib
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from e2e.scripted_model import ScriptedModel
from tests.conftest import closing, launch, launch_shared, server, user_state  # noqa: F401
from tests.support.running import eventually

INSTALLED = Path(__file__).parent.parent / ".e2e"
PATH = os.pathsep.join([f"{INSTALLED}/bin", f"{INSTALLED}/node_modules/.bin", os.environ["PATH"]])

expect.set_options(timeout=60_000)


def pytest_configure(config):
    config.addinivalue_line("markers", "agents(*names): only these agents can do what is tested")


def pytest_collection_modifyitems(items):
    """Drops a test for the agents that it does not name. The rest still share their supervisors."""

    def applies(item):
        mark = item.get_closest_marker("agents")
        params = item.callspec.params if mark else {}
        return mark is None or (params.get("deployment") or params["name"]) in mark.args

    items[:] = filter(applies, items)


@pytest.fixture(scope="module")
def browser():
    """Chromium, in which names under .test and .edge mean loopback, and no others resolve.

    Playwright runs an event loop in this thread, so a file with async tests cannot use it.
    """
    flags = [
        "--host-resolver-rules=MAP *.test 127.0.0.1, MAP *.edge 127.0.0.2, "
        "MAP localhost. 127.0.0.1, "
        "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost, EXCLUDE *.agent.localhost",
        "--no-proxy-server",
        "--disable-background-networking",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser, tmp_path):
    """A fresh page. How it looked at the end is kept in the test's folder."""
    with browser.new_context(ignore_https_errors=True) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        yield page
        page.screenshot(path=tmp_path / "page.png")


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def program(tmp_path):
    """Starts a program in the test's folder, and waits until it listens on `port`."""
    with contextlib.ExitStack() as stack:

        def start(*command, port, host="localhost", env=None):
            log = stack.enter_context((tmp_path / f"{port}.log").open("w"))
            process = subprocess.Popen(
                [str(part) for part in command],
                cwd=tmp_path,
                env={
                    **os.environ,
                    "PATH": PATH,
                    "HOME": str(tmp_path),
                    **{k: str(v) for k, v in (env or {}).items()},
                },
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            stack.callback(_end, process)

            def listening():
                assert process.poll() is None, Path(log.name).read_text()
                with contextlib.suppress(OSError), socket.create_connection((host, port)):
                    return True

            eventually(listening, 90)
            return process

        yield start


def _end(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
