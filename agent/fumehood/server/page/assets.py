"""The page's own files. They need no key, and hold nobody's data."""

import hashlib
import posixpath
from importlib import resources

from fastapi import APIRouter, Request, Response

from ..errors import ApiError

# A fixed list, since Windows lets any installed program redefine the type of `.js`.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    # Not even this host: a picture is always bytes that the page holds already.
    "img-src blob: data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy to make them, no string can be parsed as HTML.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cache-Control": "no-cache",
    "X-DNS-Prefetch-Control": "off",
}


def router() -> APIRouter:
    folder = resources.files(__package__) / "static"
    contents = {each.name: each.read_bytes() for each in folder.iterdir() if _type_of(each.name)}
    tags = {name: f'"{hashlib.sha256(content).hexdigest()[:20]}"' for name, content in contents.items()}
    routes = APIRouter()

    @routes.api_route("/static/{name}", methods=["GET", "HEAD"])
    async def asset(request: Request, name: str) -> Response:
        if name not in contents:
            raise ApiError(404, "not_found", "The page has no such file. Reload it.")
        headers = {**_HEADERS, "ETag": tags[name]}
        if tags[name] in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return Response(contents[name], media_type=_type_of(name), headers=headers)

    @routes.api_route("/", methods=["GET", "HEAD"])
    async def page(request: Request) -> Response:
        return await asset(request, "index.html")

    return routes


def _type_of(name: str) -> str | None:
    return _TYPES.get(posixpath.splitext(name)[1])
