"""Programs that come with the supervisor. Each runs as a child, in a process of its own."""
