"""The numbers that sandboxes' ports have outside."""

import contextlib

import pytest

from supervisor import Settings
from supervisor.feature import Base
from supervisor.features.sandbox import outer_ports
from supervisor.features.sandbox.outer_ports import RANGE, Inner, OuterPorts
from supervisor.protocol.forwarding import Connections
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.ports import Ports

pytestmark = pytest.mark.anyio


@pytest.fixture
def linked():
    return set()


@pytest.fixture
async def ports(tmp_path, linked, monkeypatch):
    monkeypatch.setattr(outer_ports, "MAX_FOR_A_CONVERSATION", 2)
    base = Base(Settings(state_dir=tmp_path), None, Ports(), None, linked.__contains__, None, None)
    with contextlib.closing(OuterPorts(base, Connections())) as ports:
        yield ports
        await ports.finish()


async def open_and_close(ports, port, conversation="other"):
    published = await ports.publish(None, Inner(conversation, port))
    published.stack.close()
    return published.port


async def test_a_server_that_restarts_at_once_keeps_its_number(ports):
    (number,) = {await open_and_close(ports, 5173) for _ in range(3)}
    assert number in RANGE


async def test_past_its_limit_a_conversation_takes_its_own_oldest_that_no_link_names(ports, linked):
    first, second = [await open_and_close(ports, port) for port in (1, 2)]
    linked.add(first)
    assert await open_and_close(ports, 3) == second
    assert (ports.inner_of(first), ports.inner_of(second)) == (("other", 1), ("other", 3))
    linked.add(second)
    with pytest.raises(SupervisorError, match="can have 2"):
        await open_and_close(ports, 4)
    assert await open_and_close(ports, 4, "third") not in linked


async def test_main_cannot_take_anothers_number(ports):
    number = await open_and_close(ports, 5173)
    assert await open_and_close(ports, number, "main") != number
