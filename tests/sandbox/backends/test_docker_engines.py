"""Engines that cannot mount this machine's files, and other things particular to Docker."""

import asyncio
import contextlib
import json
import os
import ssl
import subprocess
import sys
import threading

import docker
import pytest
import trustme

from fumehood import Policy, Sandbox, SandboxError
from support import ok, run

DOCKER = Policy(sandbox={"backend": "docker"})


@contextlib.contextmanager
def tls_engine(certificates):
    """Serve the local engine through mutual TLS on loopback, as if it were remote, and yield its address."""
    with contextlib.closing(docker.from_env()) as client:
        engine_socket = client.api._custom_adapter.socket_path
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    identity = authority.issue_cert("client")
    authority.cert_pem.write_to_path(certificates / "ca.pem")
    identity.cert_chain_pems[0].write_to_path(certificates / "cert.pem")
    identity.private_key_pem.write_to_path(certificates / "key.pem")

    connections = []

    async def copy(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()

    async def relay(reader, writer):
        engine_reader, engine_writer = await asyncio.open_unix_connection(engine_socket)
        connections.append(writer.transport)
        await asyncio.gather(copy(reader, engine_writer), copy(engine_reader, writer))

    async def stop():
        server.close()
        for connection in connections:
            connection.abort()
        await asyncio.wait_for(asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}), 10)

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        server = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", 0, ssl=context))
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            asyncio.run_coroutine_threadsafe(stop(), loop).result()
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


def inspect(box):
    return box._session.runner._backend._api.inspect_container(box._session.runner.process._id)


@pytest.mark.docker
def test_a_remote_engine_through_a_docker_context(tmp_path, monkeypatch):
    (tmp_path / "data/月").mkdir(parents=True)
    (tmp_path / "data/月/a.bin").write_bytes(bytes(range(256)) * 20_001)
    with tls_engine(tmp_path) as address:
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "config"))
        for name in ("DOCKER_HOST", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
            monkeypatch.delenv(name, raising=False)
        files = ",".join(f"{name}={tmp_path / name}.pem" for name in ("ca", "cert", "key"))
        for arguments in (["create", "far", "--docker", f"host={address},{files}"], ["use", "far"]):
            subprocess.run(["docker", "context", *arguments], check=True, capture_output=True)
        with Sandbox(DOCKER, files=[tmp_path / "data"]) as box:
            (mount,) = (each for each in inspect(box)["Mounts"] if each["Destination"] == "/mnt/inputs")
            assert mount["Type"] == "volume"
            box.upload(b"later", name="b.txt")
            ok(
                box,
                "open('copy', 'wb').write(open('data/月/a.bin', 'rb').read() + open('b.txt', 'rb').read())",
            )
            assert box.download("copy") == bytes(range(256)) * 20_001 + b"later"
            for change in ("open('b.txt', 'a')", "open('/mnt/inputs/data/new', 'w')"):
                assert run(box, change).error.name == "PermissionError"
            assert run(box, "import time; time.sleep(30)", timeout=0.2).status == "timeout"
        volumes = subprocess.check_output(["docker", "volume", "ls", "--quiet"], text=True)
        assert mount["Name"] not in volumes


@pytest.mark.docker
@pytest.mark.bubblewrap
def test_a_host_whose_files_the_engine_cannot_see(tmp_path):
    # This is the case when fumehood runs in a container with the engine's socket.
    program = (
        "from fumehood import Policy, Sandbox\n"
        "with Sandbox(Policy(sandbox={'backend': 'docker'})) as box:\n"
        "    box.upload(b'in', name='a')\n"
        '    box.run(\'open("b", "w").write(open("a").read() + " and out")\')\n'
        "    print(box.download('b'))"
    )
    private = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", os.environ["FUMEHOOD_HOME"]]
    assert subprocess.check_output([*private, sys.executable, "-c", program], text=True) == "b'in and out'\n"


@pytest.mark.docker
def test_the_container_gets_no_proxy_no_log_and_no_swap(tmp_path, monkeypatch):
    with contextlib.closing(docker.from_env()) as client:
        monkeypatch.setenv("DOCKER_HOST", f"unix://{client.api._custom_adapter.socket_path}")
    proxies = {"proxies": {"default": {"httpProxy": "http://user:marker@127.0.0.1:9"}}}
    (tmp_path / "config.json").write_text(json.dumps(proxies))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with Sandbox(DOCKER) as box:
        assert "marker" in str(box._session.runner._backend._api._proxy_configs)
        assert "marker" not in ok(box, "import os; dict(os.environ)").text
        settings = inspect(box)["HostConfig"]
    assert settings["LogConfig"]["Type"] == "none" and settings["MemorySwap"] == settings["Memory"] == 2**31


def test_a_stopped_engine_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    with pytest.raises(SandboxError, match=r"No Docker engine answers at unix://.*Start Docker"):
        Sandbox(DOCKER)


def test_with_no_backend_nothing_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match=r"(?s)no code can run.*Docker.*bubblewrap"):
        Sandbox()
