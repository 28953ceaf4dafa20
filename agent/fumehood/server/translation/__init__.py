"""Translates the server's messages for a request that asks for another language."""


def translate(text: str) -> str:
    """Return a message in the language of the current request."""
    return text
