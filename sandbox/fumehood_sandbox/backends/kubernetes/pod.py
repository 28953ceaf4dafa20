"""One sandbox's pod, from its creation to its removal."""

import contextlib
import dataclasses
import math
import threading
import time
from pathlib import Path

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.policy import Limits, SandboxPolicy

from ..base import Confinement, Lost
from . import causes, inside
from .cluster import Cluster
from .delivery import Delivery
from .exec_stream import Opening
from .manifest import Json, describe_pod, guest_user

# Load balancers commonly drop a connection after a minute of silence.
_HEARTBEAT_SECONDS = 20.0
_ENDING_SECONDS = 2
_FRESH_SHARE = 0.25


class Pod:
    def __init__(self, cluster: Cluster, policy: SandboxPolicy, inputs: Path, limits: Limits) -> None:
        self.cluster, self._settings = cluster, policy.kubernetes
        manifest = describe_pod(policy, limits, inputs.parent.name)
        self.name: str = manifest["metadata"]["name"]
        self._expires = time.monotonic() + self._settings.deadline
        self._closed = threading.Event()
        with contextlib.ExitStack() as undo:
            undo.callback(
                remove, cluster, self.name
            )  # First, since a request that times out may take effect.
            self._await_start(cluster.call("POST", cluster.pods, manifest))
            opening = self.execute(inside.command("watchdog", guest_user(manifest)))
            undo.callback(opening.close)
            self._delivery = Delivery(self.execute, inputs)
            undo.callback(self._delivery.close)
            self._stream = opening.stream()
            undo.pop_all()
        now = time.monotonic()
        self.confinement = Confinement(
            rlimits={"RLIMIT_NPROC": limits.processes},
            in_pod=True,
            fresh_until=now + _FRESH_SHARE * (self._expires - now),
        )
        self.publish, self.last_words = self._delivery.deliver, self._stream.last_words
        self.send = self._stream.send
        threading.Thread(target=self._keep_open, name="fumehood-heartbeat", daemon=True).start()

    def receive(self) -> bytes:
        if not (data := self._stream.receive()):
            # Finding the reason takes a moment, in which a pool must not hand this pod out.
            self.confinement = dataclasses.replace(self.confinement, fresh_until=-math.inf)
            if reason := self._why_it_ended():
                raise Lost(reason)
        return data

    def read(self) -> Json:
        return self.cluster.call("GET", f"{self.cluster.pods}/{self.name}")

    def execute(self, command: list[str]) -> Opening:
        return Opening(self.cluster, self.name, command)

    def close(self) -> None:
        self._closed.set()
        self._stream.close()
        try:
            with contextlib.suppress(SandboxError):
                # This stream ends with the guest, well before the cluster would tell of that.
                self._delivery.stream.connection.patience = _ENDING_SECONDS
                self._delivery.stream.receive()
        finally:
            self._delivery.close()
            remove(self.cluster, self.name)

    def _await_start(self, pod: Json) -> None:
        began = time.monotonic()
        while not causes.is_running(pod):
            waited = time.monotonic() - began
            is_late = waited > self._settings.start_timeout
            if problem := causes.why_it_cannot_start(pod):
                raise SandboxError(problem)
            if (is_late or waited > self._settings.schedule_timeout) and (
                problem := causes.why_unscheduled(pod)
            ):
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
        except causes.Refusal as refusal:
            if refusal.status == 404:
                return None
            raise

    def _why_it_ended(self) -> str | None:
        if time.monotonic() >= self._expires - 1:  # The cluster counts from a whole second.
            return "its pod reached kubernetes.deadline"
        # The kubelet reports an end about a second after it.
        give_up_at = time.monotonic() + _ENDING_SECONDS
        with contextlib.suppress(SandboxError):
            while not self._closed.is_set() and time.monotonic() < give_up_at:
                if reason := causes.why_it_ended(pod) if (pod := self._find()) else "its pod was deleted":
                    return reason
                self._closed.wait(0.2)
        return None

    def _keep_open(self) -> None:
        while not self._closed.wait(_HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError, SandboxError):
                self._stream.send(b"")
                self._delivery.stream.send(b"")


def remove(cluster: Cluster, name: str) -> None:
    # With the API out of reach the pod still ends by itself, and a later sweep removes it.
    with contextlib.suppress(SandboxError):
        cluster.call("DELETE", f"{cluster.pods}/{name}", gracePeriodSeconds=0)
