"""Settings: their shape, their file, and the only code that reads the environment."""
