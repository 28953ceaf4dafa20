"""A table's profile. It comes from the sandbox, so it is validated."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

_Word = Annotated[str, Field(pattern=r"^[\w -]{1,40}$")]


class _Shape(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Column(_Shape):
    name: str
    type: str
    missing: int | None = None
    distinct: int | None = None
    span: tuple[str, str] | None = None
    examples: list[str] = []


class Note(_Shape):
    kind: _Word
    message: str = ""
    column: str | None = None
    is_warning: bool = False
    fixes: list[str] = []
    """Arguments of `load_table`, each of which settles or overrides it."""
    settled_by: list[_Word] = []
    """Their names alone."""


class Profile(_Shape):
    file: str = ""
    error: str | None = None
    rows: int = 0
    sampled: int | None = None
    """The rows that were looked at, if not all. `rows` is then an estimate."""
    width: int = 0
    columns: list[Column] = []
    sheet: str | None = None
    sheets: list[str] = []
    notes: list[Note] = []
    alike: list[str] = []
    """Other files whose names differ from this one's only in digits."""
    differing: list[str] = []
    """Those of them that were looked at too, and have other columns."""

    def without_values(self) -> "Profile":
        """For `privacy.share = "schema"`. Messages quote the data, so only their kinds stay."""
        names = {column.name for column in self.columns}
        notes = [
            note.model_copy(
                update={"message": "", "fixes": [], "column": note.column if note.column in names else None}
            )
            for note in self.notes
        ]
        columns = [Column(name=column.name, type=column.type) for column in self.columns]
        error = self.error and "the reason is hidden"
        return self.model_copy(update={"columns": columns, "notes": notes, "error": error})
