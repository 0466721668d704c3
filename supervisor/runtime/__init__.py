"""What all parts need of the machine: processes, keep-alive, storage, fetch, logs and errors."""
