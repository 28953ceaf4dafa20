"""Implements `get_weather`, which returns the same table whichever service is behind it."""

import datetime
from collections.abc import Sequence
from typing import Any

from fumehood.tools.context import BuiltinContext, ToolError
from fumehood.tools.values import Table

from .open_meteo import OpenMeteo
from .provider import (
    CurrentWeather,
    DailyWeather,
    Place,
    WeatherProvider,
    choose_place,
    is_chinese,
    split_city,
)
from .qweather import QWeather


def report(
    context: BuiltinContext,
    city: str,
    days: int | None,
    start: datetime.date | None,
    end: datetime.date | None,
) -> Table:
    """Return a city's current weather, its forecast for `days`, or its weather from `start` to `end`."""
    _check_period(days, start, end)
    name, regions = split_city(city)
    kind = QWeather if context.policy.http.weather.provider == "qweather" else OpenMeteo
    provider = kind(context, "zh" if is_chinese(name) else "en")
    place, others = choose_place(name, regions, provider.find_places(name))
    columns, rows = _readings(provider, place, days, start, end)
    # `place` and `other_places` are the outer columns, which pandas still shows when it leaves some out.
    notes = ["; ".join(others) or None] + [None] * (len(rows) - 1)
    return Table(
        ("place", *columns, "source", "other_places"),
        [(place.label, *row, provider.name, note) for row, note in zip(rows, notes, strict=True)],
    )


def _check_period(days: int | None, start: datetime.date | None, end: datetime.date | None) -> None:
    if days and (start or end):
        raise ToolError("Give days for a forecast, or start and end for past days, but not both.")
    if (start is None) != (end is None):
        raise ToolError("Give both start and end. For one day, they are the same.")
    if start and end and start > end:
        raise ToolError(f"start ({start}) is after end ({end}).")


def _readings(
    provider: WeatherProvider,
    place: Place,
    days: int | None,
    start: datetime.date | None,
    end: datetime.date | None,
) -> tuple[Sequence[str], Sequence[Sequence[Any]]]:
    columns: Sequence[str] = DailyWeather._fields
    if start and end:
        if end >= place.today():
            last = place.today() - datetime.timedelta(1)
            raise ToolError(f"In {place.label}, the last past day is {last}. For later ones, use days.")
        found, wanted, columns = provider.past(place, start, end), (end - start).days + 1, columns[:-1]
    elif days:
        found, wanted = provider.forecast(place, days), days
    else:
        return CurrentWeather._fields, [provider.now(place)]
    if len(found) != wanted:
        raise ToolError(f"{provider.name} sent {len(found)} days for {place.label}, in place of {wanted}.")
    # Dates become midnights, because pandas will not join plain dates with a column of parsed ones.
    return columns, [
        (datetime.datetime.combine(day.date, datetime.time()), *day[1 : len(columns)]) for day in found
    ]
