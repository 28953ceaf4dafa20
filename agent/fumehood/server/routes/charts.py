"""The routes of the frame in which the page draws Plotly charts. Like its other files, they need no key."""

import functools

from fastapi import APIRouter, Request, Response

from fumehood.export import charts

from ..responses import StaticFile

router = APIRouter(include_in_schema=False)

# Only a header can set these. They hold even if the frame is opened in a tab of its own.
_ISOLATION = "sandbox allow-scripts; frame-ancestors 'self'"


@router.get("/static/chart-frame.html")
def frame(request: Request) -> Response:
    """Get the frame, with plotly.js in it."""
    return _frame().response(request)


@router.get("/static/chart-embed.js")
def script(request: Request) -> Response:
    """Get the script that keeps charts in their frames."""
    return _asset("embed.js", "text/javascript").response(request)


@router.get("/static/chart-embed.css")
def style(request: Request) -> Response:
    """Get the style of a chart's place."""
    return _asset("embed.css", "text/css").response(request)


@functools.cache
def _frame() -> StaticFile:
    headers = {"Content-Security-Policy": f"{charts.content_policy()}; {_ISOLATION}"}
    return StaticFile(f"<!doctype html>{charts.frame()}".encode(), "text/html", headers)


@functools.cache
def _asset(name: str, media_type: str) -> StaticFile:
    return StaticFile(charts.asset(name).encode(), media_type)
