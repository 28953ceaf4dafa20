"""Tells whether a table still means what it did, from the profiles that the sandbox makes of it.

The thresholds are wide, since an alarm that sounds in ordinary months would soon be accepted unread.
"""

import hashlib
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat

_SCALE = 8
"""How many times larger or smaller all three quartiles must be."""
_SCALE_OF_LARGEST, _SCALE_OF_SMALLEST = 20, 50
"""The same for the outer twentieths, which move first in a file that still holds its earlier months."""
_UNSEEN = re.compile(r"[\s\x00-\x1f\u200b-\u200f\ufeff\ufffd]")
_FEW_VALUES = 10
_MAX_NEW_VALUES = 5
_TYPES = {"number": "numbers", "date": "dates", "boolean": "truth values", "text": "plain text"}


class Stored(BaseModel):
    """Data that is stored as JSON, and may have come from a sandbox."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


ProblemKind = Literal[
    "missing_input",
    "missing_column",
    "empty",
    "changed",
    "assertion",
    "script",
    "sandbox",
    "storage",
    "cancelled",
]


class Problem(Stored):
    """A reason why a run gave no report."""

    kind: ProblemKind
    message: str
    id: str | None = None
    """What to put in `accept` to run in spite of it. Without one, it cannot be accepted."""


class ColumnProfile(Stored):
    """What one column that the script depends on holds."""

    type: str
    blanks: NonNegativeInt = 0
    nonzero: NonNegativeInt = 0
    negative: NonNegativeInt = 0
    sizes: tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    """The percentiles 5, 25, 50, 75 and 95 of the numbers that are not zero, without their signs."""
    is_counter: bool = False
    """Whether the numbers are ids, weeks or the like, whose size means nothing."""
    values: tuple[str, ...] | None = None
    """Its texts, if there are few."""
    named: tuple[str, ...] = ()
    """Its texts that the script names, in any letter case or spacing."""
    months: tuple[str, str] | None = None
    """The first and the last month of its dates."""
    matches: dict[str, NonNegativeInt] = Field(default_factory=dict)
    """For a parameter, how many rows have its value."""


class RowsProfile(Stored):
    """What some rows of a table hold."""

    rows: NonNegativeInt
    columns: dict[str, ColumnProfile] = Field(default_factory=dict)
    duplicates: NonNegativeInt = 0


class TableProfile(RowsProfile):
    """One table, as the script read it."""

    key: str
    """What pairs it with the same table of another run."""
    source: str
    names: tuple[str, ...] = ()
    month: RowsProfile | None = None
    """Its rows of the month that the run was for, if there are any."""
    warnings: dict[str, str] = Field(default_factory=dict)
    is_query: bool = False
    is_unread: bool = False
    """Whether it was loaded apart, since the script read it in another way or not at all."""
    is_sample: bool = False


def alarm(kind: ProblemKind, message: str, *facts: object, once: bool = False) -> Problem:
    """Return a problem that a person may accept. The same `facts` give the same id in a later run."""
    digest = hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]
    return Problem(kind=kind, message=message, id=f"once-{digest}" if once else digest)


def is_lasting(problem: Problem) -> bool:
    """Return whether an editor's acceptance of a problem also holds for later runs."""
    return bool(problem.id and not problem.id.startswith("once-"))


def quoted(texts: Iterable[str], most: int = 10) -> str:
    """Quote the first few texts."""
    shown = [repr(text[:80]) for text in texts]
    return ", ".join(shown[:most] + ["…"] * (len(shown) > most))


def fold(text: str) -> str:
    """Return a text without the differences of letter case, width and spacing."""
    return _UNSEEN.sub("", unicodedata.normalize("NFKC", text).casefold())


def changes_of_meaning(old: TableProfile, new: TableProfile) -> list[Problem]:
    """Return each way in which a table differs from the one that the script was proved on."""
    found: dict[str | None, Problem] = {}
    for was, part in [(old, new), (old.month, new.month)]:
        if not (was and part and was.rows and part.rows):
            continue
        problems, before, now = [], was.duplicates / was.rows, part.duplicates / part.rows
        # Where rows repeat by chance, more rows give more repeats.
        if now > before * max(part.rows / was.rows, 1) * 1.5 + (0.05 if before else 0.005):
            message = f"{new.source} has duplicated rows: {new.duplicates:,} of {new.rows:,}."
            problems.append(alarm("changed", message, new.key, "duplicates", round(now * 4)))
        for name in filter(was.columns.__contains__, part.columns):
            earlier, column = was.columns[name], part.columns[name]
            changes = list(_column_changes(earlier, column, was.rows, part.rows))
            if part is new and earlier.type == column.type == "text" and not earlier.months:
                changes += _category_changes(earlier, column, was.rows, is_whole=not new.is_sample)
            for sentences, *facts in changes:
                message = f"The column {name!r:.100} of {new.source} has changed. {sentences}"
                problems.append(alarm("changed", message, new.key, name, *facts))
        found |= {problem.id: problem for problem in problems}
    return list({problem.message: problem for problem in found.values()}.values())


