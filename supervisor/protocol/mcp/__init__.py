"""MCP in both protocol eras, toward servers and toward clients."""
