import base64
import gzip
import json
import ssl
import threading
import time
import tracemalloc

import pytest
import trustme

from fumehood_sandbox.runtime.cancellation import CancellationToken


def redirect(location, status=302, **headers):
    return status, "", {"location": location, **headers}


@pytest.fixture
def get(web, mock):
    def get(reply, http=None, **arguments):
        mock.routes["/"] = reply
        return web(allow=[mock.url], **http or {})("http_get", url=mock.url, **arguments)

    return get


def test_get(web, mock):
    mock.routes["/a"] = (200, {"城市": 1}, {"content-type": "application/json"})
    params = {"q": "北京 &x=1", "n": [1, 2], "none": None}
    done = web(allow=[mock.url])("http_get", url=f"{mock.url}/a?k=v#top", params=params, format="json")
    url = f"{mock.url}/a?k=v&q=%E5%8C%97%E4%BA%AC+%26x%3D1&n=1&n=2"
    assert done.result == {"url": url, "status": 200, "content_type": "application/json", "body": {"城市": 1}}
    assert mock.url + mock.requests[0].target == url


def test_decoding(get):
    gbk = "朱镕基\r\n".encode("gbk")
    assert get((200, gbk, {"content-type": 'text/csv; Charset="GB2312"'})).result["body"] == "朱镕基\r\n"
    assert 'encoding="gb18030"' in get(gbk).error
    assert get(gbk, encoding="gb18030").result["body"] == "朱镕基\r\n"
    assert base64.b64decode(get(gbk, format="base64").result["body"]) == gbk
    for encoding in ("utf-8-sig", "utf-16"):
        assert get("[1]".encode(encoding), format="json").result["body"] == [1]
    assert "is not JSON" in get("<html>", format="json").error
    assert "is not JSON" in get("[" * 100_000, format="json").error
    assert "is unknown" in get("a", encoding="rot13").error


def test_an_unlisted_host_is_neither_looked_up_nor_reached(web, mock, network):
    mock.routes["/"] = "here"
    url = f"http://localhost:{mock.port}"
    refused = web(allow=["localhost"])("http_get", url=url)
    assert refused.outcome == "denied" and f'add "{url}"' in refused.error
    assert (network.lookups, mock.connections) == ([], 0)
    assert web(allow=[url])("http_get", url=url).ok


def test_the_address_is_checked_before_connecting_and_looked_up_once(web, mock, network):
    mock.routes["/"] = "here"
    network.names["shop.test"] = ["127.0.0.1"]
    url = f"http://shop.test:{mock.port}"
    refused = web(allow=[url])("http_get", url=url)
    assert refused.outcome == "denied" and "http.private_addresses" in refused.error
    assert mock.connections == 0
    network.lookups.clear()
    assert web(allow=[url], private_addresses=["127.0.0.1"])("http_get", url=url).ok
    assert network.lookups == ["shop.test"]
    assert mock.requests[0].headers["host"] == f"shop.test:{mock.port}"
    network.names.clear()
    assert "cannot be looked up" in web(allow=[url])("http_get", url=url).error


def test_each_redirect_is_checked(web, mock, serve, network):
    other = serve({"/": "there"})
    network.names["inner.test"] = ["127.0.0.1"]
    named = f"http://inner.test:{other.port}"
    mock.routes |= {"/1": redirect("2"), "/2": redirect(other.url), "/named": redirect(named)}
    mock.routes |= {"/loop": redirect("/loop"), "/file": redirect("file:///nothing")}
    call = web(allow=[mock.url, named], max_redirects=3)
    assert [call("http_get", url=mock.url + path).outcome for path in ("/1", "/named")] == ["denied"] * 2
    assert other.connections == 0
    assert "more than 3 times" in call("http_get", url=f"{mock.url}/loop").error
    assert "must start with http" in call("http_get", url=f"{mock.url}/file").error
    assert web(allow=[mock.url, other.url])("http_get", url=f"{mock.url}/1").result["url"] == f"{other.url}/"


def test_credentials_and_cookies_do_not_follow_a_redirect(web, mock, serve):
    other = serve({"/": redirect(f"{mock.url}/3")})
    mock.routes |= {"/1": redirect("/2", **{"set-cookie": "a=b"}), "/2": redirect(other.url), "/3": "end"}
    call = web(allow=[mock.url, other.url], headers={mock.url: {"X-Api-Key": "k-123456"}})
    assert call("http_get", url=f"{mock.url}/1").ok
    seen = mock.requests + other.requests
    assert [each.headers["x-api-key"] for each in seen] == ["k-123456", "k-123456", None, None]
    assert not any(each.headers["cookie"] for each in seen)


