"""Starts pods, and removes those that nobody needs."""

import contextlib
import threading
import time
from pathlib import Path

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.files import cleanup
from fumehood_sandbox.policy import Limits, SandboxPolicy

from .causes import Refusal
from .cluster import Cluster
from .manifest import LABELS, SCRATCH
from .pod import Pod, remove

_SELECTOR = ",".join(map("=".join, LABELS.items()))
_FINISHED = "status.phase!=Pending,status.phase!=Running"
_SWEEP_SECONDS = 300


class Kubernetes:
    name = "kubernetes"

    def __init__(self, policy: SandboxPolicy) -> None:
        self._policy = policy
        self._cluster = Cluster(policy.kubernetes)
        self._swept_at = time.monotonic()

    def prepare(self, *, rebuild: bool = False) -> str:
        """The nodes pull the image, so there is nothing to build."""
        return str(self._policy.sandbox.image)

    def start(self, inputs: Path, limits: Limits) -> Pod:
        # A server connects only once, and other replicas may die at any time after that.
        if time.monotonic() > self._swept_at + _SWEEP_SECONDS:
            self._swept_at = time.monotonic()
            threading.Thread(target=self._sweep_finished, name="fumehood-sweep", daemon=True).start()
        return Pod(self._cluster, self._policy, inputs, limits)

    def sweep(self) -> None:
        # A start will name any right that it lacks. An API that does not answer is not waited for twice.
        with contextlib.suppress(Refusal):
            self._sweep()

    def close(self) -> None:
        self._cluster.close()

    def _sweep_finished(self) -> None:
        with contextlib.suppress(SandboxError):
            self._sweep(fieldSelector=_FINISHED)

    def _sweep(self, **query: str) -> None:
        for pod in self._cluster.each(self._cluster.pods, labelSelector=_SELECTOR, **query):
            name, scratch = pod["metadata"]["name"], pod["metadata"].get("annotations", {}).get(SCRATCH)
            is_finished = pod["status"].get("phase") in ("Succeeded", "Failed")
            if scratch and (is_finished or any(map(cleanup.is_abandoned, (name, scratch)))):
                remove(self._cluster, name)
