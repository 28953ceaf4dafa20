"""Finds the engine, which is Docker's or Podman, and turns its failures into errors that name the fix."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docker
import docker.errors
from docker.context.config import get_current_context_name

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.log import notice_once

from ..base import root_cause

QUICK_TIMEOUT = 10
_SLOW_TIMEOUT = 120
# `requests` raises subclasses of OSError.
ENGINE_ERRORS = (docker.errors.DockerException, OSError)
_ROOT_PODMAN = Path("/run/podman/podman.sock")


def connect() -> tuple[docker.DockerClient, bool]:
    """Return a client of the engine, and whether that is Podman."""
    client, version = _find()
    client.api.timeout = _SLOW_TIMEOUT
    is_podman = any(part["Name"] == "Podman Engine" for part in version.get("Components") or ())
    if is_podman and int(version["Version"].partition(".")[0]) < 4:
        client.close()
        raise SandboxError(f"Podman {version['Version']} is too old. Install version 4 or later, or Docker.")
    return client, is_podman


def ask_podman(api: docker.APIClient, method: str, path: str, body: Any = None) -> dict[str, Any]:
    """Call Podman's own API, which it serves beside its imitation of Docker's."""
    response = api.request(method, f"{api.base_url}/v4.0.0/libpod/{path}", json=body, timeout=api.timeout)
    if not response.ok:
        raise docker.errors.APIError(response.reason, response, response.json().get("message"))
    return dict(response.json())


@contextlib.contextmanager
def as_sandbox_error(action: str) -> Iterator[None]:
    """Raise the engine's refusal to do `action`, or its silence, as a SandboxError."""
    try:
        yield
    except docker.errors.APIError as error:
        raise SandboxError(f"Docker could not {action}: {error.explanation}") from None
    except ENGINE_ERRORS as error:
        raise SandboxError(_unreachable_message(error)) from None


def _find() -> tuple[docker.DockerClient, dict[str, Any]]:
    """Return the first engine that answers, and its version. One that the user names is never replaced."""
    try:
        return _connect_to({})
    except SandboxError:
        for path in [] if _is_named() else _podman_sockets():
            with contextlib.suppress(SandboxError):
                found = _connect_to({"DOCKER_HOST": f"unix://{path}"})
                notice_once(f"No Docker engine answers, so the sandbox uses Podman at {path}.")
                return found
        raise


def _connect_to(environment: dict[str, str]) -> tuple[docker.DockerClient, dict[str, Any]]:
    try:
        client = docker.from_env(environment=environment, timeout=QUICK_TIMEOUT, max_pool_size=64)
        return client, client.version()
    except Exception as error:  # The SDK lets its transports' own errors through.
        raise SandboxError(_unreachable_message(error)) from None


def _is_named() -> bool:
    context = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
    return bool(os.environ.get("DOCKER_HOST")) or context != "default"


def _podman_sockets() -> list[Path]:
    if sys.platform != "linux":
        return []  # Podman's virtual machine listens at Docker's own address.
    runtime = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    return [Path(runtime, "podman/podman.sock"), _ROOT_PODMAN]


def _unreachable_message(error: BaseException) -> str:
    error = root_cause(error)
    where = os.environ.get("DOCKER_HOST") or "the current Docker context"
    fix = "Start Docker, or install it."
    if isinstance(error, PermissionError):
        fix = "Ask for access to the engine, usually through the docker group."
    elif isinstance(error, ImportError):
        fix = "An ssh:// engine needs: pip install 'fumehood[ssh]'."
    elif shutil.which("podman") and ("podman" in where or not _is_named()):
        fix = f"Start Docker, or start Podman with: {_podman_command()}"
    return f"No Docker engine answers at {where} ({getattr(error, 'strerror', None) or error}). {fix}"


def _podman_command() -> str:
    if sys.platform != "linux":
        return "podman machine start"
    if not Path("/run/systemd/system").exists():
        return "podman system service --time=0 &"
    return f"systemctl {'--user ' if os.getuid() else ''}enable --now podman.socket"
