"""Restricts the Python that a cell may use, when the policy sets `python.restricted`."""
