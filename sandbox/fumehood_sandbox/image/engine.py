"""Inspects, pulls and builds images through the engine's API, with no docker command and no shared disk."""

import contextlib
import copy
import os
import re
import tarfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from docker import DockerClient, auth
from docker.errors import APIError, DockerException, NotFound
from docker.models.containers import Container
from docker.types import LogConfig
from docker.utils import parse_repository_tag

from fumehood_sandbox.files import cleanup
from fumehood_sandbox.log import notice

from .builds import failure

_BUILD_SUFFIX = "_build"
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_REFUSED_LOGIN = re.compile(r"unauthorized|authenticat|denied|forbidden|password", re.IGNORECASE)


def image_id(client: DockerClient, name: str) -> str | None:
    """Return the id of an image, or None if the engine does not have it."""
    try:
        return client.images.get(name).id
    except NotFound:
        return None


def environment_of(client: DockerClient, image: str) -> dict[str, str]:
    """Return an image's variables, with the usual PATH if it has none."""
    entries = (client.images.get(image).attrs.get("Config") or {}).get("Env") or ()
    return {"PATH": _DEFAULT_PATH} | dict(entry.partition("=")[::2] for entry in entries)


def machine(client: DockerClient) -> str:
    """Return the engine's processor as `uname` names it. Podman gives Go's names."""
    name = str(client.info()["Architecture"])
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


def pull(client: DockerClient, name: str, on_start: Callable[[], None] = lambda: None) -> str | None:
    """Pull an image, and return the reason if that fails. `on_start` is called once a registry answers."""
    notice(f"Pulling {name}.")
    login = _find_login(name)
    problem = _pull(client, name, login, on_start)
    # A registry refuses a login that has expired even for a public image.
    if login and problem and _REFUSED_LOGIN.search(problem) and not _pull(client, name, {}, on_start):
        return None
    return problem


def _pull(client: DockerClient, name: str, login: dict[str, str], on_start: Callable[[], None]) -> str | None:
    try:
        events = client.api.pull(name, stream=True, decode=True, auth_config=login)
        on_start()
        for event in events:
            if "errorDetail" in event:
                return str(event["errorDetail"].get("message"))
    except APIError as error:
        return str(error.explanation)
    return None


def _find_login(name: str) -> dict[str, str]:
    """Return the user's login for the registry of an image. It is empty if a credential helper fails."""
    registry, _ = auth.resolve_repository_name(parse_repository_tag(name)[0])
    config = auth.load_config()
    try:
        with warnings.catch_warnings(action="ignore"):  # The SDK also warns of a missing helper.
            return config.resolve_authconfig(registry) or {}
    except (DockerException, ValueError, LookupError, TypeError):  # The SDK does not check a helper's reply.
        helper = f"docker-credential-{config.get_credential_store(registry)}"
        notice(f"{helper}, which Docker's config.json names, is missing or failed. Pulling with no login.")
        return {}


@contextlib.contextmanager
def build_container(
    client: DockerClient,
    image: str,
    command: list[str],
    *,
    as_root: bool = False,
    online: bool = False,
    **variables: str,
) -> Iterator[Container]:
    """Create a container, and remove it afterwards. Also remove any left by killed builds.

    Only one that is `online` has a network and the client's proxies. Never commit such a container.
    """
    for old in client.api.containers(all=True, filters={"name": _BUILD_SUFFIX}):
        if cleanup.is_abandoned(old["Names"][0].lstrip("/")):
            with contextlib.suppress(APIError):
                client.api.remove_container(old["Id"], force=True)
    api, name = client.api, cleanup.new_name() + _BUILD_SUFFIX
    options: dict[str, Any] = {
        "entrypoint": [""],  # Clears the image's own.
        "user": "0" if as_root else None,
        "environment": environment_of(client, image) | variables,
        "healthcheck": {"test": ["NONE"]},
        "host_config": api.create_host_config(
            network_mode="host" if online else "none", log_config=LogConfig(type="json-file")
        ),
    }
    if online:
        created = api.create_container(image, command, name=name, **options)
    else:
        # The client's proxies, and the variables that Podman's settings add, may hold passwords.
        config = api.create_container_config(image, command, **options) | {"UnsetEnvAll": True}
        created = api.create_container_from_config(config, name)  # type: ignore[no-untyped-call]
    container = client.containers.get(created["Id"])
    try:
        yield container
    finally:
        container.remove(force=True)


def add_layer(
    client: DockerClient,
    base: str,
    tag: str,
    files: Mapping[str, Path],
    script: str,
    *,
    doing: str = "Compiling them.",
    **variables: str,
) -> None:
    """Build the image `tag`: copy `files` into `base`, run a shell script as root, and commit the result.

    `files` maps paths in the image to paths on the host. A Dockerfile would take twice as long with some
    storage drivers, which read the whole image again for every instruction.
    """
    # The engine is silent while it commits, which may outlast the client's timeout.
    api = copy.copy(client.api)
    api.timeout = None  # type: ignore[assignment]
    command = ["/bin/sh", "-c", script]
    with build_container(client, base, command, as_root=True, online=False, **variables) as container:
        notice("Copying the packages into the image.")
        with _archive(files) as archive:
            api.put_archive(container.short_id, "/", archive)
        notice(doing)
        container.start()
        if container.wait()["StatusCode"]:
            raise failure(f"The build of {tag} failed", container.logs().decode(errors="replace"))
        notice("Saving the image.")
        repository, _, version = tag.partition(":")
        api.commit(container.short_id, repository, version, conf={"Cmd": ["python3"], "User": "65534:65534"})


@contextlib.contextmanager
def _archive(files: Mapping[str, Path]) -> Iterator[Iterator[bytes]]:
    """Provide a tar stream of the files, which a thread writes while the engine unpacks it."""
    reading, writing = os.pipe()

    def write() -> None:
        with open(writing, "wb") as pipe, tarfile.open(fileobj=pipe, mode="w|", dereference=True) as archive:
            for name, path in files.items():
                archive.add(path, name, filter=_owned_by_root)

    with ThreadPoolExecutor(1) as thread, open(reading, "rb") as pipe:
        written = thread.submit(write)
        yield iter(lambda: pipe.read(2**20), b"")
    written.result()  # The engine may have accepted a stream that was cut short.


def _owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
    # A fraction of a second would cost every file an extended header.
    member.mtime = int(member.mtime)
    return member
