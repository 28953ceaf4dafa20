"""Fenced blocks of Markdown."""

import re


def block(text: str, language: str = "text") -> str:
    """Return the text in a block that it cannot break out of."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
