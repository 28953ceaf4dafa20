"""The image that the Docker backend runs: found by its content, and built when it is missing."""

import time

from docker import DockerClient
from docker.errors import APIError, DockerException, InvalidRepository
from urllib3.exceptions import HTTPError

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.log import notice
from fumehood_sandbox.policy import SandboxSection

from . import engine
from .builds import content_key, exclusive, extras_key, failure, recipe, redact, scratch_folder
from .engine import image_id, pull

REPOSITORY = "fumehood"
OFFICIAL_BASE = "python:3.13-slim"


def ensure_image(client: DockerClient, settings: SandboxSection, *, rebuild: bool = False) -> str:
    """The tag to run. `rebuild` pulls and builds again, even if nothing has changed."""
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
    # The default base counts by name, so that finding the image never takes a registry.
    base = OFFICIAL_BASE
    if settings.base_image:
        base = _fetch(client, settings.base_image, "sandbox.base_image", refresh=rebuild)
    pinned = (
        f"{REPOSITORY}:{content_key(base, *map(recipe, ('Dockerfile', 'finish.py', 'requirements.txt')))}"
    )
    tag = pinned
    if settings.packages:
        tag = f"{pinned}-{content_key(extras_key(pinned, settings), recipe('extras.Dockerfile'))}"
    if not rebuild and image_id(client, tag):
        return tag

    # Imported late, like all that only a build needs: this function is on the way to every first result.
    from .libraries import check_packages

    check_packages(settings)
    started = time.monotonic()
    with exclusive(pinned):
        if rebuild or not image_id(client, pinned):
            _build_pinned(client, settings, pinned, refresh=rebuild)
        if tag != pinned and (rebuild or not image_id(client, tag)):
            _build_extras(client, settings, tag, base=pinned)
    notice(f"The image {tag} is ready, after {time.monotonic() - started:.0f} s.")
    return tag


def _fetch(client: DockerClient, name: str, key: str, *, refresh: bool) -> str:
    """The id of an image that the policy names, pulled if need be."""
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
    from . import base_image, libraries

    notice("Building the sandbox's image. This takes a few minutes, once.")
    base = settings.base_image or base_image.default_base(client, OFFICIAL_BASE, refresh=refresh)
    target = base_image.examine(client, base)
    with scratch_folder(tag) as scratch:
        notice(f"Fetching the libraries for Python {target.version} on {target.platform}.")
        libraries.install_pinned(scratch / "libraries", settings, target)
        notice("Copying them into the image and compiling them.")
        files = {name: recipe(name) for name in ("Dockerfile", "finish.py")}
        arguments = {"BASE": base, "PYTHON_VERSION": target.version.rpartition(".")[0]}
        engine.build(client, tag, files | {"libraries": scratch / "libraries"}, arguments, scratch)


def _build_extras(client: DockerClient, settings: SandboxSection, tag: str, *, base: str) -> None:
    from . import base_image, libraries

    notice(f"Adding {redact(', '.join(settings.packages))} to the sandbox's image.")
    with scratch_folder(tag) as scratch:
        libraries.install_extras(scratch / "libraries", settings, base_image.examine(client, base))
        files = {"Dockerfile": recipe("extras.Dockerfile"), "libraries": scratch / "libraries"}
        engine.build(client, tag, files, {"BASE": base}, scratch)
