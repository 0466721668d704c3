"""The reverse proxy, from a client to a port on loopback."""
