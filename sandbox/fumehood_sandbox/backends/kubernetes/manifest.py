"""Builds the manifest of a sandbox's pod."""

import math
import secrets
from typing import Any

from fumehood_sandbox.files import cleanup
from fumehood_sandbox.guest.layout import INPUTS, WORK
from fumehood_sandbox.policy import Limits, SandboxPolicy

from ..base import writable_mounts
from ..payload import PYTHON_ARGUMENTS
from . import inside

LABELS = {"app.kubernetes.io/name": "fumehood-sandbox"}
SCRATCH = "fumehood/scratch"
SANDBOX, SIDECAR = "sandbox", "porter"  # The containers' names, on which a cluster's rules may rely.
_SIDECAR_RESOURCES = {
    "requests": {"cpu": "10m", "memory": "24Mi"},
    "limits": {"cpu": "500m", "memory": "96Mi"},
}
_FIRST_USER, _USERS = 2**30, 2**29

Json = dict[str, Any]


def describe_pod(policy: SandboxPolicy, limits: Limits, scratch: str) -> Json:
    """Return a pod with the sandbox's container, and a sidecar for the host's streams that runs no cell."""
    settings = policy.kubernetes
    # RLIMIT_NPROC counts a user's processes in all pods of a node.
    guest = _FIRST_USER + 2 * secrets.randbelow(_USERS)
    sidecar = guest + 1
    writable = {
        path.rpartition("/")[2]: (path, size) for path, size in writable_mounts(limits.writable).items()
    }
    sandbox_container = _container(SANDBOX, policy, guest) | {
        "command": inside.command("entry", sidecar, math.ceil(settings.start_timeout), *PYTHON_ARGUMENTS),
        "workingDir": WORK,
        "resources": {
            "limits": _resources(limits.cpus, limits.memory),
            "requests": _resources(
                min(settings.cpu_request, limits.cpus), min(settings.memory_request, limits.memory)
            ),
        },
        "volumeMounts": [
            {"name": "inputs", "mountPath": INPUTS, "readOnly": True},
            *({"name": name, "mountPath": path} for name, (path, _) in writable.items()),
        ],
        # The kubelet always mounts this file from the node's disk, writable to all, and copies it into the
        # pod's status. So it goes where the guest cannot enter, which the guest checks.
        "terminationMessagePath": f"/root/{scratch}",
    }
    sidecar_container = _container(SIDECAR, policy, sidecar) | {
        "command": inside.command("watchdog", guest),
        "workingDir": "/",
        "resources": _SIDECAR_RESOURCES,
        "volumeMounts": [{"name": "inputs", "mountPath": INPUTS}],
    }
    in_memory = [
        {"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": str(size)}}
        for name, (_, size) in writable.items()
    ]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": cleanup.new_name(), "labels": LABELS, "annotations": {SCRATCH: scratch}},
        "spec": {
            "containers": [sandbox_container, sidecar_container],
            "volumes": [{"name": "inputs", "emptyDir": {}}, *in_memory],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": math.ceil(settings.deadline),
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "hostname": "sandbox",
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "runtimeClassName": policy.sandbox.runtime,
            "nodeSelector": {"kubernetes.io/os": "linux", **settings.node_selector},
            "tolerations": [_toleration(taint) for taint in settings.tolerations],
            "imagePullSecrets": [{"name": name} for name in settings.pull_secrets],
        },
    }


def guest_user(pod: Json) -> int:
    """Return the user id of the sandbox's container."""
    return int(pod["spec"]["containers"][0]["securityContext"]["runAsUser"])


def _container(name: str, policy: SandboxPolicy, user: int) -> Json:
    return {
        "name": name,
        "image": policy.sandbox.image,
        "imagePullPolicy": "IfNotPresent",
        "securityContext": {
            "runAsUser": user,
            "runAsGroup": user,
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def _resources(cpus: float, memory: int) -> Json:
    return {"cpu": f"{round(cpus * 1000)}m", "memory": str(memory)}


def _toleration(taint: str) -> Json:
    pair, _, effect = taint.partition(":")
    key, equals, value = pair.partition("=")
    return {"key": key, "operator": "Equal" if equals else "Exists", "value": value, "effect": effect}
