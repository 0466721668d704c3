"""Where `admit` lets a named token, an OAuth grant and a caller with no token go."""

import pytest

from supervisor import classify
from supervisor.door.access.links import Signer
from supervisor.door.access.principal import ANYONE, Scope
from supervisor.door.access.rules import Rules, admit, is_our_bearer
from supervisor.door.access.tokens import Grantee, Token
from supervisor.runtime.errors import Problem
from tests.support.callers import caller_of

MCP = "/_supervisor/mcp"
CONSOLE = [(b"fly-forwarded-port", b"442")]


def token(*scopes, client=None):
    return Token(id="1", name="n", scopes=frozenset(scopes), created=0, expires=1, client=client)


TOKENS = {
    b"fsup_at_reader": token(Scope.READ),
    b"fsup_at_worker": token(Scope.WORKSPACE),
    b"fsup_at_grant": token(Scope.WORKSPACE, client=Grantee("c", "C", f"http://app.test{MCP}")),
}
RULES = Rules(
    token=b"t" * 32, signer=Signer(b"t" * 32), find_token=TOKENS.get, public=frozenset({4000})
)


def admitted(path, secret=None, headers=(), host=b"app.test", **options):
    """The grant, or the status of the refusal."""
    bearer = [(b"authorization", b"Bearer fsup_at_" + secret)] if secret else []
    headers = [(b"host", host), *headers, *bearer]
    try:
        return admit(classify(headers, path), caller_of(headers, path=path, **options), RULES)
    except Problem as problem:
        return problem.kind.status


def test_a_private_view_takes_the_scope_workspace():
    private = [(b"fly-forwarded-port", b"3000")]
    assert admitted("/", b"worker", private).any_port
    assert [admitted("/", who, private) for who in (b"reader", b"ended")] == [403, 401]


def test_a_token_that_may_not_open_views_is_a_visitor_at_a_public_one():
    grant = admitted("/", b"reader", [(b"fly-forwarded-port", b"4000")])
    assert (grant.any_port, grant.ports) == (False, {4000})


def test_a_grant_works_at_its_audience_alone():
    assert admitted(MCP, b"grant", method="POST").principal.is_oauth_client
    assert {
        admitted(MCP, b"grant", host=b"other.test", method="POST"),
        admitted(MCP, b"grant", [(b"x-forwarded-proto", b"https")], method="POST"),
        admitted("/_supervisor/files/a", b"grant"),
        admitted(MCP, b"grant", [(b"fly-forwarded-port", b"3000")]),
    } == {401}
    assert admitted("/_supervisor/oauth/consent", b"grant").principal is ANYONE


@pytest.mark.parametrize(
    ("method", "path", "headers"),
    [
        ("POST", "/_supervisor/sign-in", []),
        ("POST", "/_supervisor/oauth/token", []),
        ("GET", "/.well-known/oauth-authorization-server/_supervisor", []),
        ("OPTIONS", MCP, [(b"access-control-request-method", b"POST")]),
        ("GET", "/console/app.js", CONSOLE),
    ],
)
def test_the_way_to_a_token_needs_none_and_keeps_nothing_awake(method, path, headers):
    grant = admitted(path, None, headers, method=method)
    assert (grant.principal, grant.passive) == (ANYONE, True)


@pytest.mark.parametrize("path", ["/sign-ins", "/oauth", "/consoles", "/files/oauth/x", "/mcp"])
def test_a_path_that_only_looks_like_those_is_shut(path):
    assert {admitted(path, None, CONSOLE, method=m) for m in ("GET", "POST", "OPTIONS")} == {401}


@pytest.mark.parametrize("scheme", [b"Bearer ", b"", b"Token  ", b"Bearer: "])
def test_a_secret_of_ours_is_kept_from_views_however_it_is_sent(scheme):
    secrets = RULES.token, b"fsup_at_ended", b"fsup_rt_x", b"the-views-own"
    assert [is_our_bearer(scheme + each, RULES) for each in secrets] == [True, True, True, False]
