"""The Kubernetes backend. It starts each sandbox's pod, explains why one failed, and removes it."""

import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.files import cleanup
from fumehood_sandbox.files.datasets import Dataset
from fumehood_sandbox.guest.layout import DATASETS
from fumehood_sandbox.policy import Limits, SandboxPolicy

from ..base import Confinement, ProcessLost
from . import inside
from .cluster import ApiRefusal, Cluster
from .manifest import LABELS, SANDBOX, SCRATCH, Json, describe_pod, guest_user
from .streams import InputSender, PendingExec

_SELECTOR = ",".join(map("=".join, LABELS.items()))
_FINISHED = "status.phase!=Pending,status.phase!=Running"
_SWEEP_SECONDS = 300

# Load balancers commonly drop a connection after a minute of silence.
_HEARTBEAT_SECONDS = 20.0
_ENDING_SECONDS = 2
_FRESH_SHARE = 0.25

_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_NO_CONTAINER = ("CreateContainerError", "CreateContainerConfigError", "RunContainerError")


class Kubernetes:
    """The backend that runs each sandbox as a pod."""

    name = "kubernetes"

    def __init__(self, policy: SandboxPolicy) -> None:
        self._policy = policy
        self._cluster = Cluster(policy.kubernetes)
        self._swept_at = time.monotonic()

    def prepare(self, *, rebuild: bool = False) -> str:
        """Return the image's name. The nodes pull the image, so there is nothing to build."""
        return str(self._policy.sandbox.image)

    def start(self, inputs: Path, limits: Limits, datasets: Sequence[Dataset] = ()) -> "Pod":
        # A server connects only once, and other replicas may die at any time after that.
        if time.monotonic() > self._swept_at + _SWEEP_SECONDS:
            self._swept_at = time.monotonic()
            threading.Thread(target=self._sweep_finished, name="fumehood-sweep", daemon=True).start()
        return Pod(self._cluster, self._policy, inputs, limits, datasets)

    def sweep(self) -> None:
        # `start` reports a missing permission. An unreachable API raises here, to avoid a second wait.
        with contextlib.suppress(ApiRefusal):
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


class Pod:
    """A sandbox's pod. Creating this object starts the pod, and connects to its guest."""

    def __init__(
        self,
        cluster: Cluster,
        policy: SandboxPolicy,
        inputs: Path,
        limits: Limits,
        datasets: Sequence[Dataset],
    ) -> None:
        self.cluster, self._settings = cluster, policy.kubernetes
        manifest = describe_pod(policy, limits, inputs.parent.name, datasets)
        self.name: str = manifest["metadata"]["name"]
        self._expires = time.monotonic() + self._settings.deadline
        self._closed = threading.Event()
        with contextlib.ExitStack() as undo:
            # Registered first, since a request that times out may still create the pod.
            undo.callback(remove, cluster, self.name)
            self._wait_until_running(cluster.call("POST", cluster.pods, manifest))
            pending = self.execute(inside.command("watchdog", guest_user(manifest)))
            undo.callback(pending.close)
            self._inputs = InputSender(self.execute, inputs)
            undo.callback(self._inputs.close)
            self._stream = pending.stream()
            undo.pop_all()
        now = time.monotonic()
        self.confinement = Confinement(
            rlimits={"RLIMIT_NPROC": limits.processes},
            in_pod=True,
            fresh_until=now + _FRESH_SHARE * (self._expires - now),
        )
        self.publish, self.stderr_tail = self._inputs.deliver, self._stream.stderr_tail
        self.send = self._stream.send
        threading.Thread(target=self._send_heartbeats, name="fumehood-heartbeat", daemon=True).start()

    def receive(self) -> bytes:
        if not (data := self._stream.receive()):
            # Finding the reason takes a moment, in which a pool must not hand this pod out.
            self.confinement = dataclasses.replace(self.confinement, fresh_until=-math.inf)
            if reason := self._wait_for_end_reason():
                raise ProcessLost(reason)
        return data

    def read(self) -> Json:
        """Fetch the pod's current state from the API server."""
        return self.cluster.call("GET", f"{self.cluster.pods}/{self.name}")

    def execute(self, command: list[str]) -> PendingExec:
        """Start a command in the pod's sidecar container."""
        return PendingExec(self.cluster, self.name, command)

    def close(self) -> None:
        self._closed.set()
        self._stream.close()
        try:
            with contextlib.suppress(SandboxError):
                # This stream ends with the guest, well before the cluster would tell of that.
                self._inputs.stream.connection.patience = _ENDING_SECONDS
                self._inputs.stream.receive()
        finally:
            self._inputs.close()
            remove(self.cluster, self.name)

    def _wait_until_running(self, pod: Json) -> None:
        began = time.monotonic()
        while not _is_running(pod):
            waited = time.monotonic() - began
            is_late = waited > self._settings.start_timeout
            if problem := _why_cannot_start(pod):
                raise SandboxError(problem)
            if (is_late or waited > self._settings.schedule_timeout) and (problem := _why_unscheduled(pod)):
                raise SandboxError(problem)
            if is_late:
                raise SandboxError(
                    f"The sandbox's pod did not start within {self._settings.start_timeout:g} s. If the "
                    "image is slow to pull, raise kubernetes.start_timeout. For other causes, see: "
                    f"kubectl get events -n {self.cluster.namespace} "
                    f"--field-selector involvedObject.name={self.name}"
                )
            time.sleep(min(max(waited / 20, 0.1), 1))
            if not (found := self._find()):
                raise SandboxError("The sandbox's pod was deleted while it started. Try again.")
            pod = found

    def _find(self) -> Json | None:
        try:
            return self.read()
        except ApiRefusal as refusal:
            if refusal.status == 404:
                return None
            raise

    def _wait_for_end_reason(self) -> str | None:
        if time.monotonic() >= self._expires - 1:  # The cluster counts from a whole second.
            return "its pod reached kubernetes.deadline"
        # The kubelet reports an end about a second after it.
        give_up_at = time.monotonic() + _ENDING_SECONDS
        with contextlib.suppress(SandboxError):
            while not self._closed.is_set() and time.monotonic() < give_up_at:
                if reason := _why_ended(pod) if (pod := self._find()) else "its pod was deleted":
                    return reason
                self._closed.wait(0.2)
        return None

    def _send_heartbeats(self) -> None:
        while not self._closed.wait(_HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError, SandboxError):
                self._stream.send(b"")
                self._inputs.stream.send(b"")


