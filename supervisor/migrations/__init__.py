"""Bringing what an earlier release stored to where this one keeps it.

A change within one SQLite file is in the list of migrations beside its tables.
"""
