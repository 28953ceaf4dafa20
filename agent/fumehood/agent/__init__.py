"""The agent: the loop that has a model answer a question by writing code."""
