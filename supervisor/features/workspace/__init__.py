"""The agent's folder: its files, commands and services, and what each interaction changed in it."""
