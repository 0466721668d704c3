"""Running an MCP server as a child on stdio, and keeping it running."""
