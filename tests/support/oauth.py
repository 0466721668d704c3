"""An OAuth client that takes each step by hand, against a supervisor on a laptop."""

import base64
import hashlib
from urllib.parse import parse_qsl, urlsplit

CALLBACK = "https://client.test/callback"
VERIFIER = "v" * 43
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode()[:-1]


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def authorization_parameters(client_id, resource):
    return {
        **{"response_type": "code", "client_id": client_id, "redirect_uri": CALLBACK},
        **{"code_challenge": CHALLENGE, "code_challenge_method": "S256"},
        **{"state": "a&b=c", "resource": resource},
    }


def _given(values):
    return {name: value for name, value in values.items() if value is not None}


class ManualClient:
    """Each step takes changes to its parameters. A change to None leaves one out."""

    def __init__(self, supervisor, **metadata):
        self.supervisor = supervisor
        usual = {"redirect_uris": [CALLBACK], "token_endpoint_auth_method": "none"}
        self.registration = self.post("register", json=usual | metadata).json()
        self.id = self.registration.get("client_id")

    @property
    def resource(self):
        return f"{self.supervisor.url}/_supervisor/mcp"

    @property
    def console(self):
        return f"442.agent.localhost:{self.supervisor.port}"

    def post(self, endpoint, **options):
        return self.supervisor.http.post(f"/_supervisor/oauth/{endpoint}", **options)

    def parameters(self, **changes):
        return _given(authorization_parameters(self.id, self.resource) | changes)

    def page(self, **changes):
        headers, query = {"host": self.console}, self.parameters(**changes)
        return self.supervisor.http.get("/oauth/authorize", params=query, headers=headers)

    def consent(self, scopes=("read", "run"), headers=None, **changes):
        """What the consent page asks of the supervisor. With no scopes it only reads."""
        return self.supervisor.http.request(
            "GET" if scopes is None else "POST",
            "/_supervisor/oauth/consent",
            params=self.parameters(**changes),
            headers=_given({"host": self.console, **self.supervisor.operator, **(headers or {})}),
            json=None if scopes is None else {"scopes": scopes},
        )

    def code(self, *scopes, **changes):
        return query_of(self.consent(*scopes, **changes).raise_for_status().json()["url"])["code"]

    def redeem(self, code, auth=None, **changes):
        usual = {
            **{"grant_type": "authorization_code", "code": code, "client_id": self.id},
            **{"redirect_uri": CALLBACK, "code_verifier": VERIFIER, "resource": self.resource},
        }
        return self.post("token", data=_given(usual | changes), auth=auth)

    def connect(self, *scopes, **changes):
        return self.redeem(self.code(*scopes, **changes)).raise_for_status().json()

    def refresh(self, tokens, **changes):
        usual = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
        return self.post("token", data=usual | {"client_id": self.id} | changes)

    def status_with(self, tokens, path="/_supervisor/mcp", **headers):
        """The HTTP status of an MCP request that carries the access token."""
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        headers["authorization"] = f"Bearer {tokens['access_token']}"
        return self.supervisor.http.post(path, json=message, headers=headers).status_code
