"""Noticing a task that writes the settings file, which the next start would obey."""
