from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from fumehood import Sandbox

SHANGHAI = ZoneInfo("Asia/Shanghai")


def place(number, name, region, country, **more):
    where = {"latitude": number, "longitude": 2.5, "timezone": "Asia/Shanghai"}
    return {"id": number, "name": name, "admin1": region, "country": country, **where, **more}


PLACES = {
    "Paris": [
        place(1, "Paris", "Île-de-France", "France"),
        place(2, "Paris", "Texas", "United States", country_code="US"),
        place(3, "Parisot", "Occitanie", "France"),
    ],
    "北京": [place(4, "北京", "重庆市", "中国")],
    "北京市": [place(5, "北京市", "北京", "中国", population=18_000_000)],
}


def rows(done):
    assert done.ok, done.error
    return [dict(zip(done.result["columns"], row, strict=True)) for row in done.result["rows"]]


@pytest.fixture
def meteo(mock):
    values = {"weather_code": 61, "temperature_2m": 3.5, "temperature_2m_min": -1, "temperature_2m_max": 8.5}

    def search(request):
        found = PLACES.get(request.query["name"])
        return {"generationtime_ms": 0.5} | ({"results": found} if found else {})

    def weather(request):
        query = request.query
        if "current" in query:
            current = {name: values.get(name) for name in query["current"].split(",")}
            return {
                "utc_offset_seconds": 28800,
                "current": {"time": "2024-01-01T09:15", "interval": 900, **current},
            }
        first = date.fromisoformat(query.get("start_date", "2024-01-01"))
        count = int(query.get("forecast_days", 0)) or (date.fromisoformat(query["end_date"]) - first).days + 1
        daily = {name: [values.get(name, 2)] * (count - 1) + [None] for name in query["daily"].split(",")}
        return {"daily": {"time": [str(first + timedelta(n)) for n in range(count)], **daily}}

    mock.routes |= {"/v1/search": search, "/v1/forecast": weather, "/v1/archive": weather}
    return mock


def test_now_says_which_place_and_is_cached(web, meteo):
    call = web()
    [now] = rows(call("get_weather", city="Paris"))
    assert (now["time"], now["weather"], now["temp_c"]) == ("2024-01-01T09:15:00+08:00", "Light rain", 3.5)
    assert (now["place"], now["other_places"]) == (
        "Paris, Île-de-France, France",
        "Paris, Texas, United States",
    )
    assert rows(call("get_weather", city="Paris")) == [now] and len(meteo.requests) == 2
    for city in (now["other_places"], "Paris，us"):
        [other] = rows(call("get_weather", city=city))
        assert (other["place"], other["other_places"]) == (now["other_places"], None)
        assert meteo.requests[-1].query["latitude"] == "2.0"


@pytest.mark.parametrize("city", ["北京", "北京市"])
def test_a_chinese_city_beats_a_village_of_its_name(web, meteo, city):
    days = rows(web()("get_weather", city=city, days=7))
    assert len(days) == 7 and meteo.requests[0].query["language"] == "zh"
    assert days[0] == {
        "place": "北京市, 中国",
        "date": "2024-01-01T00:00:00",
        "weather": "小雨",
        "temp_min_c": -1,
        "temp_max_c": 8.5,
        **dict.fromkeys(("precipitation_mm", "wind_max_kmh", "precipitation_chance_pct"), 2),
        "source": "Open-Meteo",
        "other_places": "北京, 重庆市, 中国",
    }


def test_bad_questions_and_bad_replies(web, meteo):
    call = web()
    for arguments, words in [
        ({"city": "Nowhere"}, "No place is called 'Nowhere'"),
        ({"city": "Paris, Peru"}, "There are: Paris, Île-de-France"),
        ({"city": ", France"}, "Give a city"),
        ({"days": 8}, "days"),
        ({"days": 1, "start": "2024-01-01"}, "not both"),
        ({"start": "2024-01-01"}, "both start and end"),
        ({"start": "2024-01-02", "end": "2024-01-01"}, "is after"),
        ({"start": "2024-01-01", "end": "2999-01-01"}, "the last past day is"),
        ({"start": "1939-12-31", "end": "1940-01-01"}, "begin on 1940"),
    ]:
        assert words in call("get_weather", **{"city": "Paris", **arguments}).error
    for reply, words in [
        ((429, {"error": True, "reason": "Daily API request limit exceeded"}, {}), "limit exceeded"),
        ({"daily": {"time": []}}, "daily.weather_code: Field required"),
    ]:
        meteo.routes["/v1/forecast"] = reply
        assert words in call("get_weather", city="Paris", days=1).error


