"""Works out what differs between a run and the good one before it."""

import collections
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from .checks import Baseline, RunInput
from .figures import Figure, Table, is_number
from .parameters import Value

MAX_FIGURE_CHANGES = 500


@dataclass(frozen=True)
class VersionChange:
    """The two versions of the analysis."""

    old: int
    new: int


@dataclass(frozen=True)
class ParameterChange:
    """A parameter that has another value."""

    name: str
    old: Value | None
    new: Value | None


@dataclass(frozen=True)
class InputChange:
    """An input that has other content."""

    name: str
    old: RunInput | None
    new: RunInput | None


@dataclass(frozen=True)
class FigureChange:
    """A figure, or one cell of a table, that has another value."""

    name: str
    row: str | None
    """For a table, the label in its first column."""
    column: str | None
    old: Value | None
    new: Value | None
    difference: float | None
    percent: float | None


@dataclass(frozen=True)
class Changes:
    """All that differs from an earlier run."""

    since: str | None
    """That run's id. Without one, the comparison is with the figures that the analysis was saved with."""
    version: VersionChange | None
    parameters: list[ParameterChange]
    inputs: list[InputChange]
    figures: list[FigureChange]
    omitted: int
    """How many more figures differ."""

    @property
    def notice(self) -> str | None:
        """A warning if the run only repeats the earlier figures, although it was given something new."""
        # A title that repeats a parameter changes with it, whatever the script has computed.
        titles = [each.new for each in self.parameters if isinstance(each.new, str)]
        if not all(
            isinstance(each.new, str) and any(map(each.new.__contains__, titles)) for each in self.figures
        ):
            return None
        if self.inputs:
            return "The inputs changed, but no figure did. Check that the parameters fit the new data."
        return "The parameters changed, but no figure did." if self.parameters else None


def compare(old: Baseline, new: Baseline, since: str | None, versions: tuple[int, int]) -> Changes:
    """Return how the run `new` differs from `old`."""
    parameters = [
        ParameterChange(name, old.parameters.get(name), new.parameters.get(name))
        for name in new.parameters | old.parameters
    ]
    before, now = ({each.name: each for each in run.inputs} for run in (old, new))
    inputs = [InputChange(name, before.get(name), now.get(name)) for name in now | before]
    figures = itertools.chain.from_iterable(
        _figure_changes(name, old.figures.get(name), new.figures.get(name))
        for name in new.figures | old.figures
    )
    return Changes(
        since=since,
        version=VersionChange(*versions) if versions[0] != versions[1] else None,
        parameters=[each for each in parameters if each.old != each.new],
        inputs=[each for each in inputs if not (each.old and each.new) or each.old.sha256 != each.new.sha256],
        figures=list(itertools.islice(figures, MAX_FIGURE_CHANGES)),
        omitted=sum(1 for _ in figures),
    )


def _figure_changes(name: str, old: Figure, new: Figure) -> Iterator[FigureChange]:
    before, now = _cells(old), _cells(new)
    for place in now | before:
        was, value = before.get(place), now.get(place)
        difference = percent = None
        if is_number(was) and is_number(value):
            was_number, number = float(was or 0), float(value or 0)
            if math.isclose(was_number, number, rel_tol=1e-13):  # Rows in another order sum differently.
                continue
            difference = _rounded(number - was_number)
            percent = _rounded((number - was_number) / abs(was_number) * 100) if was_number else None
        if was != value:
            yield FigureChange(name, place[0], place[1], was, value, difference, percent)


def _cells(figure: Figure) -> dict[tuple[str | None, str | None, int], Value | None]:
    """Return a figure's values by row and column. Rows with the same label are paired in their order."""
    if not isinstance(figure, Table):
        return {(None, None, 0): figure}
    cells: dict[tuple[str | None, str | None, int], Value | None] = {}
    seen = collections.Counter[tuple[str, str]]()
    for row in figure.rows:
        for column, value in list(zip(figure.columns, row, strict=True))[len(row) > 1 :]:
            seen[place := ("" if row[0] is None else str(row[0]), column)] += 1
            cells[*place, seen[place]] = value
    return cells


def _rounded(number: float) -> float | None:
    return float(f"{number:.12g}") if math.isfinite(number) else None
