"""The model relay, through which the agent calls a provider without holding its key."""
