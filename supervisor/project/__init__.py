"""What the user's state folder knows of each project: its state, its server and its settings.

The commands and the client read this too, so nothing here may be slow to import.
"""
