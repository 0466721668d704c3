"""The agent: its life, its conversations and interactions, and the views that it shows."""
