"""Decides what a model may read, and hides secrets in text."""
