"""A note, the form in which it is stored, and the checks on what a person writes."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict

from fumehood_sandbox.errors import UsageError

from ..names import key_of
from ..provenance import Provenance

Kind = Literal["definition", "column", "trap", "example", "helper"]
KINDS: tuple[Kind, ...] = get_args(Kind)
MAX_TITLE_CHARS = 80
MAX_TEXT_CHARS = 4000
_FIRST_WORDS_CHARS = 50
_HEADING = re.compile(r"#{1,6}[ \t]+([^\n]+)\n*")
_END_OF_SENTENCE = re.compile(r"[.!?:;]\s|[.!?]$|[。！？：；]")
# These would let a note read differently to the person who approves it than to the model.
_UNSEEN = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\ud800-\udfff\U000e0000-\U000e0fff]"
)
_PYTHON = re.compile(r"^ *(`{3,}+|~{3,}+)(?:python3?|py)? *\n(.*?)^ *\1", re.DOTALL | re.MULTILINE)
_DEFINITION = re.compile(r"^(?:def|class) +(\w+)", re.MULTILINE)


class NoteBody(BaseModel):
    """One version of a note. It is stored as JSON."""

    model_config = ConfigDict(frozen=True)
    title: str
    text: str
    kind: Kind = "definition"
    file: str = ""
    """The name under which it is exported. It stays when the title changes."""
    has_values: bool = False
    """Whether it came from a conversation whose model read values of the data."""
    columns: tuple[str, ...] = ()
    """The columns of the library's files that it named when it was saved."""
    database_columns: dict[str, tuple[str, ...]] = {}
    """Those of each database."""


@dataclass(frozen=True)
class Note:
    """One version of something that a team has written down for the model."""

    id: str
    title: str
    text: str
    kind: Kind
    version: int
    author: str
    created: datetime
    missing: tuple[str, ...]
    """The columns that it names, and that the project no longer has."""
    body: NoteBody = field(repr=False)
    provenance: Provenance = field(repr=False)


@dataclass(frozen=True)
class WrittenNote:
    """What a person wrote, once it is checked. What they left unsaid is None."""

    title: str | None
    text: str
    kind: Kind | None

    @property
    def first_words(self) -> str:
        """The title of a note that was given none."""
        line = _END_OF_SENTENCE.split(self.text.partition("\n")[0], maxsplit=1)[0]
        if not line or line.startswith(("```", "~~~")):
            line = next(iter(functions_in(self.text)), self.text)
        line = " ".join(line.split())
        if len(line) <= _FIRST_WORDS_CHARS:
            return line
        return line[:_FIRST_WORDS_CHARS].rsplit(" ", 1)[0]


def checked_note(text: object, title: object = None, kind: object = None) -> WrittenNote:
    """Return a note as it is stored. A heading on its first line is its title, unless it is given another."""
    if not isinstance(text, str) or not isinstance(title, str | None):
        raise UsageError("A note's text and title must be text.")
    if kind is not None and kind not in KINDS:
        raise UsageError(f"A note's kind is definition, column, trap, example or helper, not {kind!r:.60}.")
    text, title = _cleaned(text), " ".join(_cleaned(title or "").split())
    if heading := _HEADING.match(text):
        words = " ".join(heading[1].split())
        if title in ("", words):
            title, text = words, text[heading.end() :].strip() or words
    if not text:
        raise UsageError("The note is empty. Write what the model should know.")
    if len(text) > MAX_TEXT_CHARS:
        raise UsageError(f"A note may have {MAX_TEXT_CHARS:,} characters. Split it into several notes.")
    if len(title) > MAX_TITLE_CHARS:
        raise UsageError(f"A note's title may have {MAX_TITLE_CHARS} characters. Shorten it.")
    return WrittenNote(title or None, text, next((each for each in KINDS if each == kind), None))


def titled(notes: Iterable[Note], title: str | None) -> Note | None:
    """Return the note with this title, whatever its letter case."""
    key = key_of(title)
    return next((note for note in notes if key and key_of(note.title) == key), None)


def code_in(text: str) -> str:
    """Return those Python blocks of a note that define something. The others only show its use."""
    blocks = (textwrap.dedent(block[2]).strip() for block in _PYTHON.finditer(text))
    return "\n\n".join(filter(_DEFINITION.search, blocks))


def functions_in(text: str) -> list[str]:
    """Return the names of the functions and classes that a note defines."""
    return _DEFINITION.findall(code_in(text))


def folded(text: str) -> str:
    """Return text as it is compared, whatever its letter case and width."""
    return unicodedata.normalize("NFKC", text).casefold()


def has_phrase(text: str, phrase: str) -> bool:
    """Return whether text has a phrase, and not merely as part of a longer word in Latin letters."""
    if not phrase or phrase not in text:
        return False
    return bool(re.search(rf"(?<![A-Za-z0-9_]){re.escape(phrase)}(?![A-Za-z0-9_])", text)) or not (
        phrase[0].isascii() or phrase[-1].isascii()
    )


def _cleaned(text: str) -> str:
    return _UNSEEN.sub("", re.sub("\r\n?|[\u2028\u2029]", "\n", text)).strip()
