"""The agents that come with the supervisor. Each is a program of its own."""
