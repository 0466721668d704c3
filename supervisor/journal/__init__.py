"""What has happened, and what waits for an answer. The agent and the gateway both write here."""
