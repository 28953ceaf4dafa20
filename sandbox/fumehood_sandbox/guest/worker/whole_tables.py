"""Holds the tables that a cell displays, until the host has fetched them whole."""


def begin_cell(holds_tables: bool) -> None:
    """Forget the last cell's tables."""
