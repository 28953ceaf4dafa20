"""The routes of the frame in which the page draws Plotly charts. Like its other files, they need no key."""

import functools
import hashlib

from fastapi import APIRouter, Request, Response

from fumehood.export import charts

router = APIRouter(include_in_schema=False)

# Only a header can set these. They hold even if the frame is opened in a tab of its own.
_ISOLATION = "sandbox allow-scripts; frame-ancestors 'self'"


@router.get("/static/chart-frame.html")
def frame(request: Request) -> Response:
    """Get the frame, with plotly.js in it."""
    policy = f"{charts.content_policy()}; {_ISOLATION}"
    return _respond(request, "frame.html", "text/html", {"Content-Security-Policy": policy})


@router.get("/static/chart-embed.js")
def script(request: Request) -> Response:
    """Get the script that keeps charts in their frames."""
    return _respond(request, "embed.js", "text/javascript", {})


@router.get("/static/chart-embed.css")
def style(request: Request) -> Response:
    """Get the style of a chart's place."""
    return _respond(request, "embed.css", "text/css", {})


def _respond(request: Request, name: str, media_type: str, headers: dict[str, str]) -> Response:
    content, tag = _file(name)
    headers = {**headers, "Cache-Control": "no-cache", "ETag": tag}
    if tag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(content, media_type=media_type, headers=headers)


@functools.cache
def _file(name: str) -> tuple[bytes, str]:
    """Return a file's content and its ETag."""
    content = (f"<!doctype html>{charts.frame()}" if name == "frame.html" else charts.asset(name)).encode()
    return content, f'"{hashlib.sha256(content).hexdigest()[:20]}"'
