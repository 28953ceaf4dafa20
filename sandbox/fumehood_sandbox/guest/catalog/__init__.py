"""Describes the input files, for the model's profile and for code that searches them."""

PREDEFINED: dict[str, object] = {}
"""The functions that every cell has without an import."""
