"""Implements `web_search` with SearXNG's search API."""

from typing import Any

from pydantic import BaseModel, Field

from fumehood.tools.context import BuiltinContext, ToolError

from .service import JsonService, parse_error

MAX_PAGES = 5
_ADVICE = {
    401: "Put the instance's user and password in http.search.url.",
    403: 'Add "json" to search.formats in the instance\'s settings.yml.',
    429: "Its limiter blocks programs: add this machine to pass_ip in its limiter.toml.",
}


class _SearchResult(BaseModel):
    url: str | None = None
    title: str | None = None
    content: str | None = None
    published: str | None = Field(default=None, alias="publishedDate")


class _ResultPage(BaseModel):
    results: list[_SearchResult]
    answers: list[str | dict[str, Any]] = []
    """Older versions of SearXNG send each answer as plain text."""
    suggestions: list[str] = []
    corrections: list[str] = []
    unresponsive_engines: list[list[str]] = []


class _SearxngError(BaseModel):
    error: str = ""


def search(context: BuiltinContext, limit: int, params: dict[str, Any]) -> dict[str, Any]:
    """Return up to `limit` distinct results, reading as many pages as that takes."""
    if not (url := context.policy.http.search.url):
        raise ToolError("web_search needs a SearXNG instance. Set http.search.url in the policy.")
    service = JsonService("SearXNG", "http.search.url", url.rstrip("/").removesuffix("/search"), context)
    pages: list[_ResultPage] = []
    found: dict[str, _SearchResult] = {}
    # SearXNG has no page size and no total, so the end is a page with nothing new.
    while len(found) < limit and len(pages) < MAX_PAGES:
        pages.append(_get_page(service, {**params, "format": "json", "pageno": len(pages) + 1}))
        new = {each.url: each for each in pages[-1].results if each.url and each.url not in found}
        if not new:
            break
        found |= new
    failed = list(dict.fromkeys(": ".join(each) for page in pages for each in page.unresponsive_engines))
    answers = [each if isinstance(each, str) else each.get("answer") for each in pages[0].answers]
    if failed and not found and not any(answers):
        raise ToolError(
            f"SearXNG found nothing, but these engines failed, so results may exist: {'; '.join(failed)}."
        )
    return {
        "results": [
            {"title": each.title, "url": each.url, "snippet": each.content, "published": each.published}
            for each in list(found.values())[:limit]
        ],
        "answers": list(filter(None, answers)),
        "suggestions": pages[0].corrections + pages[0].suggestions,
        "failed_engines": failed,
    }


def _get_page(service: JsonService, params: dict[str, Any]) -> _ResultPage:
    reply = service.get("/search", params)
    if reply.status != 200:
        raise service.status_error(
            reply, parse_error(reply, _SearxngError).error, _ADVICE.get(reply.status, "")
        )
    return service.parse(reply, _ResultPage)
