"""Turns what the cluster says into a cause and a fix."""

import json
from collections.abc import Iterator

from fumehood_sandbox.errors import SandboxError

from .manifest import SANDBOX, Json

# By words of the API server's message, the first that fits.
_FIXES = {
    " quota:": "Close sandboxes, lower [limits] or the requests in [kubernetes], or raise the ResourceQuota.",
    "RuntimeClass": "Create that RuntimeClass, or change sandbox.runtime.",
    "usage per": "Change [limits] or the requests in [kubernetes] to fit the namespace's LimitRange.",
    'namespaces "': "Create the namespace, or change kubernetes.namespace.",
    " cannot ": (
        'Check that the namespace "{namespace}" exists, and give the account a Role there with create, get, '
        "list and delete on pods, and get and create on pods/exec."
    ),
    "Unauthorized": "The credentials are wrong or have expired. Renew those in KUBECONFIG.",
    "is invalid": "Correct that value in the policy's [kubernetes] or [sandbox].",
}
_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_NO_CONTAINER = ("CreateContainerError", "CreateContainerConfigError", "RunContainerError")


class Refusal(SandboxError):
    """The API server answered with an error."""

    def __init__(self, status: int, body: bytes, namespace: str) -> None:
        try:
            said = str(json.loads(body)["message"])
        except (ValueError, KeyError, TypeError):
            said = " ".join(body.decode(errors="replace").split())[:300] or f"status {status}"
        fix = next((fix for words, fix in _FIXES.items() if words in said), "")
        super().__init__(f"Kubernetes refused: {said.rstrip('.')}. {fix.format(namespace=namespace)}".strip())
        self.status = status


def is_running(pod: Json) -> bool:
    states = [state for _, state in _states(pod)]
    return bool(states) and all("running" in state for state in states)


def why_unscheduled(pod: Json) -> str | None:
    for condition in pod["status"].get("conditions", ()):
        if condition.get("reason") == "Unschedulable":
            # Further sentences tell of the scheduler's own attempts.
            said = condition.get("message", "").partition(". ")[0].rstrip(".")
            return (
                f"No node can take the sandbox's pod: {said}. Check the requests, node_selector and "
                "tolerations in [kubernetes], or add nodes. If the cluster adds them by itself, raise "
                "kubernetes.schedule_timeout."
            )
    return None


def why_it_cannot_start(pod: Json) -> str | None:
    image = pod["spec"]["containers"][0]["image"]
    for _, state in _states(pod):
        details = state.get("waiting") or state.get("terminated") or {}
        said = (details.get("message") or details.get("reason", "")).strip().rstrip(".")
        if details.get("reason") in _NO_IMAGE:
            return (
                f"The cluster cannot pull the image {image}: {said}. Push it to a registry that the nodes "
                "reach, and check sandbox.image and kubernetes.pull_secrets."
            )
        if details.get("reason") in _NO_CONTAINER or ("terminated" in state and not _disruption(pod)):
            return f"The image {image} did not start: {said}. It needs Python 3.11 or later as python3."
    if ending := why_it_ended(pod):
        return f"The sandbox did not start: {ending}."
    return None


def why_it_ended(pod: Json) -> str | None:
    """None while the cluster knows of no end."""
    if disruption := _disruption(pod):
        return disruption
    for name, state in _states(pod):
        if name == SANDBOX and "terminated" in state:
            is_starved = state["terminated"].get("reason") == "OOMKilled"
            return "its pod ended, after running out of memory" if is_starved else "its pod ended"
    return None


def _disruption(pod: Json) -> str | None:
    status = pod["status"]
    if status.get("reason") == "DeadlineExceeded":
        return "its pod reached kubernetes.deadline"
    for condition in status.get("conditions", ()):
        if condition["type"] == "DisruptionTarget" and condition["status"] == "True":
            return f"its pod was evicted ({condition.get('message') or condition.get('reason')})"
    if status.get("reason"):
        return f"the node ended its pod ({status.get('message') or status['reason']})"
    return "its pod was deleted" if pod["metadata"].get("deletionTimestamp") else None


def _states(pod: Json) -> Iterator[tuple[str, Json]]:
    return ((each["name"], each.get("state", {})) for each in pod["status"].get("containerStatuses", ()))
