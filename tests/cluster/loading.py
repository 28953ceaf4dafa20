"""Puts images on the node, which has no registry to pull from."""

import contextlib
import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile

import docker

from cluster.programs import run
from cluster.settings import PAUSE
from fumehood_sandbox.image import builds


def from_engine(folder, tag):
    """Copy an image from the Docker engine to the node."""
    with contextlib.closing(docker.from_env(timeout=900)) as engine:
        _load(folder, engine.api.get_image(tag))


def pause(folder):
    """Build and load the pause image, which holds a pod's namespaces open, from this machine's `sleep`."""
    sleep, layer = shutil.which("sleep"), io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as files:
        for path in (sleep, *re.findall(r"(/\S+) \(0x", run("ldd", sleep))):
            files.add(path)
    with contextlib.closing(docker.from_env()) as engine:
        architecture = engine.version()["Arch"]
    config = {
        "os": "linux",
        "architecture": architecture,
        "config": {"Entrypoint": [sleep, "infinity"], "User": "65535:65535"},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [PAUSE], "Layers": ["layer.tar"]}]
    members = {
        "layer.tar": layer.getvalue(),
        "config.json": json.dumps(config).encode(),
        "manifest.json": json.dumps(manifest).encode(),
    }
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as files:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            files.addfile(member, io.BytesIO(content))
    _load(folder, [archive.getvalue()])


def _load(folder, chunks):
    command = ["ctr", f"--address={folder}/containerd.sock", "--namespace=k8s.io", "images", "import", "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, **pipes) as ctr:
        with contextlib.suppress(BrokenPipeError):
            ctr.stdin.writelines(chunks)
        said = ctr.communicate()[0].decode()
    if ctr.returncode:
        raise builds.failure("The node did not take an image", said)
