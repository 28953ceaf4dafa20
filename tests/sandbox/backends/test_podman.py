"""Where Podman differs from Docker's engine. The tests' service hands a secret to every plain container."""

import contextlib
import json
import os
import shutil
import subprocess
import sys

import docker
import pytest

import podman_service
from fumehood import Policy, Sandbox, SandboxError
from fumehood_sandbox import backends
from fumehood_sandbox.backends.docker import engine, specification
from fumehood_sandbox.image.engine import add_layer
from support import ok, run

DOCKER = {"backend": "docker"}
SURROUNDINGS = """
import glob, os
paths = [*glob.glob("/run/secrets/*"), *glob.glob("/run/.containerenv"), "/etc/hosts", "/proc/self/environ"]
print({path: open(path).read() for path in paths})
"""


@pytest.fixture
def client():
    with contextlib.closing(docker.from_env()) as client:
        yield client


@pytest.fixture
def no_docker(tmp_path, monkeypatch):
    """Points the default addresses of both engines at this test's folder, where nothing listens."""
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    monkeypatch.setattr(
        "docker.context.api.ContextAPI.kwargs_from_context",
        lambda **_: {"base_url": f"unix://{tmp_path}/docker.sock"},
    )
    monkeypatch.setattr(engine, "_ROOT_PODMAN", tmp_path / "root.sock")


@pytest.mark.podman
def test_nothing_of_the_engines_host_reaches_the_sandbox(client):
    image = backends.prepare(Policy(sandbox=DOCKER))
    with contextlib.ExitStack() as cleanup:
        plain = client.containers.create(image, ["python3", "-c", SURROUNDINGS], network_mode="none")
        cleanup.callback(plain.remove, force=True)
        plain.start()
        plain.wait()
        control = plain.logs().decode()
    with Sandbox(Policy(sandbox=DOCKER)) as box:
        seen = ok(box, SURROUNDINGS).stdout
    for sign in (podman_service.SECRET, "FROM_SETTINGS", "/run/secrets", "/run/.containerenv"):
        assert sign in control and sign not in seen
    assert "http_proxy" not in seen and "CONTAINERS_CONF" not in seen


@pytest.mark.podman
def test_an_image_that_podman_builds_keeps_none_of_its_variables(client):
    base, tag = backends.prepare(Policy(sandbox=DOCKER)), "fumehood-test:layer"
    add_layer(client, base, tag, {}, "echo built > /note", OWN="kept")
    with Sandbox(Policy(sandbox={"image": tag})) as box:
        assert ok(box, "import os; open('/note').read(), os.environ['OWN']").text == "('built\\n', 'kept')"
    assert podman_service.SECRET not in json.dumps(client.images.get(tag).attrs)


@pytest.mark.podman
def test_inputs_are_streamed_to_an_engine_that_cannot_see_them_and_stay_read_only(tmp_path, monkeypatch):
    content = b"\x10\x11" + bytes(range(256)) * 20_001  # Ctrl-P and Ctrl-Q would detach from the stream.
    (tmp_path / "月").mkdir()
    (tmp_path / "月/a.bin").write_bytes(content)
    with podman_service.service(hide=[os.environ["FUMEHOOD_HOME"]]) as address:
        monkeypatch.setenv("DOCKER_HOST", address)
        with contextlib.closing(docker.from_env()) as client:
            with Sandbox(Policy(sandbox=DOCKER), files=[tmp_path / "月"]) as box:
                assert len(client.volumes.list()) == 2
                box.upload(b"later", name="b.txt")
                ok(
                    box,
                    "open('copy', 'wb').write(open('月/a.bin', 'rb').read() + open('b.txt', 'rb').read())",
                )
                assert box.download("copy") == content + b"later"
                ok(box, "import os\nfor _ in range(100): print('x' * 99_999)")
                for folder in ("/mnt/inputs", "/var/lib/fumehood/inputs"):
                    for change in ("open('{}/b.txt', 'a')", "open('{}/new', 'w')", "os.chmod('{}', 0o777)"):
                        assert run(box, change.format(folder)).error.name in ("OSError", "PermissionError")
                assert run(box, "import time; time.sleep(30)", timeout=0.2).status == "timeout"
            assert not client.volumes.list() and not client.containers.list(all=True)


