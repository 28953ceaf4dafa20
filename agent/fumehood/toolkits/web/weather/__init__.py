"""Implements `get_weather`, which returns the same table whichever service is behind it."""

import re
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from typing import Any

from fumehood.tools.context import BuiltinContext, ToolError
from fumehood.tools.values import Table

from .open_meteo import OpenMeteo
from .provider import CurrentWeather, DailyWeather, Place, is_chinese, name_key
from .qweather import QWeather

_MAX_PLACES_SHOWN = 5


def report(
    context: BuiltinContext, city: str, days: int | None, start: date | None, end: date | None
) -> Table:
    """Return a city's current weather, its forecast for `days`, or its weather from `start` to `end`."""
    if days and (start or end):
        raise ToolError("Give days for a forecast, or start and end for past days, but not both.")
    if (start is None) != (end is None):
        raise ToolError("Give both start and end. For one day, they are the same.")
    if start and end and start > end:
        raise ToolError(f"start ({start}) is after end ({end}).")
    name, *regions = (part.strip() for part in re.split("[,，、]", city))
    if not name:
        raise ToolError('Give a city, such as "Paris" or "Paris, Texas".')
    kind = QWeather if context.policy.http.weather.provider == "qweather" else OpenMeteo
    provider = kind(context, "zh" if is_chinese(name) else "en")
    place, others = _choose_place(name, list(filter(None, regions)), provider.find_places(name))

    def table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> Table:
        # `place` and `other_places` are the outer columns, which pandas still shows when it leaves some out.
        notes = ["; ".join(others) or None] + [None] * (len(rows) - 1)
        rows = [(place.label, *row, provider.name, note) for row, note in zip(rows, notes, strict=True)]
        return Table(("place", *columns, "source", "other_places"), rows)

    columns: Sequence[str] = DailyWeather._fields
    if start and end:
        if end >= place.today():
            last = place.today() - timedelta(1)
            raise ToolError(f"In {place.label}, the last past day is {last}. For later ones, use days.")
        found, wanted, columns = provider.past(place, start, end), (end - start).days + 1, columns[:-1]
    elif days:
        found, wanted = provider.forecast(place, days), days
    else:
        return table(CurrentWeather._fields, [provider.now(place)])
    if len(found) != wanted:
        raise ToolError(f"{provider.name} sent {len(found)} days for {place.label}, in place of {wanted}.")
    # Dates become midnights, because pandas will not join plain dates with a column of parsed ones.
    rows = [(datetime.combine(day.date, time()), *day[1 : len(columns)]) for day in found]
    return table(columns, rows)


def _choose_place(name: str, regions: Sequence[str], found: Sequence[Place]) -> tuple[Place, list[str]]:
    """Return the best place within the regions, and the labels of the others with that name."""
    if not found:
        raise ToolError(
            f"No place is called {name!r}. Check the spelling, or try its English name. "
            "A region or country goes after it, behind a comma."
        )
    fitting = [place for place in found if all(map(place.is_in, regions))]
    if not fitting:
        raise ToolError(
            f"No {name!r} was found in {', '.join(regions)}. There are: {'; '.join(_labels(found))}."
        )
    chosen = fitting[0]
    names = (name_key(name), name_key(chosen.name))
    others = [each for each in fitting if name_key(each.name) in names and each.label != chosen.label]
    return chosen, _labels(others)


def _labels(places: Sequence[Place]) -> list[str]:
    labels = list(dict.fromkeys(place.label for place in places))
    rest = len(labels) - _MAX_PLACES_SHOWN
    return labels[:_MAX_PLACES_SHOWN] + ([f"and {rest} more"] if rest > 0 else [])
