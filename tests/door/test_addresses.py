"""The origins that links and pages name, for each way of reaching the supervisor."""

import pytest
from pydantic import ValidationError

from supervisor import Settings, create_app
from supervisor.door.addresses import port_origin, public_origin
from supervisor.runtime.errors import SettingsError
from tests.support.callers import caller_of

TLS = [(b"x-forwarded-proto", b"https")]
EDGE = [*TLS, (b"fly-forwarded-port", b"442")]
DOMAIN = {"domain": "a.test"}
LAPTOP = "http://3000.agent.localhost:8080"


@pytest.mark.parametrize(
    ("web", "host", "more", "default", "own"),
    [
        ({}, b"localhost:8080", [], "http://localhost:8080", LAPTOP),
        ({}, b"[::1]:8080", [], "http://[::1]:8080", LAPTOP),
        ({}, b"442.agent.localhost:8080", [], "http://localhost:8080", LAPTOP),
        ({}, b"192.0.2.1:8080", [], "http://192.0.2.1:8080", None),
        ({}, b"a.test:442", EDGE, "https://a.test", "https://a.test:3000"),
        (
            {"public_url": "https://b.test"},
            b"localhost",
            [],
            "https://b.test",
            "https://b.test:3000",
        ),
        (DOMAIN, b"442.a.test", TLS, "https://a.test", "https://3000.a.test"),
        (DOMAIN, b"442.a.test:8080", [], "http://a.test:8080", "http://3000.a.test:8080"),
        (DOMAIN, b"localhost:8080", [], "http://localhost:8080", "https://3000.a.test"),
        (
            {**DOMAIN, "public_url": "https://a.test:8443"},
            *(b"localhost", [], "https://a.test:8443", "https://3000.a.test:8443"),
        ),
    ],
)
def test_the_default_origin_and_a_ports_own(web, host, more, default, own):
    settings, caller = Settings(web=web), caller_of([(b"host", host), *more])
    assert (public_origin(settings, caller), port_origin(settings, caller, 3000)) == (default, own)


@pytest.mark.parametrize("written", ["A.Test", "*.a.test", " a.test. "])
def test_a_domain_may_be_written_loosely(written):
    assert Settings(web={"domain": written}).web.domain == "a.test"


@pytest.mark.parametrize("written", ["", "https://a.test", "a.test:443", "192.0.2.1", "a..test"])
def test_what_is_no_domain_is_refused(written):
    with pytest.raises(ValidationError, match="a domain name"):
        Settings(web={"domain": written})


def test_a_domain_needs_token_mode(tmp_path):
    with pytest.raises(SettingsError, match="SUPERVISOR_TOKEN"):
        create_app(Settings(web=DOMAIN, state_dir=tmp_path / "state")).services.close()
