"""What fumehood does not offer of E2B reaches the user as an explanation, in the SDK's own exceptions."""

from urllib.parse import urlsplit

import e2b
import httpx2
import pytest
from e2b import InvalidArgumentException, SandboxException
from e2b.exceptions import SecretException, VolumeException


def test_options_that_cannot_be_met_open_nothing(Sandbox, client):
    cases = [
        ({"allow_internet_access": True}, "internet access"),
        ({"network": {"allow_out": ["localhost"]}}, "internet access"),
        ({"network": {"allow_public_traffic": True}}, "exposed ports"),
        ({"template": "my-image"}, "custom templates"),
        ({"volume_mounts": {"/data": "v"}}, "volumes"),
        ({"mcp": {"github/a/b": {"run_cmd": "x"}}}, "MCP gateway"),
        ({"iam": {"tokens": {"t": {"audience": "a", "token_type": "JWT-SVID"}}}}, "workload identities"),
        ({"lifecycle": {"on_timeout": {"action": "pause", "mode": "filesystem"}}}, "files alone"),
    ]
    for options, what in cases:
        with pytest.raises(SandboxException, match=f"fumehood does not offer .*{what}"):
            Sandbox.create(**options)
    assert client.get("/v1/sandboxes").json() == {"sandboxes": []}
    assert Sandbox.create(allow_internet_access=False, network={"deny_out": [e2b.ALL_TRAFFIC]}).is_running()


def test_what_older_sdks_send_unasked_is_accepted(client):
    body = {"templateID": "base", "allow_internet_access": True, "secure": True, "autoPause": False}
    assert client.post("/e2b/sandboxes", json=body).status_code == 201


@pytest.mark.refused("e2b.Sandbox.update_network", note="Rules that only deny are accepted.")
def test_a_running_sandbox_stays_offline_and_keeps_its_variables(sandbox):
    sandbox.update_network({"deny_out": [e2b.ALL_TRAFFIC], "allow_internet_access": False})
    for rules in ({"allow_out": ["localhost"]}, {"allow_internet_access": True}):
        with pytest.raises(SandboxException, match="does not offer internet access"):
            sandbox.update_network(rules)
    for call in (sandbox.pause, sandbox.create_snapshot):
        with pytest.raises(SandboxException, match="files alone"):
            call(mode="filesystem")
    with pytest.raises(SandboxException, match="files alone"):
        sandbox.connect(on_resume="reboot")
    assert sandbox.is_running()


@pytest.mark.refused(
    "e2b.Sandbox.get_host",
    "e2b.Sandbox.get_mcp_url",
    "e2b.Sandbox.download_url",
    "e2b.Sandbox.upload_url",
    note="The address leads to the server, which refuses the request.",
)
def test_every_address_leads_to_an_explanation(sandbox, server):
    cases = [
        ("GET", f"http://{sandbox.get_host(3000)}/api", "exposed ports"),
        ("POST", sandbox.get_mcp_url().replace("https:", "http:"), "exposed ports"),
        ("GET", sandbox.download_url("a.txt"), "signed URLs"),
        ("POST", sandbox.upload_url("a.txt"), "signed URLs"),
    ]
    for method, url, what in cases:
        assert (urlsplit(url).hostname, urlsplit(url).port) == ("127.0.0.1", server.port)
        reply = httpx2.request(method, url, trust_env=False)
        assert reply.status_code == 400 and "does not offer" in reply.text and what in reply.text


@pytest.mark.refused(
    "e2b.Template.build", "e2b.Template.build_in_background", "e2b.Template.exists", "e2b.Template.list"
)
def test_templates(sdk):
    Template, definition = sdk(e2b, "Template"), e2b.Template().from_base_image()
    for call in (
        lambda: Template.build(definition, "mine"),
        lambda: Template.build_in_background(definition, "mine"),
        lambda: Template.exists("mine"),
        lambda: Template.list().next_items(),
    ):
        with pytest.raises((e2b.BuildException, e2b.TemplateException), match="not offer custom templates"):
            call()


@pytest.mark.refused("e2b.Volume.create", "e2b.Volume.connect", "e2b.Volume.list", "e2b.Volume.destroy")
def test_volumes(sdk):
    Volume = sdk(e2b, "Volume")
    for call in (
        lambda: Volume.create("v"),
        lambda: Volume.connect("v"),
        Volume.list,
        lambda: Volume.destroy("v"),
    ):
        with pytest.raises(VolumeException, match="does not offer volumes"):
            call()


@pytest.mark.refused("e2b.Secret.create", "e2b.Secret.exists", "e2b.Secret.list")
def test_secrets(sdk):
    Secret = sdk(e2b, "Secret")
    for call in (
        lambda: Secret.create("s", "x"),
        lambda: Secret.exists("s"),
        lambda: Secret.list().next_items(),
    ):
        with pytest.raises(SecretException, match="does not offer stored secrets"):
            call()


@pytest.mark.refused("e2b.Sandbox.get_mcp_token")
def test_other_users(sandbox):
    for call in (
        lambda: sandbox.commands.run("id", user="root"),
        lambda: sandbox.files.write("a.txt", "x", user="root"),
        lambda: sandbox.files.list(".", user="root"),
    ):
        with pytest.raises(SandboxException, match="does not offer the user 'root'"):
            call()
    with pytest.raises(InvalidArgumentException, match="does not offer"):
        sandbox.get_mcp_token()
    assert sandbox.files.list(".", user="user") == []


@pytest.mark.refused(
    "e2b.Filesystem.watch_dir",
    "e2b.Pty.create",
    "e2b.Pty.resize",
    "e2b.Pty.send_stdin",
    "e2b.Pty.stream_input",
)
def test_watching_and_terminals(sandbox):
    is_async = hasattr(sandbox, "target")
    with pytest.raises(SandboxException, match="does not offer watching folders"):
        sandbox.files.watch_dir(".", *[print] * is_async)
    size, pid = e2b.PtySize(24, 80), sandbox.commands.run("cat", background=True, stdin=True).pid

    def stream_input():
        if not is_async:
            return sandbox.pty.stream_input(pid, [b"x"])
        with sandbox.pty.stream_input(pid) as handle:
            return handle.send(b"x")

    for call in (
        lambda: sandbox.pty.create(size, *[print] * is_async),
        lambda: sandbox.pty.resize(pid, size),
        lambda: sandbox.pty.send_stdin(pid, b"x"),
        stream_input,
    ):
        with pytest.raises(SandboxException, match="does not offer terminals"):
            call()
    sandbox.commands.kill(pid)


@pytest.mark.refused("e2b.Pty.connect", "e2b.Pty.kill", note="No terminal can be made, so none is found.")
def test_no_terminal_is_found(sandbox):
    with pytest.raises(e2b.NotFoundException):
        sandbox.pty.connect(999, *[print] * hasattr(sandbox, "target"))
    assert sandbox.pty.kill(999) is False
