"""What the catalogue holds about one file. It comes from the sandbox, so it is validated."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

_Word = Annotated[str, Field(pattern=r"^[\w -]{1,40}$")]
Arguments = dict[_Word, JsonValue]

# These arguments of `load_table` take a choice, and never a value from the data.
_CHOICES = frozenset({"dayfirst", "yearfirst", "decimal", "thousands", "header_row", "long_rows", "formulas"})
# Fixed words, and the name that the model is told anyway.
_NOT_REDACTED = frozenset({"kind", "type", "settled_by", "reader", "shape", "file"})


class _Model(BaseModel):
    """The base of the data that the sandbox sends about a file."""

    model_config = ConfigDict(defer_build=True)


class Column(_Model):
    """The type and the statistics of one column."""

    name: str
    type: str = ""
    missing: int | None = None
    distinct: int | None = None
    span: tuple[str, str] | None = None
    examples: tuple[str, ...] = ()


class ProfileNote(_Model):
    """A decision that `load_table` made about a table, or a warning."""

    kind: _Word
    message: str = ""
    column: str | None = None
    is_warning: bool = False
    fixes: tuple[str, ...] = ()
    """The arguments of `load_table` that settle or override the note."""
    settled_by: tuple[_Word, ...] = ()
    """The names of those arguments, without values."""


class Profile(_Model):
    """The size, columns and notes of one table, or the error that reading it gave."""

    title: str = ""
    reader: Literal["load_table", "read_csv", "read_json", "read_parquet", "from_arrow", "connect"] = (
        "load_table"
    )
    """The function that reads it. All but the first are DuckDB's."""
    arguments: Arguments = {}
    """What picks it among the file's tables."""
    guesses: Arguments = {}
    """Further arguments, without which `load_table` would refuse to choose between two readings."""
    error: str | None = None
    rows: int | None = None
    sampled: int | None = None
    """The rows that were looked at, if not all. `rows` is then an estimate."""
    memory: int = 0
    """About how many bytes it takes as a DataFrame."""
    is_too_large: bool = False
    is_listed_only: bool = False
    """Whether only the names of its columns are known."""
    width: int = 0
    columns: list[Column] = []
    sheet: str | None = None
    sheets: tuple[str, ...] = ()
    notes: list[ProfileNote] = []
    unsent_warnings: int = 0
    text: str = ""
    """Its rows, if it is a data dictionary."""

    def without_values(self) -> "Profile":
        """Return the profile with no value from the data. Notes quote the data, so only their kinds stay."""
        names = {column.name for column in self.columns}
        notes = [note.model_copy(update={"message": "", "fixes": ()}) for note in self.notes]
        for note in notes:
            note.column = note.column if note.column in names else None
        return self.model_copy(
            update={
                "title": self.title if self.title in self.arguments.values() else "",
                "guesses": {name: value for name, value in self.guesses.items() if name in _CHOICES},
                "error": self.error and "the reason is hidden",
                "columns": [Column(name=column.name, type=column.type) for column in self.columns],
                "notes": notes,
                "text": "",
            }
        )


class Entry(_Model):
    """One file's tables, text or members."""

    file: str = ""
    kind: Literal["table", "document", "database", "archive"] = "table"
    is_full: bool = True
    """False if it was only glanced at, for the names of its columns."""
    error: str | None = None
    """Why it cannot be read."""
    problem: str | None = None
    """Why it is not described, although it may be readable."""
    is_passing: bool = False
    """Whether the problem may be gone another time."""
    shape: str = ""
    """A digest that is the same for files with the same tables and columns."""
    tables: list[Profile] = []
    unlisted_tables: int = 0
    text: str = ""
    headings: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    members: tuple[str, ...] = ()
    member_count: int = 0
    is_whole: bool = True
    """Whether `text` is all of the document."""
    is_sqlite: bool = False
    links: tuple[str, ...] = ()
    """A database's foreign keys."""

    def without_values(self) -> "Entry":
        """Return the entry with names and types, but with no value and no text from the file."""
        return self.model_copy(
            update={
                "error": self.error and "the reason is hidden",
                "problem": self.problem and "the reason is hidden",
                # In a document, what looks like a header is often just more of its text.
                "tables": [table.without_values() for table in self.tables if self.kind != "document"],
                "text": "",
                "headings": (),
                "warnings": (),
            }
        )

    def redacted(self, redact: Callable[[str], str]) -> "Entry":
        """Return the entry with `redact` applied to each text that comes from the file."""
        return Entry.model_validate(_redacted(self.model_dump(exclude_defaults=True), redact))


def _redacted(data: Any, redact: Callable[[str], str], *, is_arguments: bool = False) -> Any:
    if isinstance(data, str):
        return redact(data)
    if isinstance(data, list | tuple):
        return [_redacted(each, redact, is_arguments=is_arguments) for each in data]
    if not isinstance(data, dict):
        return data
    if is_arguments:  # An argument's keys are the names of columns.
        return {redact(key): _redacted(each, redact, is_arguments=True) for key, each in data.items()}
    hidden = {}
    for key, each in data.items():
        if key in ("arguments", "guesses"):
            hidden[key] = {name: _redacted(value, redact, is_arguments=True) for name, value in each.items()}
        else:
            hidden[key] = each if key in _NOT_REDACTED else _redacted(each, redact)
    return hidden
