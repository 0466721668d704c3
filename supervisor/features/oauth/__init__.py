"""The OAuth server, by which an MCP client signs in from one URL."""
