"""Real processes, views and clients for the tests."""
