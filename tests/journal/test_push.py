"""Web Push, in this process, with a mock for the push service."""

import asyncio
import base64
import json
import os
import time
from types import SimpleNamespace

import http_ece
import httpx
import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st

from supervisor import Settings
from supervisor.agent.conversations import Conversations
from supervisor.door.access.principal import OWNER
from supervisor.door.access.token_store import TokenStore
from supervisor.features.notifications import push as pushing
from supervisor.features.notifications.devices import Devices, Subscription
from supervisor.features.notifications.messages import plain_start
from supervisor.journal.events import Origin
from supervisor.journal.history import Ending
from supervisor.journal.questions import Answer, Question
from supervisor.journal.service import Journal
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.ports import Ports
from supervisor.runtime.tasks import stop
from tests.support.holders import holder_of

pytestmark = [pytest.mark.anyio, pytest.mark.httpx_mock(can_send_already_matched_responses=True)]
SERVICE = "https://192.88.99.1"  # It counts as public. Only the mock ever answers for it.


def encoded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Phone:
    def __init__(self, name):
        self.key, self.auth = ec.generate_private_key(ec.SECP256R1()), os.urandom(16)
        form = serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint
        point = self.key.public_key().public_bytes(*form)
        self.subscription = Subscription(f"{SERVICE}/{name}", encoded(point), encoded(self.auth))
        self.inbox = asyncio.Queue()
        self.status = 201

    async def receive(self, request):
        self.headers = request.headers
        plain = http_ece.decrypt(request.content, private_key=self.key, auth_secret=self.auth)
        self.inbox.put_nowait(json.loads(plain))
        return httpx.Response(self.status) if self.status else await asyncio.Future()

    async def next(self):
        return await asyncio.wait_for(self.inbox.get(), 10)