def test_only_the_policy_chooses_a_proxy(web, mock, serve, network, monkeypatch, tmp_path):
    proxy = serve({"/": "by proxy"})
    mock.routes["/"] = "direct"
    network.names["shop.test"] = ["127.0.0.1"]
    (tmp_path / "netrc").write_text("default login me password mine\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    url = f"http://shop.test:{mock.port}"

    def body(asked, **settings):
        call = web(allow=["*:*"], private_addresses=["127.0.0.1"], proxy=settings)
        return call("http_get", url=asked).result["body"]

    assert body(url) == "direct" and "authorization" not in mock.requests[0].headers
    assert body(url, url=proxy.url, trusted=True) == "by proxy"
    assert body(url, url=proxy.url, trusted=True, bypass=["*.test"]) == "direct"
    assert body(mock.url, url=proxy.url, trusted=True) == "direct"
    secure = f"https://shop.test:{mock.port}"
    refused = web(allow=[secure], proxy={"url": proxy.url, "trusted": True})("http_get", url=secure)
    assert "The proxy (http.proxy.url) refuses" in refused.error and proxy.requests[-1].method == "CONNECT"


def test_the_certificate_is_checked_against_the_name(web, serve, network, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("shop.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    secure = serve({"/": "safe"}, tls)
    network.names |= {"shop.test": ["127.0.0.1"], "other.test": ["127.0.0.1"]}

    def get(name, **http):
        call = web(allow=["*.test:*"], private_addresses=["127.0.0.1"], **http)
        return call("http_get", url=f"https://{name}:{secure.port}")

    assert get("shop.test", ca_file=str(tmp_path / "ca.pem")).result["body"] == "safe"
    assert "is not trusted" in get("other.test", ca_file=str(tmp_path / "ca.pem")).error
    assert "http.ca_file" in get("shop.test").error
    assert "not a readable PEM" in get("shop.test", ca_file=str(tmp_path / "none.pem")).error


def test_size_is_limited_after_decompression(get):
    small, zipped = {"max_size": "100KiB"}, {"content-encoding": "gzip"}
    assert len(get((200, gzip.compress(b"a" * 102_400), zipped), small).result["body"]) == 102_400
    assert "larger than 100 KiB (http.max_size)" in get(b"a" * 102_401, small).error
    bomb = gzip.compress(bytes(2**21)) * 32
    tracemalloc.start()
    try:
        assert "http.max_size" in get((200, bomb, zipped), small).error
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()


def test_a_partial_reply_is_an_error(get):
    assert "cut short" in get((200, "a,b", {"content-length": 99})).error
    assert "cut short" in get((200, gzip.compress(b"a,b" * 99)[:-9], {"content-encoding": "gzip"})).error
    assert "only gzip" in get((200, "???", {"content-encoding": "br"})).error
    assert "only a part" in get((206, "a,b", {})).error
    assert "HTTP 404 Not Found: Gone away." in get((404, "Gone\n away", {})).error
    assert "Try again after 7 s" in get((429, "", {"retry-after": 7})).error


def dripping(start, on_drip=lambda: None):
    def route(request):
        request.wire.write(start)
        try:
            for _ in range(1000):
                request.wire.write(b"a")
                on_drip()
                time.sleep(0.01)
        except ConnectionError:
            route.hung_up.set()

    route.hung_up = threading.Event()
    return route


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_server_that_answers_too_slowly_times_out(get, start):
    assert get("warm").ok
    route = dripping(start)
    assert "took more than 0.4 s (http.timeout)" in get(route, {"timeout": 0.4}).error
    assert route.hung_up.wait(5)


def test_cancelling_closes_the_connection(get):
    cancelled = CancellationToken()
    route = dripping(b"HTTP/1.1 200 OK\r\n\r\n", cancelled.set)
    assert get(route, cancelled=cancelled).outcome == "cancelled"
    assert route.hung_up.wait(5)


def test_post_needs_approval_and_sends_each_kind_of_body(web, mock):
    mock.routes["/"] = (201, "made", {})
    assert web(allow=[mock.url], approve=None)("http_post", url=mock.url, text="a").outcome == "denied"
    call = web(allow=[mock.url], max_size=100)
    assert "only one of" in call("http_post", url=mock.url, text="a", json=1).error
    assert "http.max_size" in call("http_post", url=mock.url, text="a" * 101).error
    assert call("http_post", url=mock.url, text="a", content_type="a/b\r\nX: y").outcome == "invalid"
    assert mock.connections == 0
    for body in (
        {"json": {"名": [1]}},
        {"form": {"a": "1&b"}},
        {"text": "甲,乙", "content_type": "text/csv"},
    ):
        assert call("http_post", url=mock.url, **body).result["status"] == 201
    assert [(each.headers["content-type"], each.body.decode()) for each in mock.requests] == [
        ("application/json", json.dumps({"名": [1]}, ensure_ascii=False)),
        ("application/x-www-form-urlencoded", "a=1%26b"),
        ("text/csv", "甲,乙"),
    ]


def test_a_body_stays_with_the_origin_that_was_approved(web, mock, serve):
    other = serve({"/": "there"})
    mock.routes |= {
        "/see": redirect(other.url, 303),
        "/on": redirect("/away", 307),
        "/away": redirect(other.url, 308),
    }
    call = web(allow=[mock.url, other.url])
    refused = call("http_post", url=f"{mock.url}/on", text="data")
    assert refused.outcome == "denied" and "received the POST" in refused.error
    assert [each.body for each in mock.requests] == [b"data"] * 2 and other.connections == 0
    assert call("http_post", url=f"{mock.url}/see", text="data").ok
    assert [(each.method, each.body) for each in other.requests] == [("GET", b"")]


def test_only_a_get_is_retried(web, mock):
    mock.routes["/"] = (503, "", {})
    call = web(allow=[mock.url], retries=1)
    assert not call("http_get", url=mock.url).ok and not call("http_post", url=mock.url).ok
    assert [each.method for each in mock.requests] == ["GET", "GET", "POST"]
