"""Finds the Docker backend's image by the hash of its ingredients, and builds it if it is missing."""

import time

from docker import DockerClient
from docker.errors import APIError, DockerException, InvalidRepository
from urllib3.exceptions import HTTPError

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.guest.layout import WORK, WORK_ALIAS
from fumehood_sandbox.log import notice
from fumehood_sandbox.policy import SandboxSection

from . import debian_layer
from .builds import ROOT, content_key, exclusive, extras_key, failure, recipe, redact, scratch_folder
from .engine import add_layer, environment_of, image_id, pull

_REPOSITORY = "fumehood"
OFFICIAL_BASE = "python:3.13-slim"
# With --system-site-packages, the libraries of a custom base stay importable, behind the pinned ones.
_FINISH_PINNED = (
    f"python3 -m venv --without-pip --system-site-packages {ROOT}/venv"
    f" && {ROOT}/venv/bin/python3 -I -B {ROOT}/finish.py pinned {ROOT}"
    f" && {{ [ -e {WORK_ALIAS} ] || {{ mkdir -p /home && ln -s {WORK} {WORK_ALIAS}; }}; }}"
    " && rm -f /etc/profile"  # In a login shell it would reset PATH, and start a program that is not allowed.
)
_FINISH_EXTRAS = f"python3 -I -B {ROOT}/finish.py extras {ROOT}/extras"


def ensure_image(client: DockerClient, settings: SandboxSection, *, rebuild: bool = False) -> str:
    """Return the tag of the image to run. `rebuild` pulls and builds again, even if nothing has changed."""
    try:
        if settings.image:
            _fetch(client, settings.image, "sandbox.image", refresh=rebuild)
            return settings.image
        return _ensure_own(client, settings, rebuild)
    except APIError as error:
        raise failure("The Docker engine refused to prepare the image", str(error.explanation)) from error
    except (DockerException, OSError, HTTPError) as error:
        raise SandboxError(
            f"Lost the Docker engine while preparing the image: {redact(str(error))}. Check `docker info`."
        ) from error


def _ensure_own(client: DockerClient, settings: SandboxSection, rebuild: bool) -> str:
    # The default base is hashed by its name and not its id, so that finding the image needs no registry.
    base = OFFICIAL_BASE
    if settings.base_image:
        base = _fetch(client, settings.base_image, "sandbox.base_image", refresh=rebuild)
    key = content_key(base, _FINISH_PINNED, recipe("finish.py"), recipe("requirements.txt"))
    tag = system = pinned = f"{_REPOSITORY}:{key}"
    if settings.system_packages:
        tag = system = f"{pinned}-{debian_layer.layer_key(settings.system_packages)}"
    if settings.packages:
        tag = f"{system}-{extras_key(pinned, settings.packages, settings.package_index)}"
    if not rebuild and image_id(client, tag):
        return tag

    # What only a build needs is imported late, because every start of a sandbox comes through here.
    from .libraries import check_packages

    check_packages(settings)
    started = time.monotonic()
    with exclusive(pinned):
        if rebuild or not image_id(client, pinned):
            _build_pinned(client, settings, pinned, refresh=rebuild)
        if system != pinned and (rebuild or not image_id(client, system)):
            debian_layer.build(client, settings.system_packages, system, base=pinned)
        if tag != system and (rebuild or not image_id(client, tag)):
            _build_extras(client, settings, tag, base=system)
    notice(f"The image {tag} is ready, after {time.monotonic() - started:.0f} s.")
    return tag


def _fetch(client: DockerClient, name: str, key: str, *, refresh: bool) -> str:
    """Return the id of the image that the policy's `key` names, and pull the image if necessary."""
    try:
        found = image_id(client, name)
        if found and not refresh:
            return found
        problem = pull(client, name)
    except (APIError, InvalidRepository) as error:
        raise SandboxError(f"Cannot use {redact(name)!r} as {key}: {redact(str(error))}") from error
    if not (found := image_id(client, name)):
        raise failure(
            f"The engine has no image {name}, and cannot pull it",
            problem or "",
            f"Check {key} in the policy; a private registry needs `docker login`.",
        )
    if problem:
        notice(f"Cannot pull {name} ({problem}). Using the engine's copy.")
    return found


def _build_pinned(client: DockerClient, settings: SandboxSection, tag: str, *, refresh: bool) -> None:
    # The wheels are installed on the host, so the engine needs no network and sees no mirror's password.
    from . import base_image, libraries

    notice("Building the sandbox's image. This takes a few minutes, once.")
    with scratch_folder(tag) as scratch:
        with libraries.prefetching(scratch / "prefetched", settings) as prefetch:
            base = settings.base_image or base_image.default_base(
                client, OFFICIAL_BASE, refresh=refresh, prefetch=prefetch
            )
            target = base_image.inspect_python(client, base)
        notice(f"Installing the libraries for Python {target.version} on {target.platform}.")
        site_packages = f"root/venv/lib/python{target.version.rpartition('.')[0]}/site-packages"
        libraries.install_pinned(scratch / site_packages, settings, target)
        files = {ROOT: scratch / "root", f"{ROOT}/finish.py": recipe("finish.py")}
        path = f"{ROOT}/venv/bin:{environment_of(client, base)['PATH']}"
        add_layer(client, base, tag, files, _FINISH_PINNED, PATH=path, LANG="C.UTF-8")


def _build_extras(client: DockerClient, settings: SandboxSection, tag: str, *, base: str) -> None:
    from . import base_image, libraries

    notice(f"Adding {redact(', '.join(settings.packages))} to the sandbox's image.")
    with scratch_folder(tag) as scratch:
        libraries.install_extras(scratch, settings, base_image.inspect_python(client, base))
        add_layer(client, base, tag, {f"{ROOT}/extras": scratch}, _FINISH_EXTRAS)
