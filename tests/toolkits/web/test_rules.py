"""The rules as pure functions. Nothing here is looked up or connected to."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import Policy, PolicyError, ToolError
from fumehood.policy.hosts import as_address
from fumehood.policy.sections.http import HttpSection, WeatherSection
from fumehood.toolkits.web import rules
from fumehood.toolkits.web.rules import parse_url
from fumehood.toolkits.web.weather.open_meteo import base_url
from fumehood.tools.context import ToolDeniedError


def permits(url, *addresses, method="GET", **http):
    origin, section = parse_url(url).origin, HttpSection(**http)
    try:
        rules.check_host(origin, section, method=method)
        if addresses:
            return list(map(str, rules.usable_addresses(origin, list(map(as_address, addresses)), section)))
    except ToolDeniedError:
        return False
    return True


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        (
            "Shop.Example.",
            "http://shop.example HTTPS://SHOP.example./a https://shop.example:443 http://shop。example",
            "http://a.shop.example http://myshop.example http://shop.example.evil.example "
            "http://shop.example:443 "
            "http://shop.example:22 http://evil.example/shop.example http://evil.example#@shop.example",
        ),
        (
            "*.shop.example",
            "http://a.shop.example http://a.b.shop.example",
            "http://shop.example http://ashop.example",
        ),
        ("https://shop.example/", "https://shop.example", "http://shop.example http://shop.example:443"),
        ("shop.example:8080", "http://shop.example:8080 https://shop.example:8080", "http://shop.example"),
        ("shop.example:*", "http://shop.example http://shop.example:1", "http://other.example:1"),
        ("商店.example", "http://商店.example http://xn--czrs0t.example", "http://商城.example"),
        ("apple.example", "http://apple.example", "http://аpple.example"),
        ("[2001:DB8:0::1]", "http://[2001:db8::1]", "http://[2001:db8::2]"),
        ("192.0.2.1", "http://192.0.2.1. http://[::ffff:c000:201]", "http://192.0.2.10"),
        ("*", "https://any.example", "https://any.example:8443"),
    ],
)
def test_patterns(pattern, allowed, refused):
    assert [url for url in allowed.split() if not permits(url, allow=[pattern])] == []
    assert [url for url in refused.split() if permits(url, allow=[pattern])] == []


def test_nothing_is_allowed_by_default_and_denials_win():
    assert not permits("https://shop.example")
    assert not permits("https://SHOP.example.:8443", allow=["*:*"], deny=["shop.example"])
    assert not permits("https://shop.example", "8.8.8.8", allow=["*"], deny=["8.8.8.8"])
    narrowed = {"allow": ["*.example"], "allow_post": ["a.example", "c.test"], "method": "POST"}
    assert permits("https://a.example", **narrowed)
    assert not permits("https://b.example", **narrowed)
    assert not permits("https://c.test", **narrowed)


def test_odd_urls_are_refused():
    hosts = "2130706433 127.1 0x7f.0.0.1 0177.0.0.1 0x7f000001 0 １２７.１"
    hosts += " a..example %31.example [fe80::1%25eth0]"
    hosts += (
        r" shop.example@evil.example u:p@shop.example shop.example\@evil.example a.example:0 a.example:65536"
    )
    others = ["file:///x", "ftp://a.example", "a.example", "", "http://", "http://a.example/\r\nX: y"]
    others += [
        "http://a.example/" + "x" * 9000,
        "http://" + "a." * 200 + "example",
        "http://a.example/\ud800",
    ]
    for url in [f"http://{host}/" for host in hosts.split()] + others:
        with pytest.raises(ToolError, match="The URL cannot be used"):
            parse_url(url)


@given(st.text("ab.:/@#?[]\\%01xA。 ", max_size=16))
def test_a_url_reads_the_same_when_written_out(rest):
    try:
        target = parse_url(f"http://{rest}")
    except ToolError:
        return
    assert parse_url(str(target)) == target


def test_public_addresses():
    private = (
        "127.0.0.1 0.0.0.0 10.0.0.1 172.31.0.1 192.168.0.1 169.254.0.1 100.64.0.1 198.18.0.1 "
        "192.0.0.192 224.0.0.1 64:ff9b::a00:1 2002:a00:1:: "
        "255.255.255.255 :: ::1 fe80::1 fd00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1"
    )
    assert [each for each in private.split() if rules.is_public(as_address(each))] == []
    public = "8.8.8.8 172.32.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808"
    assert all(rules.is_public(as_address(each)) for each in public.split())


def test_a_private_address_must_itself_be_listed():
    assert not permits("http://a.example", "10.0.0.1", allow=["a.example"])
    assert permits("http://a.example", "10.0.0.1", allow=["a.example"], private_addresses=["10.0.0.0/24"])
    assert not permits("http://a.example", "10.0.1.1", allow=["a.example"], private_addresses=["10.0.0.0/24"])
    assert permits("http://a.example", "10.0.0.1", "8.8.8.8", allow=["a.example"]) == ["8.8.8.8"]
    assert permits("http://10.0.0.1", "10.0.0.1", allow=["10.0.0.1"])
    assert not permits("http://10.0.0.1", "10.0.0.1", allow=["*"])
    assert not permits("http://10.0.0.1:81", "10.0.0.1", allow=["*:*", "10.0.0.1"])
    assert permits("http://localhost", "::1", "10.0.0.1", allow=["localhost"]) == ["::1"]
    assert not permits("http://localhost", "127.0.0.1", allow=["*"])


def test_headers_need_https_unless_the_policy_says_http():
    http = HttpSection(headers={"a.example": {"K": "1"}, "http://b.example": {"K": "2"}})
    urls = ["https://a.example", "http://a.example", "https://a.example:8443", "http://b.example"]
    assert [rules.headers_for(parse_url(url).origin, http).get("K") for url in urls] == ["1", None, None, "2"]


def test_open_meteos_addresses():
    assert base_url(WeatherSection(), "archive_url") == "https://archive-api.open-meteo.com"
    paid = WeatherSection(provider="open-meteo", api_key="k")
    assert base_url(paid, "url") == "https://customer-api.open-meteo.com"
    assert base_url(WeatherSection(url="http://own.example"), "geocoding_url") == "http://own.example"


@pytest.mark.parametrize(
    ("http", "words"),
    [
        ({"allow": ["a.example/api"]}, "no path"),
        ({"allow": ["*shop.example"]}, "no path"),
        ({"allow": ["127.1"]}, "four decimal numbers"),
        ({"private_addresses": ["intranet"]}, "10.0.0.0/8"),
        ({"headers": {"*.example": {"K": "hunter22"}}}, "wildcard"),
        ({"headers": {"a.example": {"Host": "b.example"}}}, "cannot be set"),
        ({"github": {"token": "hunter22\n"}}, "no line break"),
        ({"search": {"url": "u:hunter22@searx.example"}}, "https://host"),
        ({"weather": {"provider": "qweather"}}, "needs api_key"),
        ({"weather": {"api_key": "hunter22"}}, "set provider"),
        ({"proxy": {"url": "http://u:hunter22@proxy.example"}}, "trusted = true"),
    ],
)
def test_policy_errors_name_the_fix(http, words):
    with pytest.raises(PolicyError, match=words) as raised:
        Policy(http=http)
    assert "hunter22" not in str(raised.value)