@pytest.mark.podman
def test_a_mount_or_a_device_that_the_engines_settings_add_is_refused(tmp_path, monkeypatch):
    settings = f'volumes = ["{tmp_path}:/shared:ro"]\ndevices = ["/dev/zero:/dev/extra"]'
    with podman_service.service(settings=settings) as address:
        monkeypatch.setenv("DOCKER_HOST", address)
        with pytest.raises(SandboxError, match=r"Podman added /dev/extra, /shared to .* containers\.conf"):
            Sandbox(Policy(sandbox=DOCKER))
        with contextlib.closing(docker.from_env()) as client:
            assert not client.volumes.list() and not client.containers.list(all=True)


@pytest.mark.podman
def test_limits_are_judged_by_the_kernel_and_not_by_the_engines_word(monkeypatch):
    info, body = docker.APIClient.info, specification._podman_body
    denial = dict.fromkeys(("MemoryLimit", "SwapLimit", "CpuCfsQuota", "PidsLimit"), False)
    with monkeypatch.context() as patch:
        patch.setattr(docker.APIClient, "info", lambda api: info(api) | denial)
        with Sandbox(Policy(sandbox=DOCKER)) as box:
            assert box.partial_limits == {}

    # Rootless Podman drops the limits under cgroup v1. The number of processes then has a higher default.
    monkeypatch.setattr(specification, "_podman_body", lambda wanted: body(wanted) | {"resource_limits": {}})
    with Sandbox(Policy(sandbox=DOCKER)) as box:
        assert set(box.partial_limits) == {"memory", "swap", "cpus", "processes"}


@pytest.mark.podman
def test_a_runtime_that_podman_would_ignore_is_refused():
    with Sandbox(Policy(sandbox={"runtime": "runc"})) as box:
        assert box._session.runner.process.runtime_name() == "runc"
    with pytest.raises(SandboxError, match=r"every container under runc\..*containers\.conf"):
        Sandbox(Policy(sandbox={"runtime": "other-runc"}))


@pytest.mark.podman
def test_a_comma_in_a_path_is_only_text(tmp_path):
    (data := tmp_path / "a,rw=true").mkdir()
    for name in ("open.csv", "b,target=c.pem", ".ssh/key"):
        (data / name).parent.mkdir(exist_ok=True)
        (data / name).write_text(f"in {name}")
    subprocess.run(["chmod", "-R", "a+rwX", data], check=True)
    with Sandbox(Policy(sandbox=DOCKER, datasets={"a": {"path": str(data)}})) as box:
        assert ok(box, "open('/mnt/datasets/a/open.csv').read()").text == "'in open.csv'"
        assert not run(box, "open('/mnt/datasets/a/open.csv', 'a')").ok
        assert ok(box, "import os; os.stat('/mnt/datasets/a/b,target=c.pem').st_size").text == "0"
        assert ok(box, "os.listdir('/mnt/datasets/a/.ssh')").text == "[]"


@pytest.mark.podman
def test_doctor_finds_every_protection(tmp_path):
    (tmp_path / "policy.toml").write_text('[sandbox]\nbackend = "docker"\n')
    command = [sys.executable, "-m", "fumehood", "doctor", "--json", "--policy", tmp_path / "policy.toml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {check["status"] for check in json.loads(done.stdout)["findings"]} == {"enforced", "off"}


@pytest.mark.podman
@pytest.mark.parametrize("place", ["podman/podman.sock", "root.sock"])
def test_podman_is_found_unless_another_engine_is_named(place, tmp_path, monkeypatch, request):
    (tmp_path / "podman").mkdir()
    (tmp_path / place).symlink_to(os.environ["DOCKER_HOST"].removeprefix("unix://"))
    request.getfixturevalue("no_docker")
    with Sandbox() as box:
        assert box.backend == "docker" and ok(box, "1 + 1").text == "2"
    for name, value in {"DOCKER_HOST": f"unix://{tmp_path}/none.sock", "DOCKER_CONTEXT": "far"}.items():
        with monkeypatch.context() as patch, pytest.raises(SandboxError, match="No Docker engine answers"):
            patch.setenv(name, value)
            Sandbox(Policy(sandbox=DOCKER))


@pytest.mark.usefixtures("no_docker")
def test_the_command_that_starts_podman_is_named(tmp_path, monkeypatch):
    true = shutil.which("true")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match=r"Start Docker, or install it\.$"):
        Sandbox(Policy(sandbox=DOCKER))
    (tmp_path / "podman").symlink_to(true)
    with pytest.raises(SandboxError, match=r"start Podman with: (systemctl .*podman\.socket|podman \w+ )"):
        Sandbox(Policy(sandbox=DOCKER))