def remove(cluster: Cluster, name: str) -> None:
    """Delete a pod at once, ignoring errors."""
    # With the API out of reach the pod still ends by itself, and a later sweep removes it.
    with contextlib.suppress(SandboxError):
        cluster.call("DELETE", f"{cluster.pods}/{name}", gracePeriodSeconds=0)


def _is_running(pod: Json) -> bool:
    states = [state for _, state in _container_states(pod)]
    return bool(states) and all("running" in state for state in states)


def _why_unscheduled(pod: Json) -> str | None:
    for condition in pod["status"].get("conditions", ()):
        if condition.get("reason") == "Unschedulable":
            # Further sentences tell of the scheduler's own attempts.
            message = condition.get("message", "").partition(". ")[0].rstrip(".")
            if "persistentvolumeclaim" in message.lower():
                return (
                    f"The sandbox's pod cannot have a dataset's claim: {message}. The claim must be bound, "
                    "and in the namespace of the sandboxes."
                )
            return (
                f"No node can take the sandbox's pod: {message}. Check the requests, node_selector and "
                "tolerations in [kubernetes], or add nodes. If the cluster adds them by itself, raise "
                "kubernetes.schedule_timeout."
            )
    return None


def _why_cannot_start(pod: Json) -> str | None:
    image = pod["spec"]["containers"][0]["image"]
    for _, state in _container_states(pod):
        details = state.get("waiting") or state.get("terminated") or {}
        message = (details.get("message") or details.get("reason", "")).strip().rstrip(".")
        if details.get("reason") in _NO_IMAGE:
            return (
                f"The cluster cannot pull the image {image}: {message}. Push it to a registry that the nodes "
                "reach, and check sandbox.image and kubernetes.pull_secrets."
            )
        if "subPath" in message or f"{DATASETS}/" in message:
            return f"The node cannot mount a dataset: {message}. Its claim must hold what its path does."
        if details.get("reason") in _NO_CONTAINER or ("terminated" in state and not _why_disrupted(pod)):
            return f"The image {image} did not start: {message}. It needs Python 3.11 or later as python3."
    if ending := _why_ended(pod):
        return f"The sandbox did not start: {ending}."
    return None


def _why_ended(pod: Json) -> str | None:
    """Return why the pod ended, or None if the cluster knows of no end."""
    if disruption := _why_disrupted(pod):
        return disruption
    for name, state in _container_states(pod):
        if name == SANDBOX and "terminated" in state:
            is_oom = state["terminated"].get("reason") == "OOMKilled"
            return "its pod ended, after running out of memory" if is_oom else "its pod ended"
    return None


def _why_disrupted(pod: Json) -> str | None:
    status = pod["status"]
    if status.get("reason") == "DeadlineExceeded":
        return "its pod reached kubernetes.deadline"
    for condition in status.get("conditions", ()):
        if condition["type"] == "DisruptionTarget" and condition["status"] == "True":
            return f"its pod was evicted ({condition.get('message') or condition.get('reason')})"
    if status.get("reason"):
        return f"the node ended its pod ({status.get('message') or status['reason']})"
    return "its pod was deleted" if pod["metadata"].get("deletionTimestamp") else None


def _container_states(pod: Json) -> Iterator[tuple[str, Json]]:
    return ((each["name"], each.get("state", {})) for each in pod["status"].get("containerStatuses", ()))
