"""Implements `web_search` with SearXNG's search API, and `github_search` with GitHub's REST API."""

import math
import re
import time
from typing import Any, Generic, TypeVar

from pydantic import AliasPath, BaseModel, Field

from fumehood.tools.context import BuiltinContext, ToolError

from .fetch import HttpReply, excerpt
from .service import JsonService, Schema, parse_error

MAX_PAGES = 5
_SEARXNG_ADVICE = {
    401: "Put the instance's user and password in http.search.url.",
    403: 'Add "json" to search.formats in the instance\'s settings.yml.',
    429: "Its limiter blocks programs: add this machine to pass_ip in its limiter.toml.",
}
MAX_RESULTS = 1000
_SORTS = {
    "repositories": ("stars", "forks", "updated"),
    "issues": ("comments", "reactions", "created", "updated"),
}
_NAMES_A_KIND = re.compile(r"(?<![^\s(])(is|type):(issue|pr|pull-request)\b", re.IGNORECASE)
_DEFAULT_WAIT, _MAX_WAIT = 60, 3600
_Item = TypeVar("_Item", bound=BaseModel)

_blocked_until: dict[tuple[str, str | None], float] = {}
"""When the rate limit ends, for each URL and token. GitHub may ban a client that keeps calling until then."""


class _SearxngResult(BaseModel):
    """One result from SearXNG."""

    url: str | None = None
    title: str | None = None
    content: str | None = None
    published: str | None = Field(default=None, alias="publishedDate")


class _SearxngPage(BaseModel):
    """A page of results from SearXNG."""

    results: list[_SearxngResult]
    answers: list[str | dict[str, Any]] = []
    """Older versions of SearXNG send each answer as plain text."""
    suggestions: list[str] = []
    corrections: list[str] = []
    unresponsive_engines: list[list[str]] = []


class _SearxngError(BaseModel):
    """An error from SearXNG."""

    error: str = ""


def search_web(context: BuiltinContext, limit: int, params: dict[str, Any]) -> dict[str, Any]:
    """Return up to `limit` distinct results, reading as many pages as that takes."""
    if not (url := context.policy.http.search.url):
        raise ToolError("web_search needs a SearXNG instance. Set http.search.url in the policy.")
    service = JsonService("SearXNG", "http.search.url", url.rstrip("/").removesuffix("/search"), context)
    pages: list[_SearxngPage] = []
    found: dict[str, _SearxngResult] = {}
    # SearXNG has no page size and no total, so the end is a page with nothing new.
    while len(found) < limit and len(pages) < MAX_PAGES:
        reply = service.get("/search", {**params, "format": "json", "pageno": len(pages) + 1})
        detail = parse_error(reply, _SearxngError).error
        pages.append(service.parse(reply, _SearxngPage, detail, _SEARXNG_ADVICE.get(reply.status, "")))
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


class _Repository(BaseModel):
    """A repository in GitHub's results."""

    name: str = Field(alias="full_name")
    url: str = Field(alias="html_url")
    description: str | None = None
    language: str | None = None
    stars: int = Field(alias="stargazers_count")
    forks: int = Field(alias="forks_count")
    open_issues: int = Field(alias="open_issues_count")
    license: str | None = Field(default=None, validation_alias=AliasPath("license", "spdx_id"))
    topics: list[str] | None = None
    archived: bool = False
    updated_at: str | None = None


class _Label(BaseModel):
    """A label of a GitHub issue."""

    name: str | None = None


class _Issue(BaseModel):
    """An issue or a pull request in GitHub's results."""

    repository_url: str = Field(exclude=True)
    number: int
    title: str
    url: str = Field(alias="html_url")
    state: str
    author: str | None = Field(default=None, validation_alias=AliasPath("user", "login"))
    comments: int
    created_at: str
    updated_at: str
    closed_at: str | None = None
    labels: list[_Label] = Field(default=[], exclude=True)
    body: str | None = Field(default=None, exclude=True)


