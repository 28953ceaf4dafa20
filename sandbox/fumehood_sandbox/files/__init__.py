"""Moves files into and out of a sandbox, and cleans up after it."""
