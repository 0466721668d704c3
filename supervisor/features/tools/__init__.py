"""The gateway, through which the agent finds and calls the tools of the servers that are listed."""
