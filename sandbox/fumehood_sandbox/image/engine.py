"""Inspect, pull and build, through the engine's API alone: no docker command, no buildx, no shared disk."""

import re
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

from docker import DockerClient
from docker.errors import APIError, NotFound

from fumehood_sandbox.log import notice

from .builds import failure

COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def image_id(client: DockerClient, name: str) -> str | None:
    try:
        return client.images.get(name).id
    except NotFound:
        return None


def pull(client: DockerClient, name: str) -> str | None:
    """Returns what went wrong, if anything did."""
    notice(f"Pulling {name}.")
    try:
        for event in client.api.pull(name, stream=True, decode=True):
            if "errorDetail" in event:
                return str(event["errorDetail"].get("message"))
    except APIError as error:
        return str(error.explanation)
    return None


def build(
    client: DockerClient, tag: str, files: Mapping[str, Path], arguments: dict[str, str], scratch: Path
) -> None:
    """Build from `files`, which maps the names in the context, Dockerfile among them, to the host's paths."""
    log = []
    with tempfile.TemporaryFile(dir=scratch) as context:
        with tarfile.open(fileobj=context, mode="w", dereference=True) as archive:
            for name, path in files.items():
                archive.add(path, name, filter=_owned_by_root)
        context.seek(0)
        for event in client.api.build(
            fileobj=context,
            custom_context=True,
            tag=tag,
            buildargs=arguments,
            network_mode="none",
            nocache=True,
            rm=True,
            forcerm=True,
            decode=True,
            # Else the client's proxy addresses, passwords included, become build arguments.
            use_config_proxy=False,
        ):
            log.append(event.get("stream", ""))
            if "errorDetail" in event:
                log.append(f"\n{event['errorDetail'].get('message')}")
                raise failure(f"The build of {tag} failed", COLOUR.sub("", "".join(log)))


def _owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
    # A fraction of a second would cost every file an extended header.
    member.mtime = int(member.mtime)
    return member
