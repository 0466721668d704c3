import contextlib
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support import running
from tests.support.running import SERVERS, Supervisor

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")
# A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would too.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def user_state(tmp_path_factory):
    """No test reads or writes the state of whoever runs the tests."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("user-state"))
    os.environ.pop("SUPERVISOR_LAUNCH", None)


@pytest.fixture(scope="session", autouse=True)
def no_sandbox():
    """These tests are the same whether bwrap is installed or not. e2e/ has the sandbox's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(running.DEFAULTS, "SUPERVISOR_SANDBOX", "off")
        yield


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture(scope="module", params=SERVERS)
def server(request):
    """Runs a test under `supervisor serve`, and again under plain uvicorn."""
    return request.param


@pytest.fixture
def closing():
    """Closes what it is given when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(contextlib.closing(thing))


@contextlib.contextmanager
def _launcher(tmp_path_factory):
    with contextlib.ExitStack() as stack:

        def launch(settings="", folder=None, **options):
            folder = folder or tmp_path_factory.mktemp("supervisor")
            supervisor = Supervisor(folder, settings, **options)
            stack.callback(supervisor.stop)
            return supervisor

        yield launch


@pytest.fixture
def launch(tmp_path_factory):
    """Starts supervisors. One that logs a traceback fails the test."""
    with _launcher(tmp_path_factory) as launch:
        yield launch


@pytest.fixture(scope="module")
def launch_shared(tmp_path_factory):
    with _launcher(tmp_path_factory) as launch:
        yield launch
