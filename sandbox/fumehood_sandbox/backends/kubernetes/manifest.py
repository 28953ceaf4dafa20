"""Builds the manifest of a sandbox's pod."""

import math
import secrets
from collections.abc import Sequence
from typing import Any

from fumehood_sandbox.errors import PolicyError
from fumehood_sandbox.files import cleanup
from fumehood_sandbox.files.datasets import Dataset
from fumehood_sandbox.guest import layout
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


def describe_pod(
    policy: SandboxPolicy, limits: Limits, scratch: str, datasets: Sequence[Dataset] = ()
) -> Json:
    """Return a pod with the sandbox's container, and a sidecar for the host's streams that runs no cell."""
    settings = policy.kubernetes
    # RLIMIT_NPROC counts a user's processes in all pods of a node.
    guest = _FIRST_USER + 2 * secrets.randbelow(_USERS)
    sidecar = guest + 1
    writable = {
        path.rpartition("/")[2]: (path, size) for path, size in writable_mounts(limits.writable).items()
    }
    on_disk, disk_mounts = _dataset_volumes(datasets)
    if limits.scratch:
        # The supervisor enforces the cap. Eviction, which costs the variables, is a second barrier.
        on_disk.append({"name": "scratch", "emptyDir": {"sizeLimit": str(2 * limits.scratch + 2**30)}})
        disk_mounts.append({"name": "scratch", "mountPath": layout.SCRATCH})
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
            *disk_mounts,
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
            "volumes": [{"name": "inputs", "emptyDir": {}}, *in_memory, *on_disk],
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


def _dataset_volumes(datasets: Sequence[Dataset]) -> tuple[list[Json], list[Json]]:
    """Return the volumes and mounts of the datasets, and of the empty things that cover what is withheld."""
    claims: dict[str, str] = {}
    mounts = []
    for dataset in datasets:
        if not dataset.settings.claim:
            raise PolicyError(
                f"A pod cannot mount a path of this machine. Set datasets.{dataset.name}.claim to the "
                "PersistentVolumeClaim that holds the same data, in the namespace of the sandboxes."
            )
        claim, _, below = dataset.settings.claim.partition("/")
        volume = claims.setdefault(claim, f"dataset-{len(claims)}")  # A pod may name a claim only once.
        mounts.append({"name": volume, "mountPath": dataset.target, "subPath": below})
        for each in dataset.withheld:
            cover = {"name": "no-folder"} if each.is_folder else {"name": "no-file", "subPath": "none"}
            mounts.append(cover | {"mountPath": f"{dataset.folder}/{each.name}"})
    volumes: list[Json] = [
        {"name": volume, "persistentVolumeClaim": {"claimName": claim, "readOnly": True}}
        for claim, volume in claims.items()
    ]
    if any(dataset.withheld for dataset in datasets):
        # The only kind of volume that gives a file with no other object in the cluster.
        file = {"path": "none", "mode": 0, "fieldRef": {"fieldPath": "metadata.annotations['none']"}}
        volumes += [
            {"name": "no-folder", "emptyDir": {}},
            {"name": "no-file", "downwardAPI": {"items": [file]}},
        ]
    return volumes, [mount | {"readOnly": True} for mount in mounts]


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
