"""The paths of the OAuth server. All but the well-known one stand below the control prefix."""

from supervisor.names import CONTROL_PREFIX

SERVER_METADATA_PATH = f"/.well-known/oauth-authorization-server{CONTROL_PREFIX}"
REGISTER_PATH = "/oauth/register"
AUTHORIZE_PATH = "/oauth/authorize"
CONSENT_PATH = "/oauth/consent"
TOKEN_PATH = "/oauth/token"
REVOKE_PATH = "/oauth/revoke"
