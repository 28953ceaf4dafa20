"""Gets weather from QWeather's city lookup, weather API v1 and Time Machine."""

import datetime
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import AliasPath, AwareDatetime, BaseModel, BeforeValidator, Field

from fumehood.tools.context import ToolError

from ..service import JsonService, Schema, parse_error
from .provider import CurrentWeather, DailyWeather, Place, WeatherProvider

PAST_DAYS = 10
_KMH_PER_MS = 3.6
# The older APIs write numbers as text, and a gap as empty text.
_Number = Annotated[float | None, BeforeValidator(lambda value: None if value == "" else value)]


def _nested(*path: str) -> Any:
    return Field(default=None, validation_alias=AliasPath(*path))


class _QWeatherPlace(Place):
    """A place that QWeather has found."""

    id: str
    latitude: float = Field(alias="lat")
    longitude: float = Field(alias="lon")
    zone: ZoneInfo = Field(alias="tz")
    district: str | None = Field(default=None, alias="adm2")
    province: str | None = Field(default=None, alias="adm1")


class _CityLookup(BaseModel):
    """QWeather's reply to a search for a place."""

    location: list[_QWeatherPlace]


class _Conditions(BaseModel):
    """The weather at one time, as QWeather reports it."""

    text: str | None = _nested("condition", "text")
    precipitation: _Number = _nested("precipitation", "amount", "value")
    chance: _Number = _nested("precipitation", "probability")
    wind: _Number = _nested("wind", "speed", "value")
    wind_unit: Literal["m/s"] | None = _nested("wind", "speed", "unit")


class _CurrentConditions(_Conditions):
    """QWeather's reply about the weather now."""

    temperature: _Number = Field(validation_alias=AliasPath("temperature", "value"))
    feels_like: _Number = _nested("feelsLike", "value")
    humidity: _Number = None


class _Forecast(BaseModel):
    """The forecast for one day."""

    start: AwareDatetime = Field(alias="forecastStartTime")
    low: _Number = _nested("temperatureMin", "value")
    high: _Number = _nested("temperatureMax", "value")
    daytime: _Conditions | None = None
    nighttime: _Conditions | None = None


class _Forecasts(BaseModel):
    """QWeather's reply about the coming days."""

    days: list[_Forecast]


class _Hour(BaseModel):
    """One hour of a past day."""

    text: str | None = None
    wind: _Number = _nested("windSpeed")


class _History(BaseModel):
    """QWeather's reply about a past day."""

    date: datetime.date = Field(validation_alias=AliasPath("weatherDaily", "date"))
    low: _Number = _nested("weatherDaily", "tempMin")
    high: _Number = _nested("weatherDaily", "tempMax")
    precipitation: _Number = _nested("weatherDaily", "precip")
    hours: list[_Hour] = Field(default=[], alias="weatherHourly")


class _QWeatherError(BaseModel):
    """An error from QWeather."""

    code: str = "200"
    """The older APIs report an error by this code, in a reply whose HTTP status is 200."""
    type: str | None = _nested("error", "type")
    title: str | None = _nested("error", "title")
    detail: str | None = _nested("error", "detail")


class _NoDataError(ToolError):
    """QWeather knows no such place, or has no data for it."""


class QWeather(WeatherProvider):
    """The QWeather service, which needs an API key and the account's own URL."""

    name = "QWeather"

    def find_places(self, name: str) -> list[_QWeatherPlace]:
        try:
            found = self._get("geocoding_url", "/geo/v2/city/lookup", _CityLookup, location=name, number=20)
        except _NoDataError:
            return []
        return found.location

    def now(self, place: Place) -> CurrentWeather:
        now = self._get("url", f"/weather/v1/current/{_coordinates(place)}", _CurrentConditions)
        time = datetime.datetime.now(place.zone).replace(second=0, microsecond=0)  # The reply has none.
        humidity, wind = _scaled(now.humidity, 100), _scaled(now.wind, _KMH_PER_MS)
        return CurrentWeather(
            time, now.text, now.temperature, now.feels_like, humidity, now.precipitation, wind
        )

    def forecast(self, place: Place, days: int) -> list[DailyWeather]:
        found = self._get("url", f"/weather/v1/daily/{_coordinates(place)}", _Forecasts, days=days)
        return [_forecast_day(each, place) for each in found.days]

    def past(self, place: Place, start: datetime.date, end: datetime.date) -> list[DailyWeather]:
        if start < (first := place.today() - datetime.timedelta(PAST_DAYS)):
            raise ToolError(
                f"QWeather has only the last {PAST_DAYS} days, from {first}. "
                'For earlier ones, set http.weather.provider to "open-meteo" in the policy.'
            )
        return [self._past_day(place, start + datetime.timedelta(n)) for n in range((end - start).days + 1)]

    def _past_day(self, place: Place, date: datetime.date) -> DailyWeather:
        params = {"location": place.id, "date": f"{date:%Y%m%d}", "unit": "m"}
        day = self._get("archive_url", "/v7/historical/weather", _History, **params)
        texts = Counter(hour.text for hour in day.hours if hour.text)
        wind = max((hour.wind for hour in day.hours if hour.wind is not None), default=None)
        commonest = max(texts, key=texts.__getitem__, default=None)
        return DailyWeather(day.date, commonest, day.low, day.high, day.precipitation, wind)

    def _get(self, key: str, path: str, schema: type[Schema], **params: Any) -> Schema:
        settings = self._context.policy.http.weather
        key = key if getattr(settings, key) else "url"
        headers = {"x-qw-api-key": settings.api_key or ""}
        service = JsonService(
            self.name, f"http.weather.{key}", getattr(settings, key), self._context, headers
        )
        reply = service.get(path, {**params, "lang": self._language})
        error = parse_error(reply, _QWeatherError)
        has_code = reply.status == 200 and error.code != "200" and error.code.isdecimal()
        if (has_code and error.code in ("204", "404")) or (error.type or "").endswith("no-such-location"):
            raise _NoDataError("QWeather has no data for this place and time.")
        if has_code:
            reply = reply._replace(status=int(error.code))
        advice = "Check http.weather.api_key and url in the policy." if reply.status in (401, 403) else ""
        return service.parse(reply, schema, ": ".join(filter(None, (error.title, error.detail))), advice)


def _forecast_day(day: _Forecast, place: Place) -> DailyWeather:
    first, second = day.daytime or _Conditions(), day.nighttime or _Conditions()
    # The start is local midnight, given in UTC, so take the date at noon.
    date = (day.start + datetime.timedelta(hours=12)).astimezone(place.zone).date()
    return DailyWeather(
        date,
        first.text or second.text,
        day.low,
        day.high,
        _scaled(_both(sum, first.precipitation, second.precipitation), 1),
        _scaled(_both(max, first.wind, second.wind), _KMH_PER_MS),
        _scaled(_both(max, first.chance, second.chance), 100),
    )


def _both(combine: Callable[[list[float]], float], day: float | None, night: float | None) -> float | None:
    return None if day is None or night is None else combine([day, night])


def _scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else round(value * factor, 2)


def _coordinates(place: Place) -> str:
    return f"{place.latitude:.2f}/{place.longitude:.2f}"
