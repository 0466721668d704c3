"""The parts of the MCP SDK that the OAuth server stands on are still there."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

import supervisor

ADAPTER = Path(supervisor.__file__).parent / "features/oauth/sdk.py"
# Each class that we make or extend, with the first parameters that it or its method takes.
UNSTABLE = {
    "mcp.server.auth.handlers.authorize:AuthorizationHandler": ["provider"],
    "mcp.server.auth.handlers.register:RegistrationHandler": ["provider", "options"],
    "mcp.server.auth.handlers.revoke:RevocationHandler": ["provider", "client_authenticator"],
    "mcp.server.auth.handlers.token:TokenHandler": ["provider", "client_authenticator"],
    "mcp.server.auth.middleware.client_auth:AuthenticationError": ["message"],
    "mcp.server.auth.middleware.client_auth:ClientAuthenticator.authenticate_request": ["self"],
    "mcp.server.auth.provider:OAuthAuthorizationServerProvider.get_client": ["self", "client_id"],
    "mcp.server.auth.settings:ClientRegistrationOptions": [],
    "mcp.shared.auth:InvalidRedirectUriError": ["message"],
    "mcp.shared.auth:OAuthClientInformationFull.validate_redirect_uri": ["self", "redirect_uri"],
    "mcp.shared.auth:OAuthClientInformationFull.validate_scope": ["self", "requested_scope"],
    "mcp.shared.auth:OAuthToken": ["access_token"],
}


def test_each_part_that_we_import_is_listed_here():
    imported = [
        f"{node.module}:{alias.name}"
        for node in ast.walk(ast.parse(ADAPTER.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("mcp.")
        for alias in node.names
    ]
    listed = [name.replace(":", ".") for name in UNSTABLE]
    assert imported
    for name in imported:
        assert any(each.startswith(name.replace(":", ".")) for each in listed), name


@pytest.mark.parametrize(("name", "parameters"), UNSTABLE.items())
def test_a_part_of_the_sdk_has_not_moved(name, parameters):
    advice = f"The SDK has changed {name}. Adapt {ADAPTER}."
    module, _, attributes = name.partition(":")
    try:
        found = importlib.import_module(module)
        for attribute in attributes.split("."):
            found = getattr(found, attribute)
    except (ImportError, AttributeError):
        pytest.fail(advice)
    assert list(inspect.signature(found).parameters)[: len(parameters)] == parameters, advice
