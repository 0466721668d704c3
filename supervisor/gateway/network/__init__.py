"""The network guard: the proxy through which the agent reaches the hosts that are allowed."""
