"""An OAuth 2.1 server, with which an MCP client gets a token from the endpoint's URL alone."""
