"""The agent's folder: its files, commands in it, and snapshots of what each interaction changed."""
