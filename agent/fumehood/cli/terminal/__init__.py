"""The user's terminal: what is shown on it, and what is read from its keyboard."""
