"""The capability gateway: the agent finds a few tools, and calls only what it is allowed."""
