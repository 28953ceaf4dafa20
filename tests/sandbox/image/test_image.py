import shutil
import socket
import subprocess
import sys
from contextlib import closing

import docker
import pytest

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.image import base_image, bootstrap, engine
from fumehood_sandbox.image.builds import content_key, recipe
from fumehood_sandbox.image.docker_image import ensure_image
from fumehood_sandbox.image.environment import ensure_environment
from fumehood_sandbox.policy import SandboxSection


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.mark.docker
def test_the_image_is_plain_and_not_root(client):
    config = client.images.get(ensure_image(client, SandboxSection())).attrs["Config"]
    assert not config.get("Entrypoint") and not config.get("Volumes")
    assert (config["Cmd"], config["User"]) == (["python3"], "65534:65534")
    assert "LANG=C.UTF-8" in config["Env"] and config["Healthcheck"]["Test"] == ["NONE"]


@pytest.mark.docker
def test_a_ready_image_is_used_as_it_is(client, empty_image):
    ready = empty_image()
    assert ensure_image(client, SandboxSection(image=ready, packages=("ignored",))) == ready


@pytest.mark.docker
@pytest.mark.parametrize("key", ["image", "base_image"])
def test_an_image_that_cannot_be_pulled_names_its_key(client, closed_port, key):
    with pytest.raises(SandboxError, match=rf"(?s)cannot pull it.*refused.*sandbox\.{key} "):
        ensure_image(client, SandboxSection(**{key: f"{closed_port}/absent:1"}))


@pytest.mark.docker
def test_a_malformed_name_names_its_key(client, closed_port):
    with pytest.raises(SandboxError, match=r"sandbox\.image"):
        ensure_image(client, SandboxSection(image=f"{closed_port}/Not A Name"))


@pytest.mark.docker
@pytest.mark.parametrize(
    ("change", "message"),
    [("VOLUME /data", "declares a volume"), ("USER 0", "Python does not start")],
)
def test_an_unfit_base_is_refused(client, empty_image, change, message):
    base = empty_image(change)
    with pytest.raises(SandboxError, match=rf"(?s){message}.*sandbox\.base_image"):
        ensure_image(client, SandboxSection(base_image=base))
    assert client.containers.list(all=True, filters={"ancestor": base}) == []


@pytest.mark.docker
def test_without_a_registry_the_base_is_bootstrapped_and_that_is_said(
    client, closed_port, monkeypatch, caplog
):
    monkeypatch.setattr(bootstrap, "bootstrap", lambda client: "made-here")
    assert base_image.default_base(client, f"{closed_port}/python:slim", refresh=True) == "made-here"
    assert "Bootstrapping a base locally" in caplog.text


@pytest.mark.docker
def test_a_failed_build_shows_the_end_of_its_log(client):
    base = ensure_image(client, SandboxSection())
    with pytest.raises(SandboxError, match=r"(?s)build of fumehood-test:failed failed.*1100") as caught:
        engine.add_layer(client, base, "fumehood-test:failed", {}, "seq 1000 1100 && false")
    assert "1050" not in str(caught.value).split()
    assert engine.image_id(client, "fumehood-test:failed") is None


@pytest.mark.docker
def test_a_build_removes_the_container_of_a_killed_build_but_not_of_a_running_one(client, empty_image):
    image = empty_image()
    killed = f"""
import docker, os
from fumehood_sandbox.image.engine import build_container
with build_container(docker.from_env(), {image!r}, ["true"]):
    os._exit(0)
"""
    subprocess.run([sys.executable, "-c", killed], check=True)
    with (
        engine.build_container(client, image, ["true"]) as first,
        engine.build_container(client, image, ["true"]) as second,
    ):
        found = client.api.containers(all=True, filters={"ancestor": image})
        assert {each["Id"] for each in found} == {first.id, second.id}


def test_an_engine_that_is_gone_is_one_clear_error(closed_port):
    with (
        closing(docker.DockerClient(f"tcp://{closed_port}", version="1.41")) as client,
        pytest.raises(SandboxError, match="Lost the Docker engine"),
    ):
        ensure_image(client, SandboxSection())


@pytest.mark.bubblewrap
def test_an_unusable_cache_names_the_variable(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FUMEHOOD_CACHE", str(tmp_path / "file"))
    with pytest.raises(SandboxError, match="Set FUMEHOOD_CACHE"):
        ensure_environment(SandboxSection())


def test_the_key_follows_the_content_not_the_place(tmp_path):
    copy = tmp_path / "pins.txt"
    shutil.copy(recipe("requirements.txt"), copy)
    assert content_key(copy) == content_key(recipe("requirements.txt"))
    copy.write_text(copy.read_text() + "six==1.17.0\n")
    assert content_key(copy) != content_key(recipe("requirements.txt"))


@pytest.mark.parametrize(
    ("found", "platform"),
    [
        (("x86_64", "glibc", "2.36"), "x86_64-manylinux_2_36"),
        (("aarch64", "glibc", "2.41"), "aarch64-manylinux_2_40"),
        (("x86_64", "glibc", "2.30"), "x86_64-manylinux_2_28"),
        (("aarch64", "", ""), "aarch64-unknown-linux-musl"),
    ],
)
def test_wheels_are_chosen_for_the_base(found, platform):
    assert base_image.wheel_platform(*found) == platform
