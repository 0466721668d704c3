"""The model relay: the agent's calls to a provider, with a key that the agent never holds."""
