"""Creating, finding, copying and killing sandboxes with E2B's SDKs."""

import pytest


@pytest.mark.works("e2b.Sandbox.create", "e2b.Sandbox.kill", "e2b.Sandbox.is_running")
def test_a_sandbox_runs_until_it_is_killed(Sandbox, client):
    with Sandbox.create() as sandbox:
        assert sandbox.is_running()
        assert client.get(f"/v1/sandboxes/{sandbox.sandbox_id}").status_code == 200
    assert not sandbox.is_running()
    assert sandbox.kill() is False
    assert client.get("/v1/sandboxes").json() == {"sandboxes": []}
