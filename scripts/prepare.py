"""Prepares what the make targets need beyond .venv.

`prepare.py backend` installs bubblewrap if no Docker engine answers.
`prepare.py tests` builds what each backend needs, the database servers and the server's image, so that no
test waits for that. It also installs Podman, R, Node.js and Chromium, and makes the tiny model.
"""

import contextlib
import importlib
import shutil
import subprocess
import sys
from pathlib import Path

from fumehood_sandbox import backends
from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.image import system_packages
from fumehood_sandbox.log import notice
from fumehood_sandbox.policy import SandboxPolicy, SandboxSection

TESTS = Path(__file__).parents[1] / "tests"


def provide_backend() -> None:
    """Install bubblewrap if there is no other backend."""
    # If this fails, the make target itself reports the missing backend and the command to run.
    if not shutil.which("bwrap"):
        with contextlib.suppress(SandboxError):
            backends.connect(SandboxPolicy(), install=True).close()


def prepare_images() -> None:
    """Build the images that the tests of the databases and of the deployment run."""
    importlib.import_module("toolkits.sql.servers").ensure_image()
    try:
        importlib.import_module("deployment.stack").prepare()
    except SandboxError as error:
        notice(f"Carrying on without the server's image. {error}")


def prepare_r(backend: str) -> None:
    """Build the image with R, or install R on this machine for bubblewrap."""
    try:
        if backend == "bubblewrap":
            system_packages.require("Rscript", package="r-base-core", install=True)
        settings = {"backend": backend, "system_packages": ["r-base-core"]}
        backends.prepare(SandboxPolicy(sandbox=SandboxSection.model_validate(settings)))
    except SandboxError as error:
        notice(f"Carrying on without R on {backend}. {error}")


def prepare_tests() -> None:
    """Build and install all that the tests need, and skip what this machine cannot have."""
    sys.path.insert(0, str(TESTS))
    for name in ("docker", "bubblewrap"):
        try:
            backend = backends.connect(SandboxPolicy(sandbox=SandboxSection(backend=name)), install=True)
        except SandboxError as error:
            notice(f"Carrying on without {name}. {error}")
            continue
        with contextlib.closing(backend):
            backend.prepare()
        if name == "docker":
            prepare_images()
        prepare_r(name)
    try:
        importlib.import_module("podman_service").prepare()
    except SandboxError as error:
        notice(f"Carrying on without Podman. {error}")
    for program, package in (("chromium", "chromium"), ("node", "nodejs")):
        try:
            system_packages.require(program, package=package, install=True)
        except SandboxError as error:
            notice(f"Carrying on without {package}. {error}")
    # If this fails, the tests that need the model say why.
    subprocess.run([sys.executable, Path(__file__).with_name("convert_model.py")], stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    try:
        {"backend": provide_backend, "tests": prepare_tests}[sys.argv[1]]()
    except SandboxError as error:
        notice(str(error))
        sys.exit(3)
