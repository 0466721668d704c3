import pytest

from tests.support.running import scripted
from tests.support.wire import Wire

SETTINGS = """
[web]
allowed_hosts = ["agent.test"]
allowed_origins = ["https://friend.test"]
[limits]
websocket_message = 12_582_912
"""


@pytest.fixture(scope="module")
def proxy(launch_shared, server):
    return launch_shared(scripted() + SETTINGS, server=server).ready()


@pytest.fixture
def client(proxy):
    with Wire.to(proxy.port) as wire:
        yield wire
