"""The `[server]` settings that decide who is let in."""

import re
import tomllib

import pytest
from starlette.datastructures import Headers

from fumehood import Policy, PolicyError
from fumehood.policy.caller import Caller
from fumehood.server.auth.credentials import Credentials
from fumehood.server.auth.origins import OriginChecker
from fumehood.server.errors import ApiError
from fumehood_sandbox.paths import shipped


@pytest.mark.parametrize(
    ("pasted", "kept"),
    [
        ("Data.Example.COM.", "data.example.com"),
        (" https://data.example.com/app/#token=x ", "data.example.com"),
        ("HTTP://data.example.com", "data.example.com"),
        ("data.example.com:443", "data.example.com"),
        ("data.example.com:8443", "data.example.com:8443"),
        ("数据.example", "xn--vxup8b.example"),
        ("https://[::1]:8443/", "[::1]:8443"),
    ],
)
def test_hosts_are_normalized(pasted, kept):
    assert Policy(server={"hosts": [pasted]}).server.hosts == (kept,)


@pytest.mark.parametrize(
    ("server", "complaint"),
    [
        ({"hosts": ["*"]}, "list each name"),
        ({"hosts": ["a.example, b.example"]}, "not a host"),
        ({"hosts": ["https://ann:secret@a.example"]}, "not a host"),
        ({"hosts": ["a.example:99999"]}, "not a host"),
        ({"proxy": {"user_header": "X-User"}}, "needs the address of the proxy"),
        ({"proxy": {"trusted": ["proxy.example"]}}, "not an address"),
        ({"proxy": {"trusted": ["0.0.0.0/0"]}}, "anyone could sign on"),
        ({"proxy": {"trusted": ["::1"], "user_header": "X-User:"}}, "cannot be the sign-on header"),
        ({"proxy": {"role": "boss"}}, "there is no role 'boss'"),
        ({"proxy": {"roles": {"ann ": "boss"}}}, "end with a space"),
    ],
)
def test_errors_name_the_fix(server, complaint):
    with pytest.raises(PolicyError, match=complaint) as raised:
        Policy(server=server)
    assert "secret" not in str(raised.value)


def test_a_role_cannot_raise_a_quota():
    with pytest.raises(PolicyError, match=r"roles\.big\.quotas\.rate: it is above"):
        Policy(roles={"big": {"quotas": {"rate": "101/s"}}})


@pytest.mark.parametrize("trusted", ["192.0.2.0/24", "::ffff:192.0.2.0/120"])
def test_a_mapped_address_is_the_same_peer(trusted):
    credentials = Credentials(Policy(server={"proxy": {"trusted": [trusted], "user_header": "X-User"}}))
    headers = Headers({"x-user": "ann"})
    for peer in ("192.0.2.7", "::ffff:192.0.2.7"):
        assert credentials.caller(None, headers, (peer, 1)) == Caller("user:ann")
    for peer in (("::ffff:198.51.100.7", 1), ("::1", 1), None):
        with pytest.raises(ApiError, match="believed only from"):
            credentials.caller(None, headers, peer)


def test_trust_alone_signs_no_one_on():
    credentials = Credentials(Policy(server={"proxy": {"trusted": ["192.0.2.7"]}}))
    with pytest.raises(ApiError, match="needs a key"):
        credentials.caller(None, Headers({"x-forwarded-user": "ann"}), ("192.0.2.7", 1))


def test_the_name_that_it_listens_on_is_a_host():
    headers = Headers({"host": "box.example:8000"})
    OriginChecker([], "Box.Example").check(headers)
    with pytest.raises(ApiError, match=r"server\.hosts"):
        OriginChecker([], "0.0.0.0").check(headers)


def test_the_team_policy_works_with_its_server_part_uncommented():
    part = (shipped("policies") / "team.toml").read_text().partition("\n[server]")[2]
    policy = Policy(
        **tomllib.loads("[server]" + re.sub(r"(?m)^# (?=\[|(hosts|trusted|user_header|roles?) =)", "", part))
    )
    assert policy.server.hosts and policy.server.proxy.user_header and policy.server.proxy.roles
