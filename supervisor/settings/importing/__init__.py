"""Turning the MCP servers in another client's file into [[servers]] tables."""
