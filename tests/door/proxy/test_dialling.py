"""Why a view could not be dialled, and whose ports may be."""

import asyncio
import errno
import os
import socket
import threading
import time

import pytest

from supervisor.door.proxy import pool, ports
from supervisor.door.proxy.ports import PortGuard
from supervisor.runtime.errors import Problem
from supervisor.runtime.sandbox import Sandboxes
from supervisor.runtime.sockets import Listener
from tests.support.cancelling import cancellation_points

pytestmark = pytest.mark.anyio
REFUSED, NO_ADDRESS = errno.ECONNREFUSED, errno.EADDRNOTAVAIL


@pytest.mark.parametrize(
    ("over_ipv4", "over_ipv6", "has_ipv6", "code", "cause"),
    [
        (REFUSED, REFUSED, True, "port_closed", "refused"),
        (NO_ADDRESS, REFUSED, True, "overloaded", "no ephemeral port"),
        (errno.EAGAIN, REFUSED, True, "overloaded", "no ephemeral port"),
        (REFUSED, NO_ADDRESS, True, "overloaded", "no ephemeral port"),
        (REFUSED, NO_ADDRESS, False, "port_closed", "refused"),
        (REFUSED, errno.EAFNOSUPPORT, False, "port_closed", "refused"),
        (errno.EMFILE, REFUSED, True, "overloaded", "Too many open files"),
        (errno.EPERM, REFUSED, True, "port_closed", "not permitted"),
    ],
)
async def test_the_true_cause_is_named(monkeypatch, over_ipv4, over_ipv6, has_ipv6, code, cause):
    async def fail(*_, family):
        number = over_ipv4 if family == socket.AF_INET else over_ipv6
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(asyncio.get_running_loop(), "create_connection", fail)
    monkeypatch.setattr(pool, "_has_ipv6", lambda _: has_ipv6)
    with pytest.raises(Problem, match=cause) as raised:
        await pool.Pool(1, PortGuard((), None, time.monotonic), Sandboxes(), lambda: None).dial(
            3000
        )
    assert raised.value.code == code


@pytest.fixture
def readers(monkeypatch):
    """The thread of each reading of the table of sockets, in which user 7 owns port 3000 alone."""
    threads = []

    def listeners():
        threads.append(threading.current_thread())
        return [Listener(3000, 7, 1), Listener(4000, 7, 2), Listener(4000, 0, 3)]

    monkeypatch.setattr(ports, "listeners", listeners)
    return threads


async def test_a_crowd_shares_readings_of_the_table_and_none_is_on_the_loop(readers):
    guard = PortGuard((), 7, time.monotonic)
    verdicts = await asyncio.gather(*(guard.may_dial(port) for port in [3000, 5000] * 50))
    assert verdicts == [True, False] * 50
    assert 1 <= len(readers) <= 2
    assert threading.current_thread() not in readers


async def test_a_cancelled_reading_lets_no_foreign_port_through(readers):
    async for point in cancellation_points():
        guard = PortGuard((), 7, time.monotonic)
        await point.run(guard.may_dial(3000))
        with pytest.raises(Problem, match="does not belong"):
            await guard.may_dial(4000)
