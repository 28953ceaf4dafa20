"""Who reaches E2B's routes: keys, tokens, roles, rates and the gate."""

import re

import e2b
import pytest
from e2b import AuthenticationException, RateLimitException, SandboxException

from conversing import audited
from fumehood.server.e2b import ROUTERS
from fumehood.server.e2b.common import SandboxAccess
from serving import refusal

TOKEN_HEADERS = ("X-Access-Token", "E2B-Traffic-Access-Token")


def is_sandbox_route(dependant):
    returns = getattr(dependant.call, "__annotations__", {}).get("return")
    return returns is SandboxAccess or any(map(is_sandbox_route, dependant.dependencies))


ROUTES = [
    (method, f"/e2b{route.path}", is_sandbox_route(route.dependant))
    for router in ROUTERS
    for route in router.routes
    for method in sorted(route.methods)
]


def tokens(sandbox):
    return sandbox.connection_config.sandbox_headers["X-Access-Token"], sandbox.traffic_access_token


@pytest.fixture(scope="module")
def strict_server(make_server):
    roles = {
        "slow": {"quotas": {"rate": "8/h"}},
        "reader": {"tools": {"deny": ["run_code"]}},
        "asked": {"tools": {"require_approval": ["run_code"]}},
    }
    with make_server(commands={"allow": ["@shell"]}, roles=roles) as server:
        yield server


def test_every_route_against_every_outsider(server, client, point_at):
    mine, sibling = e2b.Sandbox.create(), e2b.Sandbox.create()
    mine.files.write("a.txt", "secret")
    snapshot = mine.create_snapshot().snapshot_id
    gone, of_gone = point_at(server), e2b.Sandbox.create()
    server.revoke(gone.name)
    stranger, of_stranger = point_at(server), e2b.Sandbox.create()
    anyone = server.client()

    def ask(method, path, target, headers):
        path = path.replace("{path:path}", "other")
        path = re.sub(r"\{.*?\}", snapshot if "templates" in path else target.sandbox_id, path)
        headers = headers | {"E2b-Sandbox-Id": target.sandbox_id}
        reply = anyone.request(method, path, params={"path": "a.txt"}, headers=headers, json={})
        assert "secret" not in reply.text
        return reply

    def holding(sandbox):
        return dict(zip(TOKEN_HEADERS, tokens(sandbox), strict=True))

    assert sum(is_inside for *_, is_inside in ROUTES) >= 15
    for method, path, is_inside in ROUTES:
        # The columns: whose sandbox, the credentials, and the status on sandbox routes and on control routes.
        for target, headers, inside, control in [
            (mine, {}, 401, 401),
            (mine, {"X-API-Key": "e2b_0123"}, 401, 401),
            (mine, {"X-API-Key": tokens(mine)[0]}, 401, 401),
            (of_gone, {"X-API-Key": gone.token} | holding(of_gone), 401, 401),
            (mine, holding(sibling), 502, 401),
            (mine, holding(of_stranger), 502, 401),
        ]:
            assert ask(method, path, target, headers).status_code == (inside if is_inside else control), path
        reply = ask(method, path, mine, {"X-API-Key": stranger.token})
        if is_inside:
            assert reply.status_code == 401, path
        else:
            assert ask(method, path, mine, holding(mine)).status_code == 401, path
            if re.search(r"\{(id|reference)\}", path):
                assert reply.status_code == 404, path
            else:
                assert mine.sandbox_id not in reply.text and snapshot not in reply.text, path
    with pytest.raises(SandboxException, match="no snapshot"):
        e2b.Sandbox.create(snapshot)
    for name, token in holding(mine).items():
        headers = {name: token, "E2b-Sandbox-Id": mine.sandbox_id}
        assert anyone.get("/e2b/files?path=a.txt", headers=headers).text == "secret"
        own = anyone.get("/v1/sandboxes", headers=headers | {"Authorization": f"Bearer {token}"})
        assert refusal(own) == (401, "unauthorized")
    assert refusal(anyone.get("/v1/sandboxes", headers={"X-API-Key": client.token})) == (401, "unauthorized")
    for each in stranger.get("/v1/sandboxes").json()["sandboxes"]:
        stranger.delete(f"/v1/sandboxes/{each['id']}")


def test_no_token_is_stored(server, client):
    sandbox = e2b.Sandbox.create()
    sandbox.commands.run("true")
    folder = server.home / "sandboxes" / sandbox.sandbox_id
    sandbox.pause()
    stored = b"".join(
        path.read_bytes() for path in [*folder.iterdir(), server.home / "audit.jsonl", server.log]
    )
    assert sandbox.sandbox_id.encode() in stored
    assert not [secret for secret in (client.token, *tokens(sandbox)) if secret.encode() in stored]


def test_a_revoked_key_ends_its_streams_and_a_new_one_gets_new_tokens(Sandbox, sandbox, server, client):
    command = sandbox.commands.run("sleep 200", background=True, timeout=0)
    server.revoke(client.name)
    for call in (command.wait, sandbox.get_info, lambda: sandbox.files.read("a")):
        with pytest.raises(AuthenticationException, match="revoked"):
            call()
    key = server.key(client.name)
    with pytest.raises(AuthenticationException):
        sandbox.commands.list()
    with Sandbox.connect(sandbox.sandbox_id, api_key=key) as again:
        assert [each.pid for each in again.commands.list()] == [command.pid]
        assert not sandbox.is_running()


def test_a_new_key_with_a_narrower_role_can_only_kill_the_sandbox(strict_server, point_at):
    client, id = point_at(strict_server), e2b.Sandbox.create().sandbox_id
    strict_server.revoke(client.name)
    key = strict_server.key(client.name, "reader")
    with pytest.raises(SandboxException, match="role reader"):
        e2b.Sandbox.connect(id, api_key=key)
    assert e2b.Sandbox.list(api_key=key).next_items() == []
    assert e2b.Sandbox.kill(id, api_key=key)


def test_tokens_count_against_the_rate_of_their_key(strict_server, point_at):
    client, sandbox = point_at(strict_server, "slow"), e2b.Sandbox.create()
    assert all(sandbox.is_running() for _ in range(7))
    for call in (sandbox.is_running, sandbox.get_info, sandbox.commands.list):
        with pytest.raises(RateLimitException, match=r"roles\.slow\.quotas\.rate"):
            call()
    assert client.get("/e2b/v2/sandboxes").headers["Should-Retry"] == "false"


@pytest.mark.parametrize("role", ["reader", "asked"])
def test_commands_pass_the_gate_under_the_role_of_the_key(strict_server, point_at, role):
    client, sandbox = point_at(strict_server, role), e2b.Sandbox.create()
    for command in ("touch ran", "pip install pandas"):
        with pytest.raises(SandboxException, match="run_code"):
            sandbox.commands.run(command)
    assert not sandbox.files.exists("ran")
    assert f"key:{client.name}" in {each["caller"] for each in audited(strict_server, "denial")}
