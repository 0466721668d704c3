"""A refresh that is lost or sent twice keeps its client in, and a copied secret is found out."""

import asyncio
from types import SimpleNamespace

import pytest

from supervisor.door.access.principal import OWNER, Scope
from supervisor.door.access.token_store import TokenStore
from supervisor.door.access.tokens import REPEAT_SECONDS, Grantee, Rotation
from supervisor.runtime.redaction import without_tokens

pytestmark = pytest.mark.anyio
DAY = 24 * 3600


@pytest.fixture
def clock():
    return SimpleNamespace(now=1000)


@pytest.fixture
def reopen(tmp_path, closing, clock):
    return lambda: closing(TokenStore(tmp_path, b"owner", "", lambda: clock.now))


async def first_secret(store):
    client = Grantee("c1", "Claude", "https://app.test/_supervisor/mcp")
    return (await store.issue("n", {Scope.READ}, 9 * DAY, OWNER, client=client)).refresh_secret


async def test_refreshes_that_race_all_get_the_same_secrets(reopen):
    secret = await first_secret(store := reopen())
    answers = await asyncio.gather(*(store.rotate(secret) for _ in range(3)))
    assert answers == [answers[0]] * 3
    assert store.by_access(answers[0].access_secret)


async def test_an_answer_is_repeated_even_after_a_restart(reopen, clock):
    secret = await first_secret(store := reopen())
    answer = await store.rotate(secret)
    clock.now += REPEAT_SECONDS
    assert await reopen().rotate(secret) == answer is not None


@pytest.mark.parametrize("pause", [1, REPEAT_SECONDS + 1, DAY])
async def test_a_client_that_lost_answers_goes_on(reopen, clock, pause):
    secret = await first_secret(store := reopen())
    for _ in range(3):
        clock.now += pause
        answer = await store.rotate(secret)
    assert store.by_access(answer.access_secret)
    assert await store.rotate(answer.refresh_secret)


@pytest.mark.parametrize("first_to_return", [0, 1])
async def test_two_holders_of_one_secret_end_the_grant(reopen, clock, first_to_return):
    secret = await first_secret(store := reopen())
    answers = [await store.rotate(secret)]
    clock.now += REPEAT_SECONDS + 1
    answers.append(await store.rotate(secret))
    await store.rotate(answers.pop(first_to_return).refresh_secret)
    assert (await store.rotate(answers[0].refresh_secret), store.live()) == (None, [])


async def test_a_secret_whose_successor_was_used_ends_the_grant_at_once(reopen):
    secret = await first_secret(store := reopen())
    await store.rotate((await store.rotate(secret)).refresh_secret)
    assert (await store.rotate(secret), store.live()) == (None, [])


def test_the_next_secrets_cannot_be_worked_out_without_the_owners_token():
    ours, theirs = (Rotation(key).next_secrets("fsup_rt_1_2", 3) for key in (b"owner", b"guess"))
    assert set(ours).isdisjoint(theirs)


async def test_the_next_secrets_are_masked_like_the_first(reopen):
    secret = await first_secret(store := reopen())
    _, *secrets = await store.rotate(secret)
    assert {without_tokens(each.encode()) for each in secrets} == {without_tokens(secret.encode())}
