"""Formats plain text for the terminal, and makes untrusted text safe to print."""

import re
import textwrap
from collections.abc import Sequence

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LONE_RETURN = re.compile(r"\r(?!\n)")
# Control characters but tab and line ends; and the two that reverse text, which can disguise a file's type.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202d\u202e]")


def printable(text: str) -> str:
    """Remove colour codes, and escape the other control characters, as in `\\x1b`."""
    text = _LONE_RETURN.sub("\n", _COLOUR.sub("", text))
    return _CONTROL.sub(lambda control: ascii(control[0])[1:-1], text)


def format_tool(heading: str, description: str, notes: Sequence[str]) -> str:
    """Return a tool's entry in a listing, with the first paragraph of its description."""
    summary = textwrap.fill(
        description.partition("\n\n")[0], 78, initial_indent="    ", subsequent_indent="    "
    )
    return "\n".join([heading, summary, *([f"    [{'; '.join(notes)}]"] if notes else [])])
