"""Benchmarks. Each sets the supervisor beside its peers in one run, on loopback."""
