"""Settings: their shape, their file, and the variables that override it."""
