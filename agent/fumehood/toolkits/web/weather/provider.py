"""Defines what every weather service returns, and chooses among places that share a name."""

import datetime
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from fumehood.tools.context import BuiltinContext

_HAN = re.compile("[\u3400-\u9fff]")
_ADMINISTRATIVE_SUFFIX = re.compile("(?<=..)(特别行政区|(壮族|回族|维吾尔)?自治区|省|市|区|县)$")


class Place(BaseModel):
    """A place that a weather service knows. Each service's subclass maps its own names for the fields."""

    id: int | str
    name: str
    latitude: float
    longitude: float
    zone: ZoneInfo
    district: str | None = None
    province: str | None = None
    country: str | None = None
    country_code: str | None = None

    @property
    def label(self) -> str:
        """Return the name and regions, in the form that the `city` argument takes."""
        parts = {name_key(self.name): self.name}
        for region in filter(None, (self.district, self.province, self.country)):
            parts.setdefault(name_key(region), region)
        return ", ".join(parts.values())

    def today(self) -> datetime.date:
        """Return the date in the place's time zone."""
        return datetime.datetime.now(self.zone).date()

    def is_in(self, region: str) -> bool:
        """Return whether the place lies in a region or country."""
        regions = (self.district, self.province, self.country, self.country_code)
        return name_key(region) in {name_key(each) for each in regions if each}


def is_chinese(text: str) -> bool:
    """Return whether the text has a Chinese character."""
    return bool(_HAN.search(text))


def name_key(name: str) -> str:
    """Return a name in a form for comparing: 北京 equals 北京市, and Xi'an equals xian."""
    letters = filter(str.isalnum, unicodedata.normalize("NFKD", name.casefold()))
    return _ADMINISTRATIVE_SUFFIX.sub("", "".join(letters))


class CurrentWeather(NamedTuple):
    """The weather at one moment. Its fields are the columns of the result."""

    time: datetime.datetime
    weather: str | None
    temp_c: float | None
    feels_like_c: float | None
    humidity_pct: float | None
    precipitation_mm: float | None
    wind_kmh: float | None


class DailyWeather(NamedTuple):
    """The weather of one day. Its fields are the columns of the result."""

    date: datetime.date
    weather: str | None = None
    temp_min_c: float | None = None
    temp_max_c: float | None = None
    precipitation_mm: float | None = None
    wind_max_kmh: float | None = None
    precipitation_chance_pct: float | None = None
    """This field comes last, because past days leave it out."""


class WeatherProvider(ABC):
    """A weather service, which names places and conditions in `language`: "zh" or "en"."""

    name: str

    def __init__(self, context: BuiltinContext, language: str) -> None:
        self._context, self._language = context, language

    @abstractmethod
    def find_places(self, name: str) -> Sequence[Place]:
        """Return the places that have this name, the best match first."""

    @abstractmethod
    def now(self, place: Place) -> CurrentWeather:
        """Return the current weather."""

    @abstractmethod
    def forecast(self, place: Place, days: int) -> list[DailyWeather]:
        """Return the forecast for a number of days, starting today."""

    @abstractmethod
    def past(self, place: Place, start: datetime.date, end: datetime.date) -> list[DailyWeather]:
        """Return the recorded weather of each day from `start` to `end`."""
