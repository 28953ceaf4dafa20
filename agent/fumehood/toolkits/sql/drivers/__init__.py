"""Connects to each kind of database."""
