"""The wire formats that the supervisor speaks: JSON-RPC, server-sent events, MCP and ACP."""
