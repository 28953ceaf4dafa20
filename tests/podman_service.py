"""Installs Podman inside the checkout, and runs a service of it apart from the machine's own."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import docker

from fumehood import Policy, SandboxError
from fumehood_sandbox import backends
from fumehood_sandbox.image import builds
from fumehood_sandbox.image.engine import image_id
from fumehood_sandbox.log import notice
from support import eventually

PACKAGE = "podman=5.8"
CACHE = Path(__file__).resolve().parents[1] / ".cache" / "podman"
PREFIX = CACHE / builds.content_key(PACKAGE)
IMAGES = CACHE / "images"
SECRET = "secret-of-the-engine"

# A host's settings may hand things to every container. These do, so the tests show that a sandbox gets none.
_CONTAINERS = """\
[containers]
env = ["FROM_SETTINGS={secret}"]
env_host = true
base_hosts_file = "{folder}/secrets/hosts"
{more}
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
runtime = "runc"
helper_binaries_dir = ["{prefix}/lib/podman"]
[engine.runtimes]
runc = ["{prefix}/bin/runc"]
other-runc = ["{prefix}/bin/runc"]
[network]
network_config_dir = "/run/networks"
"""
_STORAGE = """\
[storage]
driver = "overlay"
graphroot = "{store}"
runroot = "/run/storage"
[storage.options]
additionalimagestores = {shared}
"""
# As the first process of a PID namespace, this ends every container when its input gives a line or closes.
_SERVE = """\
mount -t tmpfs none /run && mount -t tmpfs none /var/lib || exit
podman --default-mounts-file "$1/mounts.conf" system service --time=0 "unix://$1/podman.sock" &
head -n 1
"""


def why_missing():
    if sys.platform != "linux" or os.geteuid():
        return "Its service needs Linux and root."
    if not (PREFIX / "complete").exists():
        return "`make test` installs it with micromamba."
    return None


def prepare():
    """Install Podman, and give it the sandbox's image: a copy of Docker's, or else a new build."""
    if sys.platform != "linux" or os.geteuid() or (why_missing() and not shutil.which("micromamba")):
        raise SandboxError("The tests on Podman need Linux, root and micromamba.")
    with builds.exclusive("test-podman"):
        if why_missing():
            notice(f"Installing Podman from conda-forge into {PREFIX}, once.")
            shutil.rmtree(CACHE, ignore_errors=True)
            options = ["-qy", "-p", PREFIX, "--override-channels", "-cconda-forge"]
            if (done := builds.run(["micromamba", "create", *options, PACKAGE])).returncode:
                raise builds.failure("micromamba did not install Podman", done.stdout + done.stderr)
            (PREFIX / "complete").touch()
        with service(store=IMAGES) as address:
            with contextlib.suppress(SandboxError):
                _copy_image(_ensure_image(), address)
            with mock.patch.dict(os.environ, DOCKER_HOST=address):
                _ensure_image()
    remove_cgroups()


@contextlib.contextmanager
def service(*, store=None, settings="", hide=()):
    """Run Podman with no network, and yield its address. Without a `store`, it reads the prepared images.

    `settings` are lines for containers.conf, and `hide` names folders that it sees empty.
    """
    with tempfile.TemporaryDirectory(prefix="podman-") as name:
        folder = Path(name)
        variables = _configure(folder, store, settings)
        script = "".join(f"mount -t tmpfs none '{path}'\n" for path in hide) + _SERVE
        command = ["unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "sh", "-c", script]
        with (
            open(folder / "log", "w") as log,
            subprocess.Popen(
                [*command, "sh", folder],
                env=variables,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            ) as process,
        ):
            try:
                eventually((folder / "podman.sock").exists, 60)
            except AssertionError:
                raise builds.failure("Podman did not start", (folder / "log").read_text()) from None
            try:
                yield f"unix://{folder}/podman.sock"
            finally:
                process.communicate(b"\n")  # A test's forked child may hold the pipe open.


def remove_cgroups():
    """Remove the empty cgroups that Podman leaves. The kernel refuses to remove one that is in use."""
    for pattern in ("libpod_parent", "*/libpod_parent"):
        for top in Path("/sys/fs/cgroup").glob(pattern):
            for folder, _, _ in os.walk(top, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)


def _configure(folder, store, settings):
    """Write the service's settings, and return its environment."""
    files = {
        "containers.conf": _CONTAINERS.format(secret=SECRET, folder=folder, prefix=PREFIX, more=settings),
        "storage.conf": _STORAGE.format(
            store=store or folder / "store", shared=[] if store else [str(IMAGES)]
        ),
        "mounts.conf": f"{folder}/secrets:/run/secrets\n",
        "secrets/hosts": f"127.0.0.9 {SECRET}\n",
        ".config/containers/policy.json": '{"default": [{"type": "insecureAcceptAnything"}]}',
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return {
        "PATH": f"{PREFIX}/bin:{os.environ['PATH']}",
        "HOME": str(folder),
        "TMPDIR": str(folder),
        "CONTAINERS_CONF": str(folder / "containers.conf"),
        "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
        "http_proxy": f"http://user:{SECRET}@127.0.0.1:9",
    }


def _ensure_image():
    return backends.prepare(Policy(sandbox={"backend": "docker"}))


def _copy_image(tag, address):
    with (
        contextlib.closing(docker.from_env(timeout=900)) as source,
        contextlib.closing(docker.DockerClient(address, timeout=900)) as target,
    ):
        if not image_id(target, tag):
            notice("Copying the sandbox's image to Podman.")
            for old in target.images.list():
                old.remove(force=True)
            target.images.load(source.api.get_image(tag))
