"""Runs the cells of a stored conversation again, for a replay or a resume."""
