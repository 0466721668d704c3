"""The HTTP server: our own lean protocol in uvicorn, and our hold on a plain uvicorn."""
