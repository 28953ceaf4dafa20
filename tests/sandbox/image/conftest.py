import shutil
import subprocess
import uuid
from contextlib import closing
from pathlib import Path

import docker
import pytest

from fumehood_sandbox.image.docker_image import ensure_image
from fumehood_sandbox.image.environment import ensure_environment
from sandbox.image import wheel_mirror


@pytest.fixture
def client():
    with closing(docker.from_env()) as client:
        yield client


@pytest.fixture
def mirror(tmp_path):
    """Has `alpha`, which needs `beta`, and `picky`, which needs an ancient pandas."""
    wheel_mirror.add_wheel(tmp_path, "alpha", requires=["beta"])
    wheel_mirror.add_wheel(tmp_path, "beta")
    wheel_mirror.add_wheel(tmp_path, "picky", requires=["pandas<1"])
    with wheel_mirror.serve(tmp_path) as address:
        yield address


@pytest.fixture
def empty_image(client):
    """Makes an image that holds no file, with some Dockerfile settings."""
    tags = []

    def make(*changes):
        tags.append(f"fumehood-test:{uuid.uuid4().hex}")
        # The label keeps two runs from sharing one id.
        changes = [*changes, f"LABEL name={tags[-1]}"]
        client.api.import_image_from_data(bytes(1024), *tags[-1].split(":"), changes=changes)
        return tags[-1]

    yield make
    for tag in tags:
        client.images.remove(tag)


class InDocker:
    def __init__(self, client):
        self.client = client
        self.made = set()

    def ensure(self, settings):
        tag = ensure_image(self.client, settings)
        if settings.packages:
            self.made.add(tag)
        return tag

    def run(self, settings, code):
        return self.client.containers.run(
            self.ensure(settings),
            ["python", "-I", "-c", code],
            user="12345",
            read_only=True,
            network_mode="none",
            tmpfs={"/tmp": "mode=1777"},
            remove=True,
        ).decode()

    def close(self):
        for tag in self.made:
            self.client.images.remove(tag)


class InBubblewrap:
    def __init__(self):
        self.made = set()

    def ensure(self, settings):
        environment = ensure_environment(settings)
        self.made.update(folder for folder, _ in environment.mounts[1:])
        return environment

    def run(self, settings, code):
        environment = self.ensure(settings)
        command = ["bwrap", "--unshare-all", "--die-with-parent", "--dev", "/dev", "--proc", "/proc"]
        for folder in ("/usr/bin", "/usr/lib", "/usr/lib64", "/bin", "/lib", "/lib64"):
            command += ["--ro-bind-try", folder, folder]
        for source, inside in environment.mounts:
            command += ["--ro-bind", source, inside]
        for folder in ("/tmp", *environment.hidden):
            command += ["--tmpfs", folder]
        path = f"{Path(environment.python).parent}:/usr/bin"
        for name, value in {**environment.variables, "PATH": path}.items():
            command += ["--setenv", name, value]
        command[0] = shutil.which("bwrap")
        result = subprocess.run(
            [*command, "python", "-I", "-c", code], capture_output=True, text=True, env={}
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def close(self):
        for folder in self.made:
            shutil.rmtree(folder)


@pytest.fixture(
    params=[
        pytest.param("docker", marks=pytest.mark.docker),
        pytest.param("bubblewrap", marks=pytest.mark.bubblewrap),
    ]
)
def built(request):
    """Builds, and runs plain Python in the result: no guest, so that only the build is under test."""
    runner = InDocker(request.getfixturevalue("client")) if request.param == "docker" else InBubblewrap()
    with closing(runner):
        yield runner
