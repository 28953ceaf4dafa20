"""Gets weather from Open-Meteo's geocoding, forecast and historical weather APIs."""

import datetime
from typing import Any, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field, model_validator

from fumehood.policy.sections.http import WeatherSection
from fumehood.tools.context import ToolError

from ..service import JsonService, Schema, parse_error
from .provider import CurrentWeather, DailyWeather, Place, WeatherProvider, is_chinese, name_key

FIRST_DAY = datetime.date(1940, 1, 1)
_PUBLIC_HOSTS = {"url": "api", "geocoding_url": "geocoding-api", "archive_url": "archive-api"}
_WMO_CODES = {
    0: ("Clear", "晴"),
    1: ("Mainly clear", "晴间多云"),
    2: ("Partly cloudy", "多云"),
    3: ("Overcast", "阴"),
    45: ("Fog", "雾"),
    48: ("Rime fog", "冻雾"),
    51: ("Light drizzle", "小毛毛雨"),
    53: ("Drizzle", "毛毛雨"),
    55: ("Dense drizzle", "浓毛毛雨"),
    56: ("Light freezing drizzle", "小冻毛毛雨"),
    57: ("Dense freezing drizzle", "浓冻毛毛雨"),
    61: ("Light rain", "小雨"),
    63: ("Rain", "中雨"),
    65: ("Heavy rain", "大雨"),
    66: ("Light freezing rain", "小冻雨"),
    67: ("Heavy freezing rain", "强冻雨"),
    71: ("Light snow", "小雪"),
    73: ("Snow", "中雪"),
    75: ("Heavy snow", "大雪"),
    77: ("Snow grains", "米雪"),
    80: ("Light showers", "小阵雨"),
    81: ("Showers", "阵雨"),
    82: ("Violent showers", "强阵雨"),
    85: ("Light snow showers", "小阵雪"),
    86: ("Heavy snow showers", "强阵雪"),
    95: ("Thunderstorm", "雷暴"),
    96: ("Thunderstorm with light hail", "雷暴伴小冰雹"),
    99: ("Thunderstorm with heavy hail", "雷暴伴大冰雹"),
}


class _OpenMeteoPlace(Place):
    """A place that Open-Meteo has found."""

    id: int
    zone: ZoneInfo = Field(default=ZoneInfo("UTC"), alias="timezone")
    district: str | None = Field(default=None, alias="admin2")
    province: str | None = Field(default=None, alias="admin1")
    population: int | None = None


class _GeocodingReply(BaseModel):
    """Open-Meteo's reply to a search for a place."""

    results: list[_OpenMeteoPlace] = []
    """The reply leaves this field out when nothing is found."""


# The fields of these two models are the variables to request, in the order of the result's columns.
class _Current(BaseModel):
    """The weather now."""

    time: datetime.datetime
    weather_code: int | None
    temperature_2m: float | None
    apparent_temperature: float | None
    relative_humidity_2m: float | None
    precipitation: float | None
    wind_speed_10m: float | None


class _Daily(BaseModel):
    """The weather of several days, as one list for each measure."""

    time: list[datetime.date]
    weather_code: list[int | None]
    temperature_2m_min: list[float | None]
    temperature_2m_max: list[float | None]
    precipitation_sum: list[float | None]
    wind_speed_10m_max: list[float | None]
    precipitation_probability_max: list[float | None] | None = None

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if any(column is not None and len(column) != len(self.time) for _, column in self):
            raise ValueError("its lists differ in length")
        return self


class _CurrentReply(BaseModel):
    """Open-Meteo's reply about the weather now."""

    utc_offset_seconds: int
    current: _Current


class _DailyReply(BaseModel):
    """Open-Meteo's reply about several days."""

    daily: _Daily


class _OpenMeteoError(BaseModel):
    """An error from Open-Meteo."""

    reason: str = ""


def base_url(settings: WeatherSection, key: str) -> str:
    """Return the URL of one of the APIs. Once `url` is set, the public service is no longer the default."""
    public = f"https://{'customer-' if settings.api_key else ''}{_PUBLIC_HOSTS[key]}.open-meteo.com"
    return getattr(settings, key) or settings.url or public


class OpenMeteo(WeatherProvider):
    """The Open-Meteo service, which needs no API key."""

    name = "Open-Meteo"

    def find_places(self, name: str) -> list[_OpenMeteoPlace]:
        if not is_chinese(name):
            return self._geocode(name)
        # Two characters match only exactly, and a city may be filed with or without its 市.
        # So 北京 alone finds villages of that name, and not the capital.
        short = name_key(name)
        forms = dict.fromkeys([name, short, f"{short}市"])
        found = {each.id: each for form in forms for each in self._geocode(form)}

        def rank(place: _OpenMeteoPlace) -> tuple[bool, bool, int]:
            is_exact = name != short and place.name == name
            return not is_exact, name_key(place.name) != short, -(place.population or 0)

        return sorted(found.values(), key=rank)

    def now(self, place: Place) -> CurrentWeather:
        reply = self._get(
            "url", "/v1/forecast", _CurrentReply, **_location_params(place), current=_variables(_Current)
        )
        time, code, *numbers = dict(reply.current).values()
        offset = datetime.timezone(datetime.timedelta(seconds=reply.utc_offset_seconds))
        return CurrentWeather(time.replace(tzinfo=offset), self._describe_code(code), *numbers)

    def forecast(self, place: Place, days: int) -> list[DailyWeather]:
        return self._get_days("url", "/v1/forecast", place, daily=_variables(_Daily), forecast_days=days)

    def past(self, place: Place, start: datetime.date, end: datetime.date) -> list[DailyWeather]:
        if start < FIRST_DAY:
            raise ToolError(f"Open-Meteo's records begin on {FIRST_DAY}.")
        daily = _variables(_Daily).removesuffix(",precipitation_probability_max")
        return self._get_days(
            "archive_url", "/v1/archive", place, daily=daily, start_date=start, end_date=end
        )

    def _geocode(self, name: str) -> list[_OpenMeteoPlace]:
        params = {"name": name, "count": 100, "language": self._language}
        return self._get("geocoding_url", "/v1/search", _GeocodingReply, **params).results

    def _get_days(self, key: str, path: str, place: Place, **params: Any) -> list[DailyWeather]:
        daily = self._get(key, path, _DailyReply, **_location_params(place), **params).daily
        rows = zip(*(column for _, column in daily if column is not None), strict=True)
        return [DailyWeather(date, self._describe_code(code), *numbers) for date, code, *numbers in rows]

    def _describe_code(self, code: int | None) -> str | None:
        if code is None:
            return None
        return _WMO_CODES[code][self._language == "zh"] if code in _WMO_CODES else f"WMO code {code}"

    def _get(self, key: str, path: str, schema: type[Schema], **params: Any) -> Schema:
        settings = self._context.policy.http.weather
        service = JsonService(self.name, f"http.weather.{key}", base_url(settings, key), self._context)
        reply = service.get(path, {**params, "apikey": settings.api_key or None})
        return service.parse(reply, schema, parse_error(reply, _OpenMeteoError).reason)


def _location_params(place: Place) -> dict[str, Any]:
    return {"latitude": place.latitude, "longitude": place.longitude, "timezone": place.zone.key}


def _variables(schema: type[BaseModel]) -> str:
    return ",".join(name for name in schema.model_fields if name != "time")
