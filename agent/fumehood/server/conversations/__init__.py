"""The callers' stored conversations, with their work and their files."""
