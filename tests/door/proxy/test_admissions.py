"""A cached admission gives what the plain rules give, whatever has come and changed since."""

import contextlib
import random
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import unquote

import pytest

from supervisor.door import dispatch
from supervisor.door.access.link_store import LinkStore
from supervisor.door.access.links import Link, Signer
from supervisor.door.access.principal import OWNER, Scope
from supervisor.door.access.rules import Rules, admit
from supervisor.door.access.token_store import TokenStore
from supervisor.door.caller import READ_HEADERS, read_caller
from supervisor.door.classify import Flow, Route
from supervisor.door.exchange import AsgiExchange
from supervisor.door.proxy import admissions
from supervisor.door.proxy.headers import to_view
from supervisor.door.proxy.http import HttpProxy
from supervisor.door.web import Web
from supervisor.runtime.errors import Problem
from supervisor.runtime.lifetime import Lifetime
from supervisor.settings.model import Limits, Settings

pytestmark = pytest.mark.anyio

TOKEN = b"t" * 32
SETTINGS = Settings(limits=Limits(request_head=4096))
PORTS = (3000, 4000, 5000)
PUBLIC_PORT = 6000

# The first choice is the usual one. None leaves a header out.
PARTS = {
    "type": ["http", "websocket"],
    "method": ["GET", "POST", "HEAD", "OPTIONS"],
    "scheme": ["http", "https"],
    "client": [("127.0.0.1", 1), ("127.0.0.1", 2), ("203.0.113.7", 1), None],
    "server": [("127.0.0.1", 8080), ("198.51.100.1", 8080), ("127.0.0.1", 4000)],
    "raw_path": [b"/", b"/a%20%b", b"/_supervisor/x", b"/%5Fsupervisor/", b"/.well-known/mcp-card"],
    "query_string": [b"", b"a=%s", b"supervisor_link=no", b"x" * 4000],
    "repeated": [None, (b"cookie", b"b=2"), (b"accept", b"a"), (b"host", b"localhost")],
    b"host": [b"localhost", b"app.test", b"localhost:4000", b"4000.app.test", b"a b", None],
    b"Host": [None, b"3000.app.test", b"4000.app.test"],
    b"accept": [b"*/*", b"text/html", b"100%b", b"", b"x" * 4000],
    b"x-%b": [None, b"1", b"%"],
    b"referer": [
        *(b"http://localhost/a", b"http://localhost:4000/b?c", b"https://app.test/%d"),
        *(b"http://localhost/?supervisor_link=1", b"", None),
    ],
    b"origin": [None, b"http://localhost", b"http://localhost:4000", b"http://evil.test", b"null"],
    b"sec-fetch-site": [b"same-origin", b"cross-site", None],
    b"fly-forwarded-port": [None, b"3000", b"4000", b"6000", b"443", b"442"],
    b"fly-request-id": [b"1", b"2", None],
    b"x-forwarded-for": [None, b"127.0.0.1", b"203.0.113.7"],
    b"x-forwarded-proto": [None, b"https", b"http"],
    b"x-forwarded-host": [None, b"evil.test"],
    b"connection": [None, b"keep-alive", b"accept", b"referer, content-length"],
    b"content-type": [None, b"text/plain", b"multipart/form-data"],
    b"content-length": [None, b"0", b"12"],
    b"transfer-encoding": [None, b"chunked", b"gzip"],
    b"next-action": [None, b"a"],
    b"if-modified-since": [None, b"then", b"now"],
    b"access-control-request-method": [None, b"PUT"],
    b"dc-agent-mcp": [None, b"a"],
    b"authorization": [None, b"Bearer the-views-own", b"Bearer " + TOKEN],
    b"supervisor-token": [None, b"wrong", TOKEN],
    b"cookie": [None, b"a=%20"],
}
# In each of these, some part matters that otherwise does not.
SITUATIONS = [
    {},
    {"method": "POST", b"origin": b"null", b"content-type": b"text/plain"},
    {"method": "POST", b"transfer-encoding": b"chunked", b"fly-forwarded-port": b"5000"},
    {b"origin": b"http://localhost:4000", b"fly-forwarded-port": b"3000"},
    {b"x-forwarded-for": b"127.0.0.1", b"x-forwarded-proto": b"https", b"host": b"app.test"},
    {b"connection": b"keep-alive", b"content-length": b"12", b"if-modified-since": b"then"},
    {b"authorization": b"Bearer the-views-own", b"supervisor-token": b"wrong"},
    {b"Host": b"3000.app.test"},
]


