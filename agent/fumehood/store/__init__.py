"""Stores conversations on disk, and reads them back."""
