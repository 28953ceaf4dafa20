"""Separates the reasoning and the tool calls that a model writes in its text from its words for the user."""