def scope_of(parts):
    headers = [pair for pair in parts.items() if isinstance(pair[0], bytes) and pair[1] is not None]
    headers += filter(None, [parts["repeated"]])
    return {**parts, "path": unquote(parts["raw_path"].decode()), "headers": headers}


def usual_request():
    return {name: choices[0] for name, choices in PARTS.items()}


class EchoingProxy(HttpProxy):
    """Answers with the head that the view would have been sent."""

    async def relay(self, exchange, port):
        exchange.start(200, [])
        await exchange.write(b"%d %b" % (port, self.head_for(exchange, port)))


class Door:
    """The real rules and stores, with a clock and views that a test can change."""

    def __init__(self, folder, closing, token):
        self.now, self.views = 1e9, [{"port": 3000}]
        self.tokens = closing(TokenStore(folder, TOKEN, "here", lambda: self.now))
        self.links = closing(LinkStore(folder, "here", lambda: self.now, self.tokens))
        self.signer = Signer(TOKEN)
        self.rules = Rules(allowed_hosts=(b"app.test",), wall_clock=lambda: self.now)
        if token:
            self.rules = replace(
                self.rules,
                domains=("app.test",),
                token=TOKEN,
                find_token=self.tokens.by_access,
                signer=self.signer,
                public=frozenset({PUBLIC_PORT}),
                machine="here",
                live_links=self.links,
                list_links=self.links.live,
            )
        agent = SimpleNamespace(ready=True, views=SimpleNamespace(cached=lambda: self.views))
        proxy = EchoingProxy(None, keep_host={5000})
        self._web = Web(agent, self.rules, self.links, proxy, proxy)

    def dispatcher(self):
        async def control(exchange, grant):
            exchange.start(200, [])
            await exchange.write(grant.principal.name.encode())

        surfaces = dict.fromkeys(Flow, control) | {Flow.WEB: self._web.serve}
        return dispatch.Dispatcher(
            SETTINGS, self.rules, surfaces, Lifetime(), None, None, float, self.tokens
        )

    def cookie(self, *links, name="supervisor_link"):
        return f"a=%20; {name}={self.signer.cookie_value(links)}".encode()


async def ask(dispatcher, parts):
    """Return the answer's messages, and whether a cached admission let the request in."""
    messages = []

    async def receive():
        return {"type": "http.request"}

    async def send(message):
        messages.append(message)

    exchange = AsgiExchange(scope_of(parts), receive, send)
    await dispatcher.dispatch(exchange)
    return messages, exchange.template is not None


async def new_credentials(door, dice):
    """Make a token and some links. Return each part of a request that could carry them."""
    scopes = dice.choice([[Scope.WORKSPACE], [Scope.READ]])
    issued = await door.tokens.issue("t", scopes, dice.randint(2, 20), OWNER)
    links = [await door.links.issue(3000, dice.randint(1, 20), PORTS[1:])]
    links.append(Link("0" * 16, 3000, int(door.now) + 3, "elsewhere"))
    for maker in (OWNER, issued.token.principal):
        port, *more = dice.sample(PORTS, dice.randint(1, 3))
        links.append(await door.links.issue(port, dice.randint(1, 20), more, maker))
    names = ["supervisor_link", "supervisor_link", "supervisor_link_4000"]
    secret = issued.access_secret.encode()
    return {
        b"cookie": [
            door.cookie(links[0], dice.choice(links)),
            *(door.cookie(*dice.sample(links, 3), name=name) for name in names),
        ],
        b"authorization": [b"Bearer " + secret],
        b"supervisor-token": [secret],
        "query_string": [b"supervisor_link=" + door.signer.sign(links[2]).encode()],
    }


async def change_something(door, dice):
    door.views = [{"port": port} for port in dice.sample(PORTS, dice.randint(1, 2))]
    store = dice.choice([door.links, door.tokens, None])
    if store is None:
        door.now += dice.randint(1, 6)
    elif live := store.live():
        await store.revoke(dice.choice(live).id)