def test_past_days_join_with_sales_in_the_sandbox(make_policy, sections, meteo):
    meteo.routes["/sales.csv"] = "date,cups\n2024-02-28,5\n2024-02-29,7\n2024-03-01,9\n"
    meteo.routes["/search/repositories"] = {"total_count": 0, "incomplete_results": True, "items": []}
    with Sandbox(make_policy(**sections(allow=[meteo.url]))) as box:
        done = box.run(f"""
import io, pandas as pd
sales = pd.read_csv(io.StringIO(tools.http_get("{meteo.url}/sales.csv")["body"]), parse_dates=["date"])
weather = tools.get_weather("北京", start=sales.date.min(), end=sales.date.max())
sales.merge(weather, on="date")[["cups", "temp_max_c"]].values.tolist()""")
        assert done.text == "[[5.0, 8.5], [7.0, 8.5], [9.0, nan]]", done.for_model()
        assert "may be incomplete" in box.run("tools.github_search('tea')").error.message
    assert "probability" not in next(each for each in meteo.requests if each.path == "/v1/archive").target


@pytest.fixture
def qweather(web, mock):
    def half(text, rain, chance, wind):
        fall = {"amount": {"value": rain, "unit": "mm"}, "probability": chance}
        return {
            "condition": {"text": text},
            "precipitation": fall,
            "wind": {"speed": {"value": wind, "unit": "m/s"}},
        }

    def history(request):
        day = {
            "date": str(date.fromisoformat(request.query["date"])),
            "tempMax": "33",
            "tempMin": "23",
            "precip": "",
        }
        hours = [{"text": text, "windSpeed": wind} for text, wind in (("阴", "8"), ("晴", "10"), ("晴", "9"))]
        return {"code": "200", "weatherDaily": day, "weatherHourly": hours}

    common = {"name": "朝阳", "country": "中国", "tz": "Asia/Shanghai"}
    locations = [
        {**common, "id": "1", "lat": "39.92149", "lon": "116.48641", "adm2": "北京", "adm1": "北京市"},
        {**common, "id": "2", "lat": "41.57676", "lon": "120.45117", "adm2": "朝阳", "adm1": "辽宁省"},
    ]
    day = {"forecastStartTime": "2024-08-10T16:00Z", "temperatureMax": {"value": 30, "unit": "°C"}}
    mock.routes |= {
        "/geo/v2/city/lookup": {"code": "200", "location": locations},
        "/weather/v1/current/39.92/116.49": {
            **half("少云", 0, None, 5),
            "temperature": {"value": 31.7},
            "humidity": 0.69,
        },
        "/weather/v1/daily/41.58/120.45": {
            "days": [{**day, "daytime": half("小雨", 0.1, 0.64, 1), "nighttime": half("晴", 0.2, 0, 2)}]
        },
        "/v7/historical/weather": history,
    }
    call = web(weather={"provider": "qweather", "api_key": "qw-123456"})
    return lambda city="朝阳", **arguments: call("get_weather", city=city, **arguments)


def test_qweather(qweather, mock):
    [now] = rows(qweather())
    assert (now["temp_c"], now["humidity_pct"], now["wind_kmh"], now["feels_like_c"]) == (31.7, 69, 18, None)
    assert (now["place"], now["other_places"]) == ("朝阳, 北京, 中国", "朝阳, 辽宁省, 中国")
    assert qweather("朝阳, 辽宁", days=1).result["rows"] == [
        ["朝阳, 辽宁省, 中国", "2024-08-11T00:00:00", "小雨", None, 30, 0.3, 7.2, 64, "QWeather", None]
    ]
    assert "sent 1 days" in qweather("朝阳, 辽宁", days=2).error
    today = datetime.now(SHANGHAI).date()
    start, end = (str(today - timedelta(n)) for n in (3, 2))
    past = [list(day.values())[1:7] for day in rows(qweather(start=start, end=end))]
    assert past == [[f"{day}T00:00:00", "晴", 23, 33, None, 10] for day in (start, end)]
    assert "only the last 10 days" in qweather(start=str(today - timedelta(11)), end=end).error
    assert all(
        each.headers["x-qw-api-key"] == "qw-123456" and "qw-1" not in each.target for each in mock.requests
    )


def test_qweathers_two_forms_of_error(qweather, mock):
    for reply, words in [
        ((400, {"error": {"type": "https://docs.example/#no-such-location"}}, {}), "No place is called"),
        ({"code": "404"}, "No place is called"),
        (
            (401, {"error": {"title": "Unauthorized", "detail": "Bad key"}}, {}),
            "Bad key. Check http.weather.api_key",
        ),
        ({"code": "429"}, "429 Too Many Requests"),
        ((404, "", {}), "Check http.weather.url"),
    ]:
        mock.routes["/geo/v2/city/lookup"] = reply
        assert words in qweather().error
