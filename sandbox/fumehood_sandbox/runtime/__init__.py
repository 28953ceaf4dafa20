"""Runs cells in a started sandbox, and keeps sandboxes warm."""
