"""Pulls with stub credential helpers, from a registry on loopback that holds one empty image."""

import base64
import gzip
import hashlib
import json
import os
import threading
import uuid
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import docker
import pytest

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.image.base_image import default_base
from fumehood_sandbox.image.docker_image import OFFICIAL_BASE, ensure_image
from fumehood_sandbox.image.engine import add_layer
from fumehood_sandbox.policy import SandboxSection

pytestmark = pytest.mark.docker

GOOD = """echo '{"Username": "ann", "Secret": "right"}'"""
BROKEN = {
    "missing": None,
    "logged out": "echo 'You do not have an active account'; exit 1",
    "not json": "echo hello",
    "other json": "echo '[]'",
    "not text": r"printf '\377'; exit 1",
}


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def image_files():
    """Return a manifest, and the blobs by digest."""
    archive, kind = bytes(1024), "application/vnd.docker"
    settings = {"os": "linux", "architecture": "amd64", "config": {"Labels": {"name": uuid.uuid4().hex}}}
    config = json.dumps(settings | {"rootfs": {"type": "layers", "diff_ids": [digest(archive)]}}).encode()
    layer = gzip.compress(archive)
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{kind}.distribution.manifest.v2+json",
        "config": {
            "mediaType": f"{kind}.container.image.v1+json",
            "size": len(config),
            "digest": digest(config),
        },
        "layers": [
            {"mediaType": f"{kind}.image.rootfs.diff.tar.gzip", "size": len(layer), "digest": digest(layer)}
        ],
    }
    return manifest, {digest(blob): blob for blob in (config, layer)}


@pytest.fixture
def registry(client):
    """Gives tokens as Docker Hub does: for `public` to anyone with no login, and none for a wrong login."""
    manifest, blobs = image_files()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            given = self.headers.get("Authorization")
            if self.path.startswith("/token"):
                users = {None: "anyone", f"Basic {base64.b64encode(b'ann:right').decode()}": "ann"}
                self.reply(200 if given in users else 401, json.dumps({"token": users.get(given)}).encode())
            elif given != "Bearer ann" and (given != "Bearer anyone" or "/private/" in self.path):
                self.reply(401, b'{"errors": [{"code": "UNAUTHORIZED", "message": "no login"}]}')
            elif "/manifests/" in self.path:
                self.reply(200, json.dumps(manifest).encode(), manifest["mediaType"])
            else:
                self.reply(200, blobs.get(self.path.rpartition("/")[2], b"{}"))

        do_HEAD = do_GET

        def reply(self, status, body, kind="application/json"):
            self.send_response(status)
            self.send_header("WWW-Authenticate", f'Bearer realm="http://{address}/token",service="test"')
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Docker-Content-Digest", digest(body))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield address
        server.shutdown()
    for image in client.images.list(f"{address}/*"):
        image.remove(force=True)


@pytest.fixture
def with_helper(tmp_path, monkeypatch, registry):
    """Makes a client with one helper for the registry, and one for all others. Each notes its calls."""
    config = {"credsStore": "others", "credHelpers": {registry: "own", "other.invalid": "others"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "calls").touch()
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def make(script):
        for name, body in {"own": script, "others": "exit 1"}.items():
            if body:
                helper = tmp_path / f"docker-credential-{name}"
                helper.write_text(f'#!/bin/sh\necho {name} $1 $(cat) >> "{tmp_path}/calls"\n{body}\n')
                helper.chmod(0o755)
        return closing(docker.from_env())

    return make


def test_a_pull_asks_only_for_its_own_registry(with_helper, registry, tmp_path):
    with with_helper(GOOD) as client:
        assert client.images.get(ensure_image(client, SandboxSection(image=f"{registry}/private:1")))
    assert (tmp_path / "calls").read_text() == f"own get {registry}\n"


@pytest.mark.parametrize("script", [*BROKEN.values(), GOOD.replace("right", "old")], ids=[*BROKEN, "expired"])
def test_a_broken_helper_stops_only_a_private_pull(with_helper, registry, script, caplog):
    with with_helper(script) as client:
        assert client.images.get(ensure_image(client, SandboxSection(image=f"{registry}/public:1")))
        with pytest.raises(SandboxError, match=r"(?s)cannot pull it.*docker login"):
            ensure_image(client, SandboxSection(image=f"{registry}/private:1"))
    assert ("docker-credential-own" in caplog.text) == (script in BROKEN.values())


def test_a_build_asks_no_helper(client, with_helper, tmp_path):
    base, tag = default_base(client, OFFICIAL_BASE, refresh=False), f"fumehood-test:{uuid.uuid4().hex}"
    with with_helper(GOOD) as client:
        add_layer(client, base, tag, {}, "true")
        client.images.remove(tag)
    assert (tmp_path / "calls").read_text() == ""
