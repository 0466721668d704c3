"""A change to an approval stands, even if its arguments cannot be erased from the disk at once."""

import contextlib
import time
from types import SimpleNamespace

import pytest

from supervisor.gateway.approvals import Approvals
from supervisor.gateway.store import Store
from supervisor.gateway.trace import Trace, TraceDraft
from supervisor.runtime.errors import StorageError
from supervisor.settings.model import GatewaySettings

pytestmark = pytest.mark.anyio

TOOL = SimpleNamespace(id="box__wipe", fingerprint="1")
SECRET = "a secret among the arguments"
CHANGES = {
    "approve": lambda approvals, ident: approvals.decide(ident, "approved"),
    "deny": lambda approvals, ident: approvals.decide(ident, "denied"),
    "withdraw": lambda approvals, ident: approvals.withdraw(ident),
}


async def full_disk():
    raise StorageError("The disk is full.")


@pytest.fixture(params=CHANGES)
async def changed_on_a_full_disk(request, tmp_path, monkeypatch):
    with contextlib.closing(Store(tmp_path)) as store:
        trace = Trace(store, 100, time.time, lambda stage, outcome: None)
        approvals = Approvals(store, trace, GatewaySettings(), time.time)
        refusal = await store.write(
            lambda db: approvals.claim(db, TOOL, {"text": SECRET}, TraceDraft(), None), durable=True
        )
        with monkeypatch.context() as patch:
            patch.setattr(store, "scrub", full_disk)
            await CHANGES[request.param](approvals, refusal.approval)
        yield approvals


async def test_the_change_succeeds(changed_on_a_full_disk):
    assert await changed_on_a_full_disk.pending() == []


async def test_the_arguments_are_erased_later(changed_on_a_full_disk, tmp_path):
    def is_on_disk():
        return any(SECRET.encode() in file.read_bytes() for file in tmp_path.glob("gateway.*"))

    assert is_on_disk()
    await changed_on_a_full_disk.forget_expired()
    assert not is_on_disk()
