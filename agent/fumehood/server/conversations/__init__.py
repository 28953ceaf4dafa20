"""The callers' stored conversations, with their questions and files."""