@pytest.mark.parametrize("token", [True, False], ids=["token mode", "local mode"])
async def test_a_cached_admission_answers_as_the_plain_rules_do(tmp_path, closing, token):
    dice, door = random.Random(1), Door(tmp_path, closing, token)
    experienced, recalled = door.dispatcher(), []

    async def compare(requests):
        for parts in requests:
            answer, was_recalled = await ask(experienced, parts)
            assert (answer, False) == await ask(door.dispatcher(), parts), parts
            assert answer[0]["status"] != 500
            recalled.append(was_recalled)

    for situation in SITUATIONS:
        credentials = await new_credentials(door, dice)
        changes = [
            {name: choice} for name in PARTS for choice in PARTS[name] + credentials.get(name, [])
        ]
        first = usual_request() | {b"cookie": credentials[b"cookie"][0]} | situation
        # A part that the key leaves out shows between two requests that differ in it alone.
        requests = [first, first, *(first | change for change in changes)]
        requests += (dice.choice(requests) | dice.choice(changes) for _ in range(30))
        await compare(requests)
        for _ in range(3):
            await change_something(door, dice)
            await compare([first, *dice.sample(requests, 15)])
    assert sum(recalled) > len(recalled) / 5


def test_the_rules_read_no_value_that_the_key_leaves_out(tmp_path, closing):
    read = set()

    class Watched(dict):
        def __getitem__(self, name):
            read.add(name)
            return super().__getitem__(name)

        def get(self, name, default=None):
            read.add(name)
            return super().get(name, default)

    dice, door = random.Random(1), Door(tmp_path, closing, token=True)
    for _ in range(500):
        changes = {name: dice.choice(PARTS[name]) for name in dice.sample(list(PARTS), 10)}
        scope = scope_of(usual_request() | changes)
        with contextlib.suppress(Problem):
            caller = read_caller(scope, 65536)
            caller.fields = Watched(caller.fields)
            to_view(scope["headers"], caller, PUBLIC_PORT)
            admit(Route(Flow.WEB, PUBLIC_PORT), caller, door.rules)
    assert read - set(READ_HEADERS) == {b"content-length"}  # That one is only copied.


@pytest.fixture
async def visited(tmp_path, closing):
    """A door whose cache holds the admission of a visitor, whose link a token made."""
    door = Door(tmp_path, closing, token=True)
    token = (await door.tokens.issue("t", [Scope.WORKSPACE], 100, OWNER)).token
    link = await door.links.issue(3000, 10, maker=token.principal)
    dispatcher, parts = door.dispatcher(), usual_request() | {b"cookie": door.cookie(link)}

    async def visit(changes=()):
        answer, recalled = await ask(dispatcher, parts | dict(changes))
        return answer[0]["status"], recalled

    assert [await visit(), await visit()] == [(200, False), (200, True)]
    return SimpleNamespace(door=door, token=token, link=link, visit=visit)


@pytest.mark.parametrize("end", ["link revoked", "token revoked", "expired"])
async def test_an_admission_ends_with_its_link(visited, end):
    if end == "link revoked":
        await visited.door.links.revoke(visited.link.id)
    elif end == "token revoked":
        await visited.door.tokens.revoke(visited.token.id)
    else:
        visited.door.now = visited.link.expires
    assert await visited.visit() == (401, False)


@pytest.mark.parametrize(
    "change",
    [{"method": "OPTIONS"}, {b"authorization": b"Bearer fsup_1"}, {b"supervisor-token": b"fsup_1"}],
)
async def test_no_request_is_cached_that_another_link_or_a_token_may_bear_on(visited, change):
    assert [await visited.visit(change) for _ in range(2)] == [(200, False)] * 2


async def test_strangers_push_no_visitor_out_of_the_cache(visited):
    for number in range(admissions.MAX_ADMISSIONS + 1):
        stranger = {b"cookie": b"a=%d" % number, b"fly-forwarded-port": b"%d" % PUBLIC_PORT}
        assert await visited.visit(stranger) == (200, False)
    assert await visited.visit() == (200, True)


async def test_the_oldest_admission_makes_way_when_the_cache_is_full(visited):
    for number in range(admissions.MAX_ADMISSIONS):
        await visited.visit({b"authorization": b"Basic %d" % number})
    assert await visited.visit({b"authorization": b"Basic 0"}) == (200, True)
    assert await visited.visit() == (200, False)


@pytest.mark.parametrize(
    "large", [{b"content-type": b"x" * 1000}, {b"%d" % number: b"" for number in range(64)}]
)
async def test_a_large_head_is_not_cached(visited, monkeypatch, large):
    monkeypatch.setattr(admissions, "LARGEST_HEAD", 1000)
    assert [await visited.visit(large) for _ in range(2)] == [(200, False)] * 2
