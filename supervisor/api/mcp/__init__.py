"""The two MCP servers, and what they share."""