_Changes = Iterator[tuple[object, ...]]
"""Each has its sentences, and then the facts that tell it from another change of the same column."""


def _column_changes(old: ColumnProfile, new: ColumnProfile, old_rows: int, new_rows: int) -> _Changes:
    before, now = old.blanks / old_rows, new.blanks / new_rows
    if now > min(2 * before + 0.05, before + 0.3) and (new.blanks > 1 or now == 1):
        yield f"It is blank in {now:.0%} of the rows, against {before:.0%} before.", "blanks", int(now * 4)
    if old.type not in _TYPES or new.type not in _TYPES:
        return
    if old.type != new.type:
        yield f"It held {_TYPES[old.type]}, and now holds {_TYPES[new.type]}.", "type", new.type
    elif new.type == "number":
        yield from _scale_changes(old, new)
        yield from _sign_changes(old, new)
    elif old.months and not new.months and new.type == "text":
        yield "Its dates are now written in another way.", "dates"


def _scale_changes(old: ColumnProfile, new: ColumnProfile) -> _Changes:
    if not (old.sizes and new.sizes) or (old.is_counter and new.is_counter):
        return
    ratios = [now / before for before, now in zip(old.sizes, new.sizes, strict=True)]
    if min(ratios[1:4]) >= _SCALE or max(ratios[1:4]) <= 1 / _SCALE:
        at, which = 2, "A typical value"
    elif ratios[4] >= _SCALE_OF_LARGEST:
        at, which = 4, "A large value"
    elif ratios[0] <= 1 / _SCALE_OF_SMALLEST:
        at, which = 0, "A small value"
    else:
        return
    before, now = old.sizes[at], new.sizes[at]
    power = round(math.log10(now) - math.log10(before))
    yield f"{which} was {before:,.7g}, and is now {now:,.7g}. Check the unit.", "scale", power


def _sign_changes(old: ColumnProfile, new: ColumnProfile) -> _Changes:
    if not (old.nonzero and new.nonzero):
        return
    before, now = old.negative / old.nonzero, new.negative / new.nonzero
    change, fewest = abs(now - before), min(old.nonzero, new.nonzero)
    # Refunds that gain or lose their minus change only a small share, from none or to none.
    is_new_convention = (before in (0, 1) or now in (0, 1)) and change >= 0.03 and change * fewest >= 3
    if is_new_convention or (change > 0.5 and fewest > 1):
        sentence = f"Its values are negative in {now:.0%} of the rows, against {before:.0%} before."
        yield f"{sentence} Check the signs.", "signs", now > before, change > 0.5


def _category_changes(old: ColumnProfile, new: ColumnProfile, rows: int, *, is_whole: bool) -> _Changes:
    known, present = {*old.named, *(old.values or ())}, {*new.named, *(new.values or ())}
    for value in sorted(set(old.named) - present) if is_whole else ():
        yield f"The script names {value!r}, which no row has now.", "gone", value
    spellings = {fold(value): value for value in sorted(known)}
    others = []
    for value in sorted(present - known):
        earlier = spellings.get(fold(value))
        # A new spelling matters if the script names the value, or if it would split a group in two.
        if earlier in old.named or earlier in present:
            yield f"It has {value!r}, where it had only {earlier!r}.", "new", value
        elif value not in new.named:
            others.append(value)
    # A new customer is ordinary. A new status is not, if the script tells the statuses apart.
    if not (old.named and old.values and len(old.values) <= max(_FEW_VALUES, rows / 2)):
        return
    if new.values is None:
        yield "It has many new values, which the script does not know.", "many"
    elif len(others) > _MAX_NEW_VALUES:
        yield f"The script does not know {quoted(others)}, which is new.", "new", *others
    else:
        yield from ((f"The script does not know {each!r}, which is new.", "new", each) for each in others)
