"""Chooses where sandboxes run. With no backend it refuses: code never runs unconfined."""

import contextlib
import sys

from fumehood_sandbox.errors import PolicyError, SandboxError
from fumehood_sandbox.files import cleanup
from fumehood_sandbox.log import notice_once
from fumehood_sandbox.policy import SandboxPolicy

from .base import Backend


def connect(policy: SandboxPolicy, *, install: bool = False) -> Backend:
    """`install` permits installing bubblewrap through the system's package manager."""
    if policy.sandbox.backend == "bubblewrap":
        return _bubblewrap(policy, install)
    if policy.sandbox.backend == "kubernetes":
        return _kubernetes(policy)
    from .docker import Docker

    try:
        return Docker(policy)
    except SandboxError as no_docker:
        # A deployment that names its image or its runtime relies on it.
        chosen = policy.sandbox
        if chosen.backend == "docker" or chosen.image or chosen.runtime or sys.platform != "linux":
            raise
        try:
            backend = _bubblewrap(policy, install)
        except SandboxError as no_bubblewrap:
            raise SandboxError(
                f"No sandbox is available, so no code can run.\n{no_docker}\n{no_bubblewrap}"
            ) from None
    notice_once("No Docker engine answers, so the sandbox uses bubblewrap.")
    return backend


def connect_and_sweep(policy: SandboxPolicy) -> Backend:
    """Also removes what processes that have died left behind."""
    backend = connect(policy)
    try:
        backend.sweep()
    except BaseException:
        backend.close()
        raise
    cleanup.sweep_scratch()
    return backend


def prepare(policy: SandboxPolicy, *, rebuild: bool = False) -> str:
    """Build the image, or bubblewrap's libraries, and return the name."""
    with contextlib.closing(connect(policy, install=True)) as backend:
        return backend.prepare(rebuild=rebuild)


def _kubernetes(policy: SandboxPolicy) -> Backend:
    try:
        from .kubernetes.backend import Kubernetes
    except ImportError as error:
        raise SandboxError(
            f"The kubernetes backend needs its client ({error}). Run: pip install 'fumehood[kubernetes]'"
        ) from None
    return Kubernetes(policy)


def _bubblewrap(policy: SandboxPolicy, install: bool) -> Backend:
    if sys.platform != "linux":
        raise SandboxError('bubblewrap needs Linux. Install Docker, and set sandbox.backend to "docker".')
    if policy.sandbox.runtime:
        raise PolicyError('sandbox.runtime needs Docker. Remove it, or set sandbox.backend to "docker".')
    from .bubblewrap import Bubblewrap

    return Bubblewrap(policy, install=install)
