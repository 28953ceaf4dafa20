"""Drafts an analysis from a conversation, proves and saves it, and runs it again with no model."""
