"""MCP server cards (SEP-2127): reading those of others, and publishing ours."""
