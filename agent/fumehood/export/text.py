"""Makes untrusted text safe to put in a file that people read."""

import re

_ANSI = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_LINE_END = re.compile("\r\n?|[\u2028\u2029]")
# Controls, the characters that reorder text, and surrogates, which UTF-8 cannot hold.
_HIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Normalise line ends, drop ANSI codes, and escape any character that could hide or reorder words."""
    text = _LINE_END.sub("\n", _ANSI.sub("", text))
    return _HIDDEN.sub(lambda hidden: ascii(hidden[0])[1:-1], text)


def one_line(text: str) -> str:
    """Return the `visible` text with each run of white space collapsed to one space."""
    return " ".join(visible(text).split())


def commented(text: str) -> str:
    """Return text as Python comments. A bar keeps any line from passing for the cell marker `# %%`."""
    return "\n".join(f"# | {line}".rstrip() for line in visible(text).split("\n"))
