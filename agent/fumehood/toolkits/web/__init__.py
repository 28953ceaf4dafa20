"""Defines the web tools. Each imports its code when first called, since the HTTP library is slow to load."""

import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue, StringConstraints

from fumehood.tools.context import BuiltinContext
from fumehood.tools.decorator import tool
from fumehood.tools.definition import ToolTraits
from fumehood.tools.values import Table

_Scalar = str | int | float | bool | None
_Fields = dict[str, _Scalar | list[_Scalar]]
_Format = Literal["text", "json", "base64"]
_Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=800)]

_WEB = ToolTraits(sections=("http",))


@_WEB
@tool(idempotent=True, sends_data=True)
def http_get(
    context: BuiltinContext,
    url: str,
    params: _Fields | None = None,
    format: _Format = "text",
    encoding: str | None = None,
) -> dict[str, Any]:
    """Fetch a URL on a host that the policy lists. Returns {url, status, content_type, body}.

    Args:
        url: Starts with http:// or https://.
        params: Added to its query.
        format: Of `body`: text, parsed JSON, or base64 for a binary file.
        encoding: Of the reply, if it declares none or a wrong one.
    """
    from .fetch import check_encoding, decode_reply, fetch

    check_encoding(encoding)
    return decode_reply(fetch(url, context, params=params), format, encoding)


@_WEB
@tool(approval=True, sends_data=True)
def http_post(
    context: BuiltinContext,
    url: str,
    json: JsonValue = None,
    form: _Fields | None = None,
    text: str | None = None,
    content_type: Annotated[str, Field(pattern=r"^[\x21-\x7e]+( [\x21-\x7e]+)*$", max_length=200)]
    | None = None,
    format: _Format = "text",
    encoding: str | None = None,
) -> dict[str, Any]:
    """POST one of json, form and text to a host that the policy lists. Returns what http_get does.

    Args:
        url: Starts with http:// or https://.
        json: Data to send as JSON.
        form: Fields to send as a form.
        text: Text to send in UTF-8.
        content_type: Such as "text/csv". Default: what fits the body.
        format: Of the reply's `body`: text, parsed JSON, or base64.
        encoding: Of the reply, if it declares none or a wrong one.
    """
    from .fetch import check_encoding, decode_reply, encode_body, fetch

    check_encoding(encoding)
    body, default_type = encode_body(json, form, text)
    reply = fetch(url, context, body=body, content_type=content_type or default_type)
    return decode_reply(reply, format, encoding)


@_WEB
@tool(idempotent=True, sends_data=True)
def web_search(
    context: BuiltinContext,
    query: _Words,
    limit: Annotated[int, Field(ge=1, le=50)] = 10,
    language: str | None = None,
    time_range: Literal["day", "month", "year"] | None = None,
    category: str | None = None,
) -> dict[str, Any]:
    """Search the web. Returns {results: [{title, url, snippet}], answers, suggestions, failed_engines}.

    Args:
        query: The words to search for.
        limit: The most results to return.
        language: Such as "en" or "zh-CN".
        time_range: Only pages this recent.
        category: Such as "news", "science" or "it".
    """
    from .search import search_web

    params = {"q": query, "language": language, "time_range": time_range, "categories": category}
    return search_web(context, limit, params)


@_WEB
@tool(idempotent=True, sends_data=True, cache="10m")
def get_weather(
    context: BuiltinContext,
    city: _Words,
    days: Annotated[int, Field(ge=1, le=7)] | None = None,
    start: datetime.date | None = None,
    end: datetime.date | None = None,
) -> Table:
    """A city's weather: now, a forecast (days) or past days (start, end). Check `place` and `other_places`.

    Args:
        city: In Chinese or English. A region or country may follow: "Paris, Texas", "朝阳, 辽宁".
        days: How many days to forecast. The first is today.
        start: The first past day.
        end: The last past day, yesterday at the latest.
    """
    from . import weather

    return weather.report(context, city, days, start, end)


@_WEB
@tool(idempotent=True, sends_data=True)
def github_search(
    context: BuiltinContext,
    query: _Words,
    kind: Literal["repositories", "issues"] = "repositories",
    sort: Literal["stars", "forks", "comments", "reactions", "created", "updated"] | None = None,
    order: Literal["desc", "asc"] = "desc",
    limit: Annotated[int, Field(ge=1, le=100)] = 10,
    page: Annotated[int, Field(ge=1)] = 1,
) -> dict[str, Any]:
    """Search GitHub's repositories or issues. Returns {total, incomplete, next_page, items}.

    Args:
        query: Words and qualifiers, such as "csv language:python" or "repo:owner/name is:open".
        kind: What to find. For pull requests, search issues with "is:pull-request".
        sort: Default: the best match.
        order: Of the sort.
        limit: Items on a page.
        page: Which page.
    """
    from .search import search_github

    return search_github(context, query, kind, sort, order, limit, page)
