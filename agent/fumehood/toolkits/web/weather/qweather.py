"""QWeather's city lookup, weather API v1 and Time Machine."""

import datetime
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar
from zoneinfo import ZoneInfo

from pydantic import AliasPath, AwareDatetime, BaseModel, BeforeValidator, Field

from fumehood.tools.context import BuiltinContext, ToolError

from ..service import Service, fault_in
from .places import Place
from .readings import Day, Now

PAST_DAYS = 10
_KMH_PER_MS = 3.6
_Shape = TypeVar("_Shape", bound=BaseModel)
# The older APIs write numbers as text, and a gap as empty text.
_Number = Annotated[float | None, BeforeValidator(lambda value: None if value == "" else value)]


def _at(*path: str) -> Any:
    return Field(default=None, validation_alias=AliasPath(*path))


class _Location(BaseModel):
    id: str
    name: str
    lat: float
    lon: float
    tz: ZoneInfo
    adm2: str | None = None
    adm1: str | None = None
    country: str | None = None


class _Locations(BaseModel):
    location: list[_Location]


class _Conditions(BaseModel):
    text: str | None = _at("condition", "text")
    precipitation: _Number = _at("precipitation", "amount", "value")
    chance: _Number = _at("precipitation", "probability")
    wind: _Number = _at("wind", "speed", "value")
    wind_unit: Literal["m/s"] | None = _at("wind", "speed", "unit")


class _Current(_Conditions):
    temperature: _Number = Field(validation_alias=AliasPath("temperature", "value"))
    feels_like: _Number = _at("feelsLike", "value")
    humidity: _Number = None


class _Forecast(BaseModel):
    start: AwareDatetime = Field(alias="forecastStartTime")
    low: _Number = _at("temperatureMin", "value")
    high: _Number = _at("temperatureMax", "value")
    daytime: _Conditions | None = None
    nighttime: _Conditions | None = None


class _Forecasts(BaseModel):
    days: list[_Forecast]


class _Hour(BaseModel):
    text: str | None = None
    wind: _Number = _at("windSpeed")


class _History(BaseModel):
    date: datetime.date = Field(validation_alias=AliasPath("weatherDaily", "date"))
    low: _Number = _at("weatherDaily", "tempMin")
    high: _Number = _at("weatherDaily", "tempMax")
    precipitation: _Number = _at("weatherDaily", "precip")
    hours: list[_Hour] = Field(default=[], alias="weatherHourly")


class _Fault(BaseModel):
    code: str = "200"
    """The older form of error: a code in a reply whose HTTP status is 200."""
    type: str | None = _at("error", "type")
    title: str | None = _at("error", "title")
    detail: str | None = _at("error", "detail")


class _NothingThere(ToolError):
    """No such place, or no data for it."""


class QWeather:
    name = "QWeather"

    def __init__(self, context: BuiltinContext, language: str) -> None:
        self._context, self._language = context, language

    def places(self, name: str) -> list[Place]:
        try:
            found = self._get("geocoding_url", "/geo/v2/city/lookup", _Locations, location=name, number=20)
        except _NothingThere:
            return []
        return [
            Place(
                id=each.id,
                name=each.name,
                regions=(each.adm2, each.adm1, each.country),
                latitude=each.lat,
                longitude=each.lon,
                zone=each.tz,
            )
            for each in found.location
        ]

    def now(self, place: Place) -> Now:
        now = self._get("url", f"/weather/v1/current/{_coordinates(place)}", _Current)
        time = datetime.datetime.now(place.zone).replace(second=0, microsecond=0)  # The reply has none.
        humidity, wind = _scaled(now.humidity, 100), _scaled(now.wind, _KMH_PER_MS)
        return Now(time, now.text, now.temperature, now.feels_like, humidity, now.precipitation, wind)

    def forecast(self, place: Place, days: int) -> list[Day]:
        found = self._get("url", f"/weather/v1/daily/{_coordinates(place)}", _Forecasts, days=days)
        return [_forecast_day(each, place) for each in found.days]

    def past(self, place: Place, start: datetime.date, end: datetime.date) -> list[Day]:
        if start < (first := place.today() - datetime.timedelta(PAST_DAYS)):
            raise ToolError(
                f"QWeather has only the last {PAST_DAYS} days, from {first}. "
                'For earlier ones, set http.weather.provider to "open-meteo" in the policy.'
            )
        return [self._past_day(place, start + datetime.timedelta(n)) for n in range((end - start).days + 1)]

    def _past_day(self, place: Place, date: datetime.date) -> Day:
        params = {"location": place.id, "date": f"{date:%Y%m%d}", "unit": "m"}
        day = self._get("archive_url", "/v7/historical/weather", _History, **params)
        texts = Counter(hour.text for hour in day.hours if hour.text)
        wind = max((hour.wind for hour in day.hours if hour.wind is not None), default=None)
        return Day(
            day.date,
            max(texts, key=texts.__getitem__, default=None),
            day.low,
            day.high,
            day.precipitation,
            wind,
        )

    def _get(self, key: str, path: str, shape: type[_Shape], **params: Any) -> _Shape:
        settings = self._context.policy.http.weather
        key = key if getattr(settings, key) else "url"
        headers = {"x-qw-api-key": settings.api_key or ""}
        service = Service(self.name, f"http.weather.{key}", getattr(settings, key), self._context, headers)
        reply = service.get(path, {**params, "lang": self._language})
        fault = fault_in(reply, _Fault)
        has_code = reply.status == 200 and fault.code != "200" and fault.code.isdecimal()
        if (has_code and fault.code in ("204", "404")) or (fault.type or "").endswith("no-such-location"):
            raise _NothingThere("QWeather has no data for this place and time.")
        if has_code:
            reply = reply._replace(status=int(fault.code))
        if reply.status != 200:
            advice = "Check http.weather.api_key and url in the policy." if reply.status in (401, 403) else ""
            raise service.refusal(reply, ": ".join(filter(None, (fault.title, fault.detail))), advice)
        return service.read(reply, shape)


def _forecast_day(day: _Forecast, place: Place) -> Day:
    first, second = day.daytime or _Conditions(), day.nighttime or _Conditions()
    # By its noon: the start is local midnight, but given in UTC.
    date = (day.start + datetime.timedelta(hours=12)).astimezone(place.zone).date()
    return Day(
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
