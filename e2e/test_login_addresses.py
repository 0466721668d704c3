"""A server's OAuth metadata cannot lead the supervisor where the server itself could not be."""

import contextlib
import json
import ssl
import subprocess

import pytest

from e2e.internet import REMOTE_4, Internet
from tests.support.http_tools import JSON, reply
from tests.support.running import closed_port
from tests.support.toolbox import NO_AGENT, entry
from tests.support.wire import View, Wire

ENDPOINTS = ("authorization_endpoint", "token_endpoint", "registration_endpoint")
NAMED = ("resource_metadata", "issuer", *ENDPOINTS, "revocation_endpoint")


class Hosted(View):
    """It is its own authorization server, but for the origins in `elsewhere`."""

    def __init__(self, host, address, tls=None):
        self.elsewhere, self.hosts, self._tls = {}, set(), tls
        super().__init__(self._serve, address)
        self.origin = f"{'https' if tls else 'http'}://{host}:{self.port}"

    def _serve(self, wire):
        with Wire(self._tls.wrap_socket(wire.sock.dup(), True) if self._tls else wire.sock) as wire:
            request = wire.read()
            self.hosts.add(request.get("host").decode())
            wire.send(self._answer(request.line.split()[1].decode()))

    def _answer(self, path):
        origins = dict.fromkeys(NAMED, self.origin) | self.elsewhere
        if path == "/mcp":
            challenge = (
                f'WWW-Authenticate: Bearer resource_metadata="{origins["resource_metadata"]}"'
            )
            return reply(401, b"", challenge.encode())
        document = {name: f"{origin}/{name}" for name, origin in origins.items()}
        document |= {"issuer": origins["issuer"], "authorization_servers": [origins["issuer"]]}
        document |= {"resource": f"{self.origin}/mcp", "client_id": "a"}
        document |= {"code_challenge_methods_supported": ["S256"]}
        return reply(200, json.dumps(document).encode(), JSON)


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    """A server at a public address, whose host also has the private one of `inside.test`."""
    folder = tmp_path_factory.mktemp("public")
    certificate, key = folder / "site.pem", folder / "site.key"
    words = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=site.test"]
    words += ["-addext", "subjectAltName=DNS:site.test,DNS:inside.test"]
    subprocess.run([*words, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with contextlib.closing(Internet(tmp_path_factory.mktemp("internet"))) as internet:
        with internet.remote.entered():
            hosted = Hosted("site.test", "0.0.0.0", tls)
        settings = NO_AGENT + entry("a", url=f"{hosted.origin}/mcp", oauth=True)
        env = {"SSL_CERT_FILE": str(certificate), "NO_PROXY": "*", "no_proxy": "*"}
        with contextlib.closing(hosted):
            yield hosted, internet.machine.supervisor(folder, settings, env=env).listening()


def test_a_public_server_that_names_public_addresses_is_followed(public):
    hosted, gateway = public
    hosted.elsewhere = {"authorization_endpoint": f"https://{REMOTE_4}"}
    url = gateway.call("gateway_login", server="a", redirectPort=1)["url"]
    assert url.startswith(f"https://{REMOTE_4}/authorization_endpoint?")


@pytest.mark.parametrize("named", NAMED)
def test_a_public_server_cannot_name_a_host_with_a_private_address(public, named):
    hosted, gateway = public
    hosted.elsewhere = {named: hosted.origin.replace("site.test", "inside.test")}
    assert "private address" in gateway.refusal("gateway_login", server="a", redirectPort=1)
    assert hosted.hosts == {f"site.test:{hosted.port}"}


def test_a_local_server_cannot_name_our_own_port(launch, closing):
    hosted, port = closing(Hosted("127.0.0.1", "127.0.0.1")), closed_port()
    settings = NO_AGENT + entry("a", url=f"{hosted.origin}/mcp", oauth=True)
    gateway = launch(settings, arguments=["--port", str(port)]).listening()
    for named in NAMED:
        hosted.elsewhere = {named: f"http://localhost:{port}"}
        assert "own port" in gateway.refusal("gateway_login", server="a", redirectPort=1), named