class _GitHubPage(BaseModel, Generic[_Item]):
    """A page of results from GitHub."""

    total_count: int
    incomplete_results: bool
    items: list[_Item]


class _GitHubError(BaseModel):
    """An error from GitHub."""

    message: str = ""
    errors: list[dict[str, Any] | str] = []

    def __str__(self) -> str:
        details = [each if isinstance(each, str) else each.get("message") for each in self.errors]
        return "; ".join(str(each) for each in (self.message, *details) if each)


def search_github(
    context: BuiltinContext, query: str, kind: str, sort: str | None, order: str, limit: int, page: int
) -> dict[str, Any]:
    """Return one page of the repositories or issues that match a query."""
    if sort and sort not in _SORTS[kind]:
        raise ToolError(f"{kind.capitalize()} can be sorted by {', '.join(_SORTS[kind])}, but not by {sort}.")
    if (page - 1) * limit >= MAX_RESULTS:
        raise ToolError(
            f"GitHub gives only the first {MAX_RESULTS} results. Narrow the query, as by created:."
        )
    if kind == "issues" and not _NAMES_A_KIND.search(query):
        query += " is:issue"  # GitHub refuses a query that names neither issues nor pull requests.
    params = {"q": query, "sort": sort, "order": sort and order, "per_page": limit, "page": page}
    schema = _GitHubPage[_Issue] if kind == "issues" else _GitHubPage[_Repository]
    found: _GitHubPage[Any] = _ask_github(context, f"/search/{kind}", params, schema)
    if found.incomplete_results and context.origin == "code":
        raise ToolError("GitHub ran out of time, and its results may be incomplete. Narrow the query.")
    items = [_format_issue(each, context) if kind == "issues" else each.model_dump() for each in found.items]
    has_more = found.items and page * limit < min(found.total_count, MAX_RESULTS)
    return {
        "total": found.total_count,
        "incomplete": found.incomplete_results,
        "next_page": page + 1 if has_more else None,
        "items": items,
    }


def _format_issue(issue: _Issue, context: BuiltinContext) -> dict[str, Any]:
    return {
        "repository": "/".join(issue.repository_url.split("/")[-2:]),
        **issue.model_dump(),
        "labels": [label.name for label in issue.labels if label.name],
        "excerpt": issue.body and excerpt(issue.body, context),
    }


def _ask_github(context: BuiltinContext, path: str, params: dict[str, Any], schema: type[Schema]) -> Schema:
    settings = context.policy.http.github
    account = (settings.url, settings.token)
    if (wait := _blocked_until.get(account, 0) - time.monotonic()) <= 0:
        headers = {"accept": "application/vnd.github+json", "x-github-api-version": "2022-11-28"}
        if settings.token:
            headers["authorization"] = f"Bearer {settings.token}"
        service = JsonService("GitHub", "http.github.url", settings.url, context, headers)
        reply = service.get(path, params)
        detail = str(parse_error(reply, _GitHubError))
        if not (wait := _seconds_to_wait(reply, detail)):
            advice = "Check http.github.token in the policy." if reply.status == 401 else ""
            return service.parse(reply, schema, detail, advice)
        _blocked_until[account] = time.monotonic() + wait
    advice = "" if settings.token else " A token in the policy's http.github.token raises it."
    raise ToolError(f"GitHub's rate limit is reached. Try again in {math.ceil(wait)} s.{advice}")


def _seconds_to_wait(reply: HttpReply, detail: str) -> float:
    """Return how long GitHub's rate limit lasts, or 0 if the reply is not about that."""
    if reply.status not in (403, 429):
        return 0
    after, reset = reply.headers.get("retry-after", ""), reply.headers.get("x-ratelimit-reset", "")
    if after.isdecimal():
        wait = float(after)
    elif reply.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        wait = float(reset) - time.time()
    else:
        return _DEFAULT_WAIT if reply.status == 429 or "rate limit" in detail.lower() else 0
    return min(max(wait, 1), _MAX_WAIT)
