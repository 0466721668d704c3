"""The OAuth server, by which an MCP client gets a token. All of it is API."""

from supervisor.feature import Feature


class OAuth(Feature):
    api = "supervisor.features.oauth.api:declare"