@pytest.fixture
async def world(tmp_path, closing, httpx_mock, monkeypatch):
    for name in ("HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pushing, "_PAUSES_SECONDS", (0, 0.01))
    journal = closing(Journal(settings := Settings(state_dir=tmp_path)))
    tokens = closing(TokenStore(tmp_path, b"t" * 32, "", time.time))
    agent = SimpleNamespace(conversations=Conversations(journal.log, "acp"))
    core = SimpleNamespace(
        settings=settings, journal=journal, tokens=tokens, agent=agent, ports=Ports()
    )
    closing((push := pushing.Push(core)).devices)
    running = asyncio.create_task(push.run(0))

    async def phone(name, token=None):
        made = Phone(name)
        httpx_mock.add_callback(made.receive, url=f"{SERVICE}/{name}", is_optional=True)
        made.device = await push.subscribe(made.subscription, token, name)
        return made

    async def end(state="completed"):
        origin = await journal.history.begin("main", "x", "owner")
        await journal.history.finish(origin, Ending(state, {} if state == "completed" else "why"))

    yield SimpleNamespace(**vars(core), push=push, phone=phone, end=end)
    await stop(running)
    await journal.log.flush()


async def until(check):
    async with asyncio.timeout(10):
        while not check():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def test_a_question_and_an_end_are_told_signed_and_without_their_text(world):
    await world.end()  # This came before the subscription.
    phone, conversations = await world.phone("a"), world.agent.conversations
    await conversations.add(new := conversations.draft(None, title="Deploy with ghp_abc123 now"))
    asked = Question(
        "permission", "curl -u me:pw", "detail", time.time() + 60, origin=Origin(new.id)
    )
    world.journal.questions.record(asked, Answer("allowed"))
    await world.end("cancelled")
    await world.journal.questions.put(asked)
    await world.end("rejected")
    assert await phone.next() == {
        "title": "Deploy with…",
        "body": "It asks for your permission.",
        "tag": asked.id,
        "place": f"#/c/{new.id}?question={asked.id}",
    }
    assert (await phone.next())["body"] == "Its task has failed."
    signed, key = (part.partition("=")[2] for part in phone.headers["authorization"].split(", "))
    assert key == await world.push.public_key()
    point = ec.EllipticCurvePublicKey.from_encoded_point(
        ec.SECP256R1(), base64.urlsafe_b64decode(key + "=")
    )
    assert jwt.decode(signed, point, ["ES256"], audience=SERVICE)["exp"] < time.time() + 86400


async def test_a_dead_service_holds_up_no_other_and_each_delivery_is_noted(world):
    phones = hanging, busy, gone, well = [await world.phone(name) for name in "abcd"]
    hanging.status, busy.status, gone.status = None, 503, 410
    for _ in range(2):
        await world.end()
        await well.next()
    await until(lambda: busy.inbox.qsize() == 4)
    assert [phone.inbox.qsize() for phone in phones] == [1, 4, 1, 0]
    noted = {d.name: (bool(d.last_time), d.last_error) for d in world.push.devices.live()}
    assert noted == {
        "a": (False, None),
        "b": (True, "The push service answered 503."),
        "d": (True, None),
    }


async def test_a_subscription_outlasts_a_restart_but_not_its_sign_in(world, tmp_path, closing):
    sign_in = (await world.tokens.issue("phone", OWNER.scopes, 99, OWNER, sign_in=True)).token
    phone, owners = await world.phone("a", sign_in.id), await world.phone("b")
    key = await world.push.public_key()
    assert closing(Devices(tmp_path, world.tokens)).live() == [phone.device, owners.device]
    assert closing(Devices(tmp_path, None)).live() == []
    await world.tokens.sign_out(sign_in.id)
    await world.end()
    await owners.next()
    assert (phone.inbox.qsize(), await world.push.public_key()) == (0, key)


@pytest.mark.parametrize(
    "change",
    [
        *({"endpoint": url} for url in ("http://192.88.99.1/", "https://localhost/", "x", "")),
        *({"endpoint": f"https://{host}/"} for host in ("10.0.0.1", "[::1]", "u:p@192.88.99.1")),
        *({"p256dh": "AAAA"}, {"p256dh": "é"}, {"auth": "AAAA"}),
    ],
)
async def test_what_no_browser_would_give_is_refused(world, change):
    with pytest.raises(SupervisorError, match="must be"):
        await world.push.subscribe(Phone("a").subscription._replace(**change), None, "x")
    assert world.push.devices.live() == []


async def test_a_name_that_leads_to_a_private_address_gets_nothing(world, httpx_mock):
    phone = await world.phone("a")
    outcome = await world.push.deliver(phone.device._replace(endpoint="https://localhost/a"), {})
    assert ("private address" in outcome.error, httpx_mock.get_requests()) == (True, [])


def test_a_token_sees_and_removes_only_its_own_few_devices(launch):
    owner = launch(env={"SUPERVISOR_TOKEN": "t" * 32}).ready()
    one, other = holder_of(owner, "read"), holder_of(owner, "read")
    for name in "abcdee":
        device = one.call("push_subscribe", **Phone(name).subscription._asdict())
    assert "Remove one" in one.refusal("push_subscribe", **Phone("f").subscription._asdict())
    assert [len(each.call("push_list")["devices"]) for each in (one, other, owner)] == [5, 0, 5]
    assert "/e" not in str(owner.call("push_list"))
    assert "No device of yours" in other.refusal("push_unsubscribe", id=device["id"])
    one.call("push_unsubscribe", id=device["id"])
    assert len(one.call("push_list")["devices"]) == 4


@given(st.from_regex(r"[A-Za-z]{0,8}[0-9_=/][A-Za-z0-9_=/]{5,30}", fullmatch=True))
def test_a_title_is_cut_before_whatever_looks_like_a_secret(secret):
    assert plain_start(f"Fix bug #12 with {secret} today") == "Fix bug #12 with…"
    assert plain_start("My password is swordfish") == "My password…"
