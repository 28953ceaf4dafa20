"""Simulates Docker's snap: a real engine, with the snap's description and its refusals put in front."""

import os
import subprocess
import venv

import docker
import pytest

from fumehood import Policy, Sandbox, SandboxError
from fumehood_sandbox.backends.docker import specification
from support import ok

pytestmark = pytest.mark.docker
DOCKER = {"backend": "docker"}
# Python runs this line of an image at its start, before any code of the guest.
START_UP_FILE = "import re; print(re.search(r'NoNewPrivs:.(.)', open('/proc/self/status').read())[1])"


@pytest.fixture
def as_snap(monkeypatch):
    """Refuses what the snap cannot do, and returns the function that makes the engine say that it is one."""
    create, info = docker.APIClient.create_container, docker.APIClient.info

    def create_in_snap(api, image, **options):
        settings = options["host_config"]
        for mount in settings.get("Mounts", ()):
            if mount["Type"] == "bind":
                mount["Source"] = f"/private-tmp-of-the-snap{mount['Source']}"
        if settings.get("SecurityOpt"):
            options["entrypoint"] = ["python3", "-c", "exit('exec python3: operation not permitted')"]
        return create(api, image, **options)

    monkeypatch.setattr(docker.APIClient, "create_container", create_in_snap)
    root = {"DockerRootDir": "/var/snap/docker/common/var-lib-docker"}
    return lambda: monkeypatch.setattr(docker.APIClient, "info", lambda api: info(api) | root)


def test_a_sandbox_starts_on_the_snap_and_cannot_gain_privileges(as_snap, tmp_path):
    with pytest.raises(SandboxError, match="operation not permitted"):
        Sandbox(Policy(sandbox=DOCKER))
    as_snap()
    with Sandbox(Policy(sandbox=DOCKER)) as box:
        box.upload(b"in", name="a.txt")
        assert ok(box, "open('a.txt').read()").text == "'in'"
        assert "NoNewPrivs:\t1" in ok(box, "print(open('/proc/1/status').read())").stdout
        assert box.partial_limits == {}
    (tmp_path / "a.csv").write_text("1")
    with pytest.raises(SandboxError, match="snap cannot see /tmp or hidden folders"):
        Sandbox(Policy(sandbox=DOCKER, datasets={"a": {"path": str(tmp_path / "a.csv")}}))


def test_other_engines_set_the_flag_themselves():
    with Sandbox(Policy(sandbox=DOCKER)) as box:
        container = box._session.runner.process
        settings = container._api.inspect_container(container._id)["HostConfig"]
    assert settings["SecurityOpt"] == ["no-new-privileges"]


def test_not_even_an_images_start_up_file_runs_without_the_flag(tmp_path):
    venv.create(tmp_path)
    (next(tmp_path.glob("lib/*/site-packages")) / "early.pth").write_text(START_UP_FILE)
    variables = {"PATH": f"{tmp_path}/bin:{os.defpath}"}

    def flags_seen(*entrypoint):
        return set(subprocess.check_output([*entrypoint, "-I", "-c", ""], env=variables, text=True).split())

    if flags_seen("python3") != {"0"}:
        pytest.skip("these tests already run with the flag")
    assert flags_seen(*specification.SNAP_ENTRYPOINT) == {"1"}
