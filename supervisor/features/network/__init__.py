"""The network guard, which lets the agent reach only the hosts that are allowed."""
