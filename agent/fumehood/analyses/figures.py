"""The figures that a script gives, and the report that is filled in with them.

`str.format` would follow attributes and build text of any width, so it sees only one value at a time.
"""

import contextlib
import re
import string
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Self

from pydantic import BaseModel, ConfigDict, model_validator

from .parameters import Value

MAX_FILLED_CHARS = 500_000
_NUMBER_FORMAT = re.compile(r"[<>^]?[+ ]?\d{0,2}[,_]?(?:\.\d{1,2})?[dfeg%]?", re.ASCII)
_DATE_FORMAT = re.compile(r"(?=.*%)(?:%[aAbBdHjmMSyY]|[^%{}]){1,30}")
_MARKUP = re.compile(r"[\\`*\[\]<>|~]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|^[#=]|^[-+](?!\d)")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")


class Table(BaseModel):
    """A figure that is a small table. Its first column names the rows."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
    columns: list[str]
    rows: list[list[Value | None]]
    total_rows: int
    """How many rows it had, which may be more than were kept."""

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        if any(len(row) != len(self.columns) for row in self.rows):
            raise ValueError("ragged")
        return self


Figure = Value | Table | None
"""A date is ISO text. None stands for any missing value, NaN and infinity."""


def is_number(value: object) -> bool:
    """Return whether a value is a number, which a truth value is not."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def names_in(report: str) -> list[str]:
    """Return the names that a report fills in, each once. Raises ValueError if a field is not allowed."""
    return list(dict.fromkeys(name for _, name, _ in _fields(report) if name))


def fill(report: str, values: Mapping[str, Figure]) -> str:
    """Return the report as Markdown, in which no value can be markup. Raises ValueError with the cause."""
    parts, size = [], 0
    for text, name, spec in _fields(report):
        parts += [text, _markdown(name, values[name], spec) if name else ""]
        if (size := size + len(text) + len(parts[-1])) > MAX_FILLED_CHARS:
            raise ValueError(f"The report passes {MAX_FILLED_CHARS:,} characters. Save long tables as files.")
    return "".join(parts).strip()


def as_text(value: Value | None) -> str:
    """Return a value as Markdown that shows exactly it, on one line."""
    if isinstance(value, float):
        return f"{value:.15g}" if abs(value) >= 1e9 else f"{value:.12g}"  # Without the noise of binary sums.
    text = " ".join(str("" if value is None else value).split())
    return _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", text))


def _fields(report: str) -> Iterator[tuple[str, str, str]]:
    """Yield each piece of fixed text, with the name and the format of the field after it, if there is one."""
    try:
        pieces = list(string.Formatter().parse(report))
    except ValueError:
        raise ValueError("The report has a stray brace. Double it to show it as it is.") from None
    for text, name, spec, conversion in pieces:
        if name is not None and (conversion or not name.isidentifier()):
            raise ValueError(
                f"The report cannot fill in {name!r:.100}. Compute it in the script, and name that variable."
            )
        if spec and not (_NUMBER_FORMAT.fullmatch(spec) or _DATE_FORMAT.fullmatch(spec)):
            raise ValueError(f"The report cannot use the format {spec!r:.100}. Use one such as ',.2f'.")
        yield text, name or "", spec or ""


def _markdown(name: str, figure: Figure, spec: str) -> str:
    if not isinstance(figure, Table):
        if (text := _formatted(figure, spec)) is None:
            raise ValueError(f"The format {spec!r} does not fit the value of {name}. Change the report.")
        return text
    # The first column holds labels, such as years, unless there is no other.
    specs = [spec if at or len(figure.columns) == 1 else "" for at in range(len(figure.columns))]
    rows = [
        [_formatted(cell, each) or as_text(cell) for cell, each in zip(row, specs, strict=True)]
        for row in figure.rows
    ]
    rule = ["--:" if any(is_number(row[at]) for row in figure.rows) else "---" for at in range(len(specs))]
    lines = [f"| {' | '.join(row)} |" for row in [list(map(as_text, figure.columns)), rule, *rows]]
    if figure.total_rows > len(rows):
        lines += ["", f"… ({len(rows):,} / {figure.total_rows:,})"]
    return "\n\n" + "\n".join(lines) + "\n\n"


def _formatted(value: Value | None, spec: str) -> str | None:
    """Return a value in a format, or None if the format is for another kind of value."""
    if not spec:
        return as_text(value)
    with contextlib.suppress(ValueError, OverflowError):
        if isinstance(value, str) and _DATE_FORMAT.fullmatch(spec):
            moment = datetime.fromisoformat(f"{value}-01" if len(value) == 7 else value)
            # Piece by piece, since `strftime` takes only the locale's own characters on some systems.
            return as_text(re.sub("%.", lambda code: moment.strftime(code[0]), spec))
        if isinstance(value, int | float):
            # A column of whole numbers turns into floats once a value is missing, and back again.
            if spec.endswith("d"):
                return format(round(value), spec).strip()
            return format(float(f"{value:.15g}") if "." in spec else _plain(value), spec).strip()
    return None


def _plain(number: float) -> float:
    return int(number) if number == int(number) else float(f"{number:.15g}")
