"""Search learns from the calls that it led to, within bounds, and keeps no secret."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.features.tools.learning import MAX_PER_TOOL, Learning, plain_words
from supervisor.features.tools.ranking import Embedder, KeywordIndex, Ranker
from supervisor.features.tools.screening import screen
from supervisor.features.tools.store import Store
from supervisor.runtime.fetch import DownloadFailed
from supervisor.runtime.redaction import Redactor
from supervisor.settings.model import ServerSettings
from tests.support.commands import output
from tests.support.running import eventually
from tests.support.toolbox import NO_AGENT, Toolbox, ids, tool

pytestmark = pytest.mark.anyio

RELEASE = Path(__file__).parent.parent / "release" / "0.1.0"
SERVER = ServerSettings(name="s", command="x", read="*")
MAIL, SKY = (screen(SERVER, tool(name)) for name in ("mail", "sky"))
TOOLS = tool("mail", "Send mail."), tool("sky", "Forecast.")


@pytest.mark.parametrize(
    ("query", "kept"),
    [
        ("What's in GitHub's create_pull_request?", "what's in github's create_pull_request"),
        ("list S3 buckets (k8s)", "list s3 buckets k8s"),
        ("deploy with sk-ant-api03-Zx9 or AKIAIOSFODNN7EXAMPLE", "deploy with or"),
        ("sign with wJalrXUtnFEMIbPxRf", "sign with"),
        ("mail ann@h.test about /etc/x, https://h.test/?a=b and 4111 1111", "mail about and"),
        ("log in, password is swordfish", "log in password"),
        ('use passphrase "horse battery" and token: abcdef now', "use passphrase and token now"),
        ("東京の天気", "東京の天気"),
    ],
)
def test_only_plain_words_of_a_query_are_kept(query, kept):
    assert plain_words(query) == kept


WORDS = st.sampled_from(["rain", "umbrella", "send letters", "the"])
PAST = st.dictionaries(st.integers(0, 2), st.lists(WORDS, min_size=1, max_size=2).map(tuple))


@given(PAST, PAST, WORDS)
def test_an_updated_keyword_index_equals_a_new_one(before, after, query):
    documents = [("mail", "Send mail."), ("sky", "Rain."), ("other", "")]
    updated = KeywordIndex(documents)
    updated.search(query, 5, before)
    assert updated.search(query, 5, after) == KeywordIndex(documents).search(query, 5, after)


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(Store(tmp_path)) as store:
        yield store


@pytest.fixture
def learning(store):
    return Learning(store, Redactor(["opensesame"]), enabled=True)


async def teach(learning, query, called=SKY):
    learning.note_search("trace", query, [called.id])
    await learning.note_success("trace", called)


async def learned(learning):
    return {ident: sorted(texts) for (ident, _), texts in (await learning.queries()).items()}


async def test_a_tool_keeps_its_newest_distinct_queries(learning):
    queries = [f"ask {letter}" for letter in "abcdefghijklmnop"]
    for query in queries:
        await teach(learning, query)
        await teach(learning, "usual")
    assert await learned(learning) == {SKY.id: [*queries[1 - MAX_PER_TOOL :], "usual"]}


async def test_all_tools_together_have_a_limit(learning, monkeypatch):
    monkeypatch.setattr("supervisor.features.tools.learning._MAX_IN_ALL", 1)
    await teach(learning, "letter", MAIL)
    await teach(learning, "rain", SKY)
    assert await learned(learning) == {SKY.id: ["rain"]}


async def test_a_known_secret_is_not_kept_though_it_looks_like_a_word(learning):
    await teach(learning, "rain opensesame")
    assert await learned(learning) == {SKY.id: ["rain"]}


async def test_a_call_that_names_no_search_credits_the_latest_that_offered_its_tool(learning):
    for query, offered in (("old", SKY), ("rain", SKY), ("letter", MAIL)):
        learning.note_search(query, query, [offered.id])
    await learning.note_success("unknown", SKY)
    assert await learned(learning) == {SKY.id: ["rain"]}


async def test_a_search_credits_a_tool_that_it_missed_only_as_its_first_call(learning):
    learning.note_search("trace", "rain", [])
    for called in (SKY, MAIL):
        await learning.note_success("trace", called)
    assert await learned(learning) == {SKY.id: ["rain"]}


async def test_switched_off_it_neither_learns_nor_uses_what_it_knew(learning, store):
    await teach(learning, "rain")
    await teach(off := Learning(store, Redactor([]), enabled=False), "letter", MAIL)
    assert (await learned(off), await off.forget(None)) == ({}, 1)


async def test_what_is_forgotten_leaves_the_disk(learning, tmp_path):
    await teach(learning, "letter", MAIL)
    await teach(learning, "umbrella")
    assert await learning.forget(SKY.id) == 1
    state = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert (b"umbrella" in state, b"letter" in state) == (False, True)


class Provider:
    """To this model, rain and umbrellas are one thing, mail another, and the rest a third."""

    def __init__(self, most=100, reason="http_413"):
        self.most, self.reason, self.requests = most, reason, []
        self.failing = "forbidden"
        self.embedder = Embedder("m", self.probe, self.embed)

    async def probe(self):
        pass

    async def embed(self, texts):
        self.requests.append(texts)
        if len(texts) > self.most or self.failing in texts:
            raise DownloadFailed(self.reason)
        wet = ("rain", "umbrella")
        return [[1, 0.1, 0] if t in wet else [0, "mail" in t, "mail" not in t] for t in texts]


async def best(ranker, learning, query):
    ranker.learn(await learning.queries())
    (found,), problem = await ranker.rank(query, 1)
    return problem or found.name


async def test_a_past_query_counts_in_vectors_until_it_is_forgotten(learning, store):
    ranker = Ranker([MAIL, SKY], Provider().embedder, store)
    assert await best(ranker, learning, "umbrella") == "mail"
    await teach(learning, "rain")
    assert await best(ranker, learning, "umbrella") == "sky"
    await learning.forget(None)
    assert await best(ranker, learning, "umbrella") == "mail"


async def test_a_past_query_is_embedded_once(learning, store):
    await teach(learning, "rain")
    provider = Provider()
    for _ in range(2):
        assert await best(Ranker([MAIL, SKY], provider.embedder, store), learning, "x") == "sky"
    assert provider.requests.count(["rain"]) == 1


async def test_a_past_query_that_the_provider_refuses_spoils_no_search(learning, store):
    await teach(learning, "forbidden")
    assert await best(Ranker([MAIL, SKY], Provider().embedder, store), learning, "mail") == "mail"


@pytest.mark.parametrize("reason", ["http_429", "connection_refused"])
async def test_a_query_learned_during_an_outage_counts_in_vectors_after_it(learning, store, reason):
    provider = Provider(reason=reason)
    ranker = Ranker([MAIL, SKY], provider.embedder, store)
    await best(ranker, learning, "umbrella")
    await teach(learning, "rain")
    provider.failing = "rain"
    await best(ranker, learning, "mail")
    provider.failing = None
    assert await best(ranker, learning, "umbrella") == "sky"


@pytest.mark.parametrize(
    ("most", "reason"), [(1, "server_error"), (10, "http_400"), (32, "http_413"), (3, "http_422")]
)
async def test_batches_shrink_until_the_provider_takes_them(learning, store, most, reason):
    provider = Provider(most, reason)
    tools = [*(screen(SERVER, tool(f"t{n}")) for n in range(100)), MAIL]
    assert await best(Ranker(tools, provider.embedder, store), learning, "a mail") == "mail"
    assert sum(len(texts) > most for texts in provider.requests) <= 6


async def test_a_provider_that_asks_us_to_slow_down_gets_no_more_requests(learning, store):
    provider = Provider(0, "http_429")
    assert await best(Ranker([MAIL, SKY], provider.embedder, store), learning, "mail") == "http 429"
    assert len(provider.requests) == 1


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    return Toolbox(tmp_path_factory.mktemp("box"), "box", *TOOLS, tool("hidden"))


@pytest.fixture(scope="module")
def gateway(launch_shared, box):
    return launch_shared(NO_AGENT + box.entry(read=["mail", "sky"])).listening()


def use_after(gateway, query, ident, arguments=None):
    trace = gateway.search(query)["traceId"]
    gateway.as_agent("capability_call", id=ident, arguments=arguments or {}, traceId=trace)


def test_a_search_that_led_to_a_call_finds_its_tool_and_shows_no_query(gateway):
    use_after(gateway, "umbrella today", "box__sky")
    found = gateway.search("umbrellas")
    assert (ids(found), "today" in json.dumps(found)) == (["box__sky"], False)


def test_a_refused_or_failed_call_teaches_nothing(gateway):
    use_after(gateway, "zebra", "box__hidden")
    use_after(gateway, "zebra", "box__sky", {"error": "no"})
    use_after(gateway, "zebra", "box__sky", {"result": {"content": [], "isError": True}})
    assert ids(gateway.search("zebra")) == []


def test_the_operators_search_teaches_nothing(gateway):
    gateway.use("box__sky", traceId=gateway.call("gateway_search", query="quokka")["traceId"])
    assert ids(gateway.search("quokka")) == []


@pytest.mark.parametrize("words", [(), ("box__mail",)])
def test_the_command_forgets(gateway, words):
    use_after(gateway, "postcard", "box__mail")
    assert output("capabilities", "forget", *words, against=gateway)["forgotten"] >= 1
    assert ids(gateway.search("postcard")) == []


def test_a_changed_tool_loses_its_queries_even_if_it_changes_back(gateway, box):
    use_after(gateway, "drizzle", "box__sky")
    box.change(TOOLS[0], tool("sky", "Something else."))
    eventually(lambda: gateway.search("drizzle")["problems"])
    box.change(*TOOLS)
    eventually(lambda: ids(gateway.search("forecast")))
    assert ids(gateway.search("drizzle")) == []


def test_queries_outlast_a_restart_and_show_no_tool_that_left_the_lists(launch, tmp_path):
    box = Toolbox(tmp_path, "box", *TOOLS)
    first = launch(NO_AGENT + box.entry(read=["*"])).listening()
    for ident in ("box__sky", "box__mail"):
        use_after(first, "umbrella", ident)
    first.process.kill()
    first.exit_code()
    second = launch(NO_AGENT + box.entry(read=["sky"]), folder=first.folder).listening()
    assert ids(second.search("umbrella")) == ["box__sky"]


async def test_the_first_format_is_migrated_and_can_learn(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "gateway.sqlite3")) as database:
        database.executescript((RELEASE / "gateway.sql").read_text())
        pins = database.execute("SELECT * FROM pins").fetchall()
    with contextlib.closing(Store(tmp_path)) as store:
        await teach(learning := Learning(store, Redactor([]), enabled=True), "rain")
        assert await learned(learning) == {SKY.id: ["rain"]}
        assert await store.read("SELECT * FROM pins") == pins != []
