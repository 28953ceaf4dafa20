"""What the shipped Compose file starts from, made so that its build needs no network and no registry."""

import contextlib
import runpy
import sys
import tomllib
from pathlib import Path

import docker

from fumehood_sandbox.image import base_image, bootstrap, builds, engine
from fumehood_sandbox.image.docker_image import OFFICIAL_BASE
from fumehood_sandbox.log import notice
from toolkits.sql.servers import build_image

CHECKOUT = Path(__file__).parents[2]
_WITH_PIP = """\
ARG BASE
FROM ${BASE}
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels
COPY wheels /wheels
RUN python3 -m pip --version || \
PYTHONPATH=$(ls /wheels/pip-*) python3 -m pip install -I --break-system-packages pip
"""
_WITH_CADDY = "ARG BASE\nFROM ${BASE}\nCOPY caddy /usr/bin/caddy\n"


def settings() -> dict[str, str]:
    """For .env. Each image is built if it is missing."""
    with contextlib.closing(docker.from_env(timeout=900)) as client:
        base = _default_base(client)
        chosen = {"BASE_IMAGE": server_base()}
        if base == bootstrap.TAG:  # Elsewhere there is a registry, from which Compose pulls the proxy.
            chosen["PROXY_IMAGE"] = _ensure(client, "proxy", _WITH_CADDY, base, _caddy)
    return chosen


def server_base() -> str:
    with contextlib.closing(docker.from_env(timeout=900)) as client:
        return _ensure(client, "python", _WITH_PIP, _default_base(client), _wheels, *_requirements())


def _default_base(client):
    present = (name for name in (OFFICIAL_BASE, bootstrap.TAG) if engine.image_id(client, name))
    return next(present, None) or base_image.default_base(client, OFFICIAL_BASE, refresh=False)


def _ensure(client, name, recipe, base, fetch, *more) -> str:
    tag = f"fumehood-test-{name}:{builds.content_key(recipe, engine.image_id(client, base), *more)}"
    with builds.exclusive(tag):
        if not engine.image_id(client, tag):
            notice(f"Building {tag} for the tests of the deployment, once.")
            with builds.scratch_folder(tag) as scratch:
                (scratch / "Dockerfile").write_text(recipe)
                fetched = fetch(scratch, base_image.inspect_python(client, base))
                (scratch / ".dockerignore").write_text(f"*\n!{fetched.name}\n")
                options = {"network_mode": "none", "forcerm": True, "use_config_proxy": False}
                build_image(client, path=str(scratch), tag=tag, buildargs={"BASE": base}, **options)
    return tag


def _requirements() -> list[str]:
    shipped = runpy.run_path(str(CHECKOUT / "deploy" / "requirements.py"))["requirements"](CHECKOUT)
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))
    return shipped + project["build-system"]["requires"]


def _wheels(scratch, target) -> Path:
    """Fetched by the host's pip, so that no setting of its mirror enters an image."""
    machine, _, glibc = target.platform.partition("-manylinux_2_")
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(5, int(glibc) + 1))]
    pip = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", f"--dest={scratch / 'wheels'}"]
    pip += [f"--python-version={target.version}", *(f"--platform={each}_{machine}" for each in platforms)]
    _run([*pip, *_requirements()], scratch)
    return scratch / "wheels"


def _caddy(scratch, _target) -> Path:
    """The distribution's package, unpacked. Installing it would start a web server on this machine."""
    (scratch / "lists" / "partial").mkdir(parents=True)
    apt = ["apt-get", f"-oDir::State::lists={scratch / 'lists'}", f"-oDir::Cache={scratch}"]
    builds.run([*apt, "update"])  # A dead third-party repository fails it, though the lists arrive.
    _run([*apt, "download", "caddy"], scratch)
    _run(["dpkg-deb", "--extract", next(scratch.glob("caddy_*.deb")), "package"], scratch)
    return (scratch / "package" / "usr" / "bin" / "caddy").rename(scratch / "caddy")


def _run(command, folder) -> None:
    if (result := builds.run(command, cwd=folder)).returncode:
        raise builds.failure("A download for the deployment's tests failed", result.stdout + result.stderr)
