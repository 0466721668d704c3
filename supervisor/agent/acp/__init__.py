"""The client of the Agent Client Protocol, version 1. Messages stay plain JSON throughout."""
