"""Finds the fenced blocks of the manual. A comment on the line above a block says how it is tested.

`<!-- not tested: REASON -->` leaves it out. `<!-- cell -->` marks Python that runs inside a sandbox.
"""

import itertools
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

CHECKOUT = Path(__file__).parents[2]
PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md"), *CHECKOUT.glob("examples/**/*.md")])


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str
    mark: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    def commands(self):
        """Return each `fumehood` command's arguments, with its output if this is a `console` block."""
        text = self.text.replace("\\\n", " ")
        if self.language == "console":
            entries = re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text)
        else:
            entries = [(line, None) for line in text.splitlines() if "fumehood" in line]
        return [(arguments, shown) for line, shown in entries for arguments in _commands(line)]


def _commands(line):
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for _, group in itertools.groupby(lexer, lambda word: set(word) <= set(lexer.punctuation_chars)):
        words = list(itertools.dropwhile(re.compile(r"\w+=").match, group))
        if words and re.fullmatch(r"(.*/bin/)?fumehood", words[0]):
            yield words[1:]


def _blocks(page):
    text = page.read_text("utf-8")
    for token in MarkdownIt().parse(text):
        if token.type == "fence":
            above = re.fullmatch(r"\s*<!-- (.*) -->", text.splitlines()[token.map[0] - 1])
            name = page.relative_to(CHECKOUT).as_posix()
            yield Block(name, token.map[0] + 1, token.info, token.content, above[1] if above else "")


BLOCKS = [block for page in PAGES for block in _blocks(page)]


def written_in(*languages, mark=""):
    return [block for block in BLOCKS if block.language in languages and block.mark == mark]
