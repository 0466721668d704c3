"""The agent: its life, and the views that it shows."""
