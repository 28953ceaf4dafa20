"""Reads the cells of each file format."""
