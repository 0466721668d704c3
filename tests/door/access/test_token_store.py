"""The store of tokens and the sign-in codes, on a clock that the test moves."""

import asyncio
import contextlib
import sqlite3

import pytest

from supervisor.door.access import token_store
from supervisor.door.access.codes import CODE_SECONDS, Codes
from supervisor.door.access.link_store import LinkStore
from supervisor.door.access.principal import OWNER, Scope
from supervisor.door.access.token_store import ACCESS_SECONDS, TokenStore
from supervisor.door.access.tokens import Grantee
from supervisor.runtime import database
from supervisor.runtime.errors import Problem, SupervisorError
from supervisor.runtime.tasks import stop

pytestmark = pytest.mark.anyio
CLIENT = Grantee("c1", "Claude", "https://app.test/_supervisor/mcp")
READ = frozenset({Scope.READ})
DAY = 24 * 3600


class Clock:
    now = 1000

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def reopen(tmp_path, closing, clock):
    return lambda owner=b"first", machine="": closing(TokenStore(tmp_path, owner, machine, clock))


@pytest.fixture
def store(reopen):
    return reopen()


def issue(store, maker=None, seconds=DAY, **kind):
    return store.issue("n", READ, seconds, maker.token.principal if maker else OWNER, **kind)


async def test_a_restart_keeps_all_of_a_token(store, reopen):
    maker = await issue(store)
    made = [maker, await issue(store, maker, client=CLIENT), await issue(store, sign_in=True)]
    restarted = reopen()
    assert [restarted.by_access(each.access_secret) for each in made] == [m.token for m in made]


async def test_no_part_of_a_secret_is_stored(store, tmp_path):
    _, access, refresh = await issue(store, client=CLIENT)
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("tokens.*"))
    assert b"Claude" in stored
    for part in (*access.split("_")[2:], *refresh.split("_")[2:], "first"):
        assert part.encode() not in stored


@pytest.mark.parametrize("other", [{"owner": b"second"}, {"machine": "another"}])
async def test_another_owners_token_or_machine_ends_tokens_for_good(store, reopen, other):
    await issue(store)
    await issue(store, client=CLIENT)
    assert (reopen(**other).live(), reopen().live()) == ([], [])


async def test_a_token_gives_out_no_scope_that_it_lacks(store):
    maker = (await issue(store)).token.principal
    with pytest.raises(Problem, match="needs the scope run"):
        await store.issue("n", {Scope.READ, Scope.RUN}, 1, maker)


@pytest.mark.parametrize("kind", [{}, {"sign_in": True}, {"client": CLIENT}])
async def test_nothing_outlives_the_named_token_that_it_descends_from(store, kind):
    named = await issue(store, seconds=10)
    for maker in (named, await issue(store, named, sign_in=True)):
        assert (await issue(store, maker, **kind)).token.expires == named.token.expires


async def test_a_grant_outlives_the_sign_in_that_consented(store, clock):
    browser = await issue(store, seconds=10, sign_in=True)
    grant = await issue(store, browser, client=CLIENT)
    clock.now += 20
    assert store.live() == [grant.token]


async def test_a_revoke_ends_descendants_even_past_one_that_signed_out(store, reopen):
    root, other = await issue(store), await issue(store)
    child = await issue(store, root, sign_in=True)
    await issue(store, child)
    await store.sign_out(child.token.id)
    assert len(await store.revoke(root.token.id)) == 2
    assert store.live() == reopen().live() == [other.token]


async def test_signing_out_ends_further_sign_ins_and_leaves_what_was_given_out(store):
    browser = await issue(store, sign_in=True)
    await issue(store, browser, sign_in=True)
    kept = [await issue(store, browser), await issue(store, browser, client=CLIENT)]
    kept.append(await issue(store, kept[0], sign_in=True))
    await store.sign_out(browser.token.id)
    assert store.live() == [each.token for each in kept]


@pytest.mark.parametrize("kind", [{}, {"client": CLIENT}])
async def test_only_a_browser_leaves_tokens_behind_when_it_ends_itself(store, kind):
    maker = await issue(store, **kind)
    await issue(store, maker)
    await store.sign_out(maker.token.id)
    assert store.live() == []


async def test_what_a_browser_left_behind_is_revoked_by_its_id(store):
    browser, other = await issue(store, sign_in=True), await issue(store)
    left = await issue(store, browser)
    await store.sign_out(browser.token.id)
    await issue(store, left)
    await store.revoke(browser.token.id)
    assert store.live() == [other.token]


async def test_a_token_that_is_revoked_meanwhile_makes_nothing(store):
    maker = await issue(store)
    both = issue(store, maker), store.revoke(maker.token.id), issue(store, maker)
    await asyncio.gather(*both, return_exceptions=True)
    assert store.live() == []


async def test_a_revoke_that_the_file_does_not_take_still_holds(reopen, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.01)
    made = await issue(store := reopen())
    with contextlib.closing(sqlite3.connect(tmp_path / "tokens.sqlite3")) as other:
        other.execute("BEGIN IMMEDIATE")
        await store.revoke(made.token.id)
    assert (reopen().live(), reopen().live()) == ([], [])


async def test_an_access_secret_ends_before_its_grant_and_a_refresh_renews_it(store, clock):
    old = await issue(store, client=CLIENT)
    clock.now += ACCESS_SECONDS
    assert store.by_access(old.access_secret) is None
    new = await store.rotate(old.refresh_secret)
    assert store.by_access(new.access_secret).id == old.token.id


