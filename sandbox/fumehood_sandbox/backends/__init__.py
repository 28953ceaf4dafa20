"""The backends, which start a confined Python process: Docker, bubblewrap and Kubernetes.

A new backend implements `base.Backend` and `base.Process`, and is chosen in `connect`.
"""

import contextlib
import sys

from fumehood_sandbox.errors import PolicyError, SandboxError
from fumehood_sandbox.files import cleanup
from fumehood_sandbox.log import notice_once
from fumehood_sandbox.policy import SandboxPolicy

from .base import Backend


def connect(policy: SandboxPolicy, *, install: bool = False) -> Backend:
    """Return the backend that the policy chooses. If none works, raise: code never runs unconfined.

    With `install`, a missing bubblewrap may be installed through the system's package manager.
    """
    if policy.sandbox.backend == "bubblewrap":
        return _connect_bubblewrap(policy, install)
    if policy.sandbox.backend == "kubernetes":
        return _connect_kubernetes(policy)
    from .docker import Docker

    try:
        return Docker(policy)
    except SandboxError as no_docker:
        # A deployment that names its image or its runtime relies on it.
        chosen = policy.sandbox
        if chosen.backend == "docker" or chosen.image or chosen.runtime or sys.platform != "linux":
            raise
        try:
            backend = _connect_bubblewrap(policy, install)
        except SandboxError as no_bubblewrap:
            raise SandboxError(
                f"No sandbox is available, so no code can run.\n{no_docker}\n{no_bubblewrap}"
            ) from None
    notice_once("No Docker engine answers, so the sandbox uses bubblewrap.")
    return backend


def connect_and_sweep(policy: SandboxPolicy) -> Backend:
    """Return the policy's backend, after removing what dead fumehood processes left behind."""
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


def _connect_kubernetes(policy: SandboxPolicy) -> Backend:
    try:
        from .kubernetes.pod import Kubernetes
    except ImportError as error:
        raise SandboxError(
            f"The kubernetes backend needs its client ({error}). Run: pip install 'fumehood[kubernetes]'"
        ) from None
    return Kubernetes(policy)


def _connect_bubblewrap(policy: SandboxPolicy, install: bool) -> Backend:
    if sys.platform != "linux":
        raise SandboxError('bubblewrap needs Linux. Install Docker, and set sandbox.backend to "docker".')
    if policy.sandbox.runtime:
        raise PolicyError('sandbox.runtime needs Docker. Remove it, or set sandbox.backend to "docker".')
    from .bubblewrap import Bubblewrap

    return Bubblewrap(policy, install=install)
