import base64
import time
import uuid

import pytest

from fumehood import Policy

REPOSITORY = {
    "full_name": "acme/tea",
    "html_url": "https://github.example/acme/tea",
    "stargazers_count": 5,
    "forks_count": 1,
    "open_issues_count": 2,
    **dict.fromkeys(("description", "language", "license", "owner")),
}
ISSUE = {
    "repository_url": "https://github.example/repos/acme/tea",
    "html_url": "https://github.example/acme/tea/issues/7",
    "number": 7,
    "title": "Too hot",
    "state": "open",
    "comments": 0,
    "labels": [{"name": "bug"}],
    **dict.fromkeys(("created_at", "updated_at"), "2024-01-01T00:00:00Z"),
    **dict.fromkeys(("user", "body", "closed_at")),
}


def hits(*numbers, **more):
    results = [
        {"url": f"https://{n}.example", "title": "茶", "content": "", "publishedDate": None} for n in numbers
    ]
    return {"query": "q", "results": results, "answers": [], "unresponsive_engines": [], **more}


def items(*found, total=None, incomplete=False):
    return {"total_count": total or len(found), "incomplete_results": incomplete, "items": found}


def test_web_search_pages_until_it_has_enough_or_nothing_is_new(web, mock):
    first = hits(1, 2, answers=[{"answer": "42"}, "old"], unresponsive_engines=[["bing", "timeout"]])
    mock.routes["/searx/search"] = lambda request: first if request.query["pageno"] == "1" else hits(2, 3)
    call = web(search={"url": mock.url.replace("//", "//me:p%40ss@") + "/searx/"})
    found = call("web_search", query="绿茶&format=csv", language="zh-CN").result
    assert [each["url"] for each in found["results"]] == [f"https://{n}.example" for n in (1, 2, 3)]
    assert (found["answers"], found["failed_engines"]) == (["42", "old"], ["bing: timeout"])
    assert mock.requests[0].query == {
        "q": "绿茶&format=csv",
        "language": "zh-CN",
        "format": "json",
        "pageno": "1",
    }
    assert mock.requests[0].headers["authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert len(call("web_search", query="tea", limit=1).result["results"]) == 1
    assert len(mock.requests) == 4


def test_web_search_distinguishes_no_results_from_a_failure(web, mock):
    call = web()
    mock.routes["/search"] = hits()
    assert call("web_search", query="tea").result["results"] == []
    for reply, words in [
        (hits(unresponsive_engines=[["bing", "CAPTCHA"]]), "bing: CAPTCHA"),
        ((403, "<html>", {}), "search.formats"),
        ((429, "", {}), "limiter"),
        ((400, {"error": "Invalid value"}, {}), "Invalid value"),
        ("<html>", "Check http.search.url"),
    ]:
        mock.routes["/search"] = reply
        assert words in call("web_search", query="tea").error
    assert "Set http.search.url" in web(search={"url": None})("web_search", query="tea").error


def test_a_service_is_open_to_its_own_tool_alone(web, mock, serve):
    other = serve({"/": hits()})
    mock.routes["/search"] = hits()
    call = web(allow=[other.url])
    assert call("web_search", query="tea").ok
    assert call("http_get", url=f"{mock.url}/search").outcome == "denied"
    assert web(deny=["127.0.0.1"])("web_search", query="tea").outcome == "denied"
    mock.routes["/search"] = (302, "", {"location": other.url})
    assert call("web_search", query="tea").outcome == "denied" and other.connections == 0


def test_repositories(web, mock):
    licensed = REPOSITORY | {"license": {"spdx_id": "MIT"}}
    mock.routes["/search/repositories"] = items(REPOSITORY, licensed, total=5000, incomplete=True)
    call = web()
    found = call("github_search", query="tea", sort="stars", limit=2, page=3).result
    assert (found["total"], found["next_page"], found["incomplete"]) == (5000, 4, True)
    assert [(each["name"], each["license"]) for each in found["items"]] == [
        ("acme/tea", None),
        ("acme/tea", "MIT"),
    ]
    assert mock.requests[0].query == {
        "q": "tea",
        "sort": "stars",
        "order": "desc",
        "per_page": "2",
        "page": "3",
    }
    assert "authorization" not in mock.requests[0].headers
    assert call("github_search", query="tea", limit=100, page=10).result["next_page"] is None
    assert "first 1000" in call("github_search", query="tea", limit=100, page=11).error
    assert "not by comments" in call("github_search", query="tea", sort="comments").error


def test_issues(web, mock):
    mock.routes["/search/issues"] = items(ISSUE, ISSUE | {"user": {"login": "li"}, "body": "hot\n" * 999})
    call = web(github={"token": "ghp_123456"})
    bare, full = call("github_search", query="hot", kind="issues").result["items"]
    assert (bare["repository"], bare["author"], bare["excerpt"], bare["labels"]) == (
        "acme/tea",
        None,
        None,
        ["bug"],
    )
    assert full["author"] == "li" and full["excerpt"].endswith("...")
    mock.routes["/search/issues"] = items()
    assert call("github_search", query="hot is:pr", kind="issues").result["items"] == []
    assert [each.query["q"] for each in mock.requests] == ["hot is:issue", "hot is:pr"]
    assert mock.requests[0].headers["authorization"] == "Bearer ghp_123456"


@pytest.mark.parametrize(
    ("status", "headers", "message", "words", "requests"),
    [
        (
            403,
            {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 10**6},
            "",
            "in 3600 s",
            1,
        ),
        (429, {"retry-after": 30}, "", "in 30 s", 1),
        (403, {}, "You have exceeded a secondary rate limit", "in 60 s", 1),
        (403, {}, "Blocked", "403 Forbidden: Blocked", 2),
        (401, {}, "Bad credentials", "Check http.github.token", 2),
        (422, {}, "Validation Failed", "Validation Failed; Too long", 2),
    ],
)
def test_github_is_left_alone_only_after_a_rate_limit(web, mock, status, headers, message, words, requests):
    fault = {"message": message, "errors": [{"message": "Too long"}, {"code": "missing"}]}
    mock.routes["/search/repositories"] = (status, fault, headers)
    call = web(github={"token": uuid.uuid4().hex})
    assert words in call("github_search", query="tea").error
    assert not call("github_search", query="tea").ok and len(mock.requests) == requests


def test_secrets_are_in_no_result_error_or_record(web, sections, mock, tmp_path):
    http = {
        "allow": [mock.url],
        "headers": {mock.url: {"X-Api-Key": "secret-header"}},
        "search": {"url": mock.url.replace("//", "//me:secret-login@")},
        "github": {"token": "secret-token"},
        "weather": {"provider": "open-meteo", "api_key": "secret-key"},
    }
    secrets = {"secret-header", "secret-login", "secret-token", "secret-key"}
    policy = Policy(**sections(**http))
    assert secrets <= policy.secrets() and "secret-" not in repr(policy)
    echo = " ".join(secrets)
    mock.routes |= dict.fromkeys(
        ("/search", "/v1/search", "/search/repositories"),
        (400, dict.fromkeys(("error", "reason", "message"), echo), {}),
    )
    mock.routes["/"] = echo
    call = web(**http)
    results = [call("http_get", url=mock.url), call("get_weather", city="Paris")]
    results += [call(tool, query="tea") for tool in ("web_search", "github_search")]
    assert all("[redacted]" in each.to_json() and "secret-" not in each.to_json() for each in results)
    assert "secret-" not in (tmp_path / "audit.jsonl").read_text("utf-8")
