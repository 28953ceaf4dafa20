"""What every weather service must give, in the same units."""

import datetime
from typing import NamedTuple, Protocol

from .places import Place


class Now(NamedTuple):
    time: datetime.datetime
    weather: str | None
    temp_c: float | None
    feels_like_c: float | None
    humidity_pct: float | None
    precipitation_mm: float | None
    wind_kmh: float | None


class Day(NamedTuple):
    date: datetime.date
    weather: str | None = None
    temp_min_c: float | None = None
    temp_max_c: float | None = None
    precipitation_mm: float | None = None
    wind_max_kmh: float | None = None
    precipitation_chance_pct: float | None = None
    """Last, because past days have none."""


class Provider(Protocol):
    name: str

    def places(self, name: str) -> list[Place]:
        """The best first."""

    def now(self, place: Place) -> Now: ...

    def forecast(self, place: Place, days: int) -> list[Day]: ...

    def past(self, place: Place, start: datetime.date, end: datetime.date) -> list[Day]: ...