async def test_a_refresh_ends_the_old_access_secret(store, reopen):
    old = await issue(store, client=CLIENT)
    await store.rotate(old.refresh_secret)
    assert [each.by_access(old.access_secret) for each in (store, reopen())] == [None, None]


async def test_a_refresh_secret_from_long_ago_ends_the_grant(store, reopen):
    first = newest = await issue(store, client=CLIENT)
    for _ in range(3):
        newest = await store.rotate(newest.refresh_secret)
    restarted = reopen()
    assert (await restarted.rotate(first.refresh_secret), restarted.live()) == (None, [])


async def test_no_other_text_refreshes_or_ends_a_grant(store):
    grant, named = await issue(store, client=CLIENT), await issue(store)
    for wrong in ("", "_", "\ud800", grant.access_secret, named.access_secret, grant.token.id):
        assert await store.rotate(wrong) is None
    assert (len(store.live()), store.by_access(grant.refresh_secret)) == (2, None)


async def test_there_is_a_limit_and_expired_tokens_make_room(store, clock, monkeypatch):
    monkeypatch.setattr(token_store, "MAX_TOKENS", 1)
    await issue(store, seconds=1)
    with pytest.raises(SupervisorError, match="Revoke some"):
        await issue(store)
    clock.now += 2
    assert [(await issue(store)).token] == store.live()


async def test_a_flood_of_sign_ins_pushes_out_only_its_own(store, monkeypatch):
    monkeypatch.setattr(token_store, "MAX_SIGN_INS", 2)
    owners, reader = await issue(store, sign_in=True), await issue(store)
    newest = reader
    for _ in range(5):
        newest = await issue(store, newest, sign_in=True)
    assert (store.live()[:2], len(store.live())) == ([owners.token, reader.token], 4)


@pytest.mark.parametrize("is_sign_in", [False, True])
async def test_a_flood_of_sign_ins_pushes_out_none_of_its_makers(store, monkeypatch, is_sign_in):
    monkeypatch.setattr(token_store, "MAX_SIGN_INS", 3)
    admin = (await store.issue("n", OWNER.scopes, DAY, OWNER)).token.principal
    desk = (await store.issue("n", OWNER.scopes, DAY, admin, sign_in=True)).token
    newest = await store.issue("n", READ, DAY, admin, sign_in=is_sign_in)
    for _ in range(5):
        newest = await issue(store, newest, sign_in=True)
    assert store.works(desk.id)


async def test_the_last_use_is_stored_at_a_stop(store, reopen, clock):
    ident = (await issue(store)).token.id
    saving = asyncio.create_task(store.run())
    clock.now += 5
    await store.use(ident, lambda: asyncio.sleep(0))
    await stop(saving)
    assert reopen().last_used(ident) == clock.now


async def test_an_expiry_cuts_an_open_request_off(store, clock):
    ident = (await issue(store)).token.id

    async def outstay():
        clock.now += 2 * DAY
        await asyncio.Event().wait()

    with pytest.raises(Problem, match="expired"):
        await store.use(ident, outstay)


async def test_a_link_ends_with_its_maker_and_stays_ended(store, reopen, tmp_path, clock, closing):
    links = closing(LinkStore(tmp_path, "", clock, store))
    maker = (await issue(store, seconds=10)).token
    own, owners = await links.issue(1, DAY, maker=maker.principal), await links.issue(1, DAY)
    assert own.expires == maker.expires
    assert closing(LinkStore(tmp_path, "", clock, reopen())).live() == [own, owners]
    await store.revoke(maker.id)
    assert links.live() == closing(LinkStore(tmp_path, "", clock, reopen())).live() == [owners]


@pytest.fixture
def reopen_links(reopen, tmp_path, closing, clock):
    return lambda **issuer: closing(LinkStore(tmp_path, "", clock, reopen(**issuer)))


async def test_another_owners_token_ends_links_for_good(reopen_links):
    await reopen_links().issue(1, DAY)
    assert (reopen_links(owner=b"second").live(), reopen_links().live()) == ([], [])


def test_a_link_from_the_first_format_lasts_until_the_owners_token_changes(reopen_links, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "links.sqlite3")) as old:
        old.executescript(
            "CREATE TABLE links (id TEXT PRIMARY KEY, port INTEGER, expires INTEGER);"
            "INSERT INTO links VALUES ('old', 3000, 9000); PRAGMA user_version = 1"
        )
    owners = b"first", b"first", b"second", b"first"
    assert ["old" in reopen_links(owner=each) for each in owners] == [True, True, False, False]


def test_a_code_ends_after_a_minute(clock):
    codes = Codes(clock)
    (early, _), (late, _) = codes.make(OWNER, READ), codes.make(OWNER, READ)
    clock.now += CODE_SECONDS - 1
    assert codes.redeem(early)
    clock.now += 1
    assert codes.redeem(late) is None


async def test_a_flood_of_codes_pushes_out_only_its_own(store, clock):
    codes, reader = Codes(clock), (await issue(store)).token.principal
    (owners, _), (first, _) = codes.make(OWNER, READ), codes.make(reader, READ)
    for _ in range(100):
        codes.make(reader, READ)
    assert (bool(codes.redeem(owners)), codes.redeem(first)) == (True, None)
