"""Choosing and downloading the built-in model, from a hub of our own on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from fumehood import ModelError, Policy, UsageError
from fumehood.models.local import weights
from fumehood.models.settings import Endpoint, resolve_endpoint, save_endpoint

GIB = 2**30
CONTENT = b"GGUF" + bytes(range(256)) * 400
NAME = "local:someone/small/small.gguf"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_head(200 if "/someone/small/" in self.path else 404, len(CONTENT))

    def do_GET(self):
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        self.server.starts.append(start)
        if self.server.gives is None:
            return
        self.send_head(206 if start else 200, len(CONTENT) - start)
        self.wfile.write(self.server.gives[start:])
        if len(self.server.gives) < len(CONTENT):
            self.server.gives = None

    def send_head(self, status, size):
        self.send_response(status)
        self.send_header("Content-Length", str(size))
        self.send_header("ETag", hashlib.sha256(CONTENT).hexdigest())
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()

    def log_message(self, *_):
        pass


def with_memory(monkeypatch, size):
    monkeypatch.setattr(weights.psutil, "virtual_memory", lambda: SimpleNamespace(total=size, available=size))
    monkeypatch.setattr(weights, "_CGROUP_LIMITS", ())


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.starts, server.gives = [], CONTENT
        address = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1024)
        monkeypatch.setenv("FUMEHOOD_CACHE", str(tmp_path))
        with_memory(monkeypatch, 8 * GIB)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_download_says_its_size_and_happens_once(hub, caplog):
    assert weights.find(NAME).read_bytes() == weights.find(NAME).read_bytes() == CONTENT
    assert "small.gguf (100" in caplog.text and hub.starts == [0]


def test_a_broken_download_resumes(hub, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    hub.gives = CONTENT[:40960]
    with pytest.raises(ModelError, match="resume"):
        weights.find(NAME)
    hub.gives = CONTENT
    assert weights.find(NAME).read_bytes() == CONTENT and hub.starts[-1] == 40960


def test_a_damaged_download_is_thrown_away(hub):
    hub.gives = CONTENT[:-1] + b"!"
    with pytest.raises(ModelError, match="damaged"):
        weights.find(NAME)
    hub.gives = CONTENT
    assert weights.find(NAME).read_bytes() == CONTENT


def test_too_little_disk_or_memory_is_told_before_the_download(hub, monkeypatch):
    monkeypatch.setattr(weights.shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(ModelError, match="FUMEHOOD_CACHE"):
        weights.find(NAME)
    with_memory(monkeypatch, GIB // 2)
    with pytest.raises(ModelError, match="smaller model"):
        weights.find(NAME)
    assert hub.starts == []


def test_an_unknown_name_is_explained(hub):
    with pytest.raises(ModelError, match=r"HTTP 404.*HF_ENDPOINT"):
        weights.find("local:someone/else/small.gguf")
    for name in ("local:missing.gguf", "local:someone/small/../../../small.gguf"):
        with pytest.raises(UsageError, match="There is no file"):
            weights.find(name)


@pytest.mark.parametrize(("memory", "size"), [(7.6, "-4B-"), (15.4, "-9B-"), (62, "-35B-")])
def test_the_default_suits_the_memory(monkeypatch, memory, size):
    with_memory(monkeypatch, memory * GIB)
    assert size in weights.default()


def test_local_never_means_a_hosted_provider(monkeypatch):
    save_endpoint(Endpoint("qwen-plus", "https://models.example.com/v1", "sk-1"))
    assert resolve_endpoint(Policy(), model="local").is_local
    monkeypatch.setenv("OPENAI_BASE_URL", "https://models.example.com/v1")
    assert resolve_endpoint(Policy(), model="local").is_local
    with pytest.raises(UsageError, match="binds"):
        resolve_endpoint(Policy(model={"base_url": "https://models.example.com/v1"}), model="local")


def test_a_servers_own_model_may_still_be_called_local():
    assert not resolve_endpoint(Policy(), model="local", base_url="http://localhost:8080/v1").is_local
