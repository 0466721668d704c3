"""Telling a person elsewhere of what happens."""
