"""Composition: making the services from the settings, and handing each what it needs."""
