"""The HTTP server: a lean protocol of our own inside uvicorn, and the care of a plain uvicorn."""
