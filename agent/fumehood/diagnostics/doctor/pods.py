"""Checks what only a Kubernetes pod needs. The pod is read back, since the cluster may have changed it."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from fumehood_sandbox.errors import SandboxError

from .harness import ENFORCED, MISSING, OFF, PARTIAL, CheckResult, Harness, ProbeError, enforced_if

if TYPE_CHECKING:
    from fumehood_sandbox.backends.kubernetes.pod import Pod

_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"
_ONLY_SECCOMP = "only the seccomp filter keeps code off the network"
# These run in the sidecars of doctor's own two pods. Those have no seccomp filter, so they test the cluster.
_LISTEN = """
import socket, sys
family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
listener = socket.create_server((sys.argv[1], 0), family=family)
socket.create_connection(listener.getsockname()[:2], 2).close()
print(listener.getsockname()[1], flush=True)
sys.stdin.read()
"""
_CONNECT = """
import socket, sys
try:
    socket.create_connection((sys.argv[1], int(sys.argv[2])), 2).close()
    print("reached")
except OSError:
    print("blocked")
"""


def network(harness: Harness) -> CheckResult:
    """Check that code can create only Unix sockets."""
    families = harness.main.probe("socket_families")
    if "AF_UNIX" not in families:
        raise ProbeError("not even a Unix socket could be made")
    others = [family for family in families if family != "AF_UNIX"]
    return enforced_if(
        not others, "seccomp lets code make only Unix sockets", f"code can use {', '.join(others)}"
    )


def network_policy(harness: Harness) -> CheckResult:
    """Check that a NetworkPolicy denies all traffic, and that the cluster enforces it."""
    pod = harness.main.pod()
    manifest = pod.read()
    address = manifest["status"]["podIP"]
    with (
        _run_in_sidecar(pod, _LISTEN, address) as port,
        _run_in_sidecar(harness.small.pod(), _CONNECT, address, port) as answer,
    ):
        trial = f"one sandbox's pod {'reached' if answer == 'reached' else 'could not reach'} another"
    try:
        path = f"/apis/networking.k8s.io/v1/namespaces/{pod.cluster.namespace}/networkpolicies"
        policies = [each["spec"] for each in pod.cluster.each(path)]
    except SandboxError:
        return PARTIAL, f"{trial}; the account may not list networkpolicies to see what else is open"
    if directions := _open_ways(policies, manifest["metadata"]["labels"]):
        return MISSING, f"no NetworkPolicy denies all {' and '.join(directions)}, so {_ONLY_SECCOMP}"
    if answer == "reached":
        return PARTIAL, f"the cluster ignores its deny-all NetworkPolicy ({trial}), so {_ONLY_SECCOMP}"
    return ENFORCED, f"a NetworkPolicy denies all traffic, and {trial}"


def service_account(harness: Harness) -> CheckResult:
    """Check that the pod has no token, and no volume that the cluster added."""
    volumes = harness.main.pod().read()["spec"]["volumes"]
    if added := [volume["name"] for volume in volumes if "emptyDir" not in volume]:
        return MISSING, f"the cluster added volumes, which may hold credentials: {', '.join(added)}"
    has_token = harness.main.probe("os.path.lexists", _TOKEN)
    return enforced_if(not has_token, "the pod has no token", f"code sees {_TOKEN}")


def node_logs(harness: Harness) -> CheckResult:
    """Check that code cannot write to anything that the node keeps as a log."""
    message = harness.main.pod().read()["spec"]["containers"][0]["terminationMessagePath"]
    logs = (message, "/proc/1/fd/1", "/proc/1/fd/2")
    return enforced_if(
        not any(harness.main.probe("os.access", path, os.W_OK) for path in logs),
        "code can write neither to the container's output nor to its termination message",
        "code can write to the container's output or to its termination message",
    )


def noexec(harness: Harness) -> CheckResult:
    """Check that code cannot start a program that it wrote."""
    if harness.main.probe("starts_a_copy"):
        return PARTIAL, harness.main.runner.partial.get("noexec", "a program that code wrote started")
    return harness.judge("noexec", True, "volumes lack noexec, but commands.allow refuses what code wrote")


def rollback(harness: Harness) -> CheckResult:
    """Check that the variables survive a cell that runs out of memory."""
    if not harness.policy.sandbox.checkpoints:
        return OFF, "sandbox.checkpoints is false"
    result = harness.small.run(f"b'x' * {2 * harness.small.limits.memory}")
    if result.ok:
        raise ProbeError("the memory limit stopped nothing")
    if result.state == "lost":
        return PARTIAL, harness.main.runner.partial.get("rollback", "a lack of memory lost the variables")
    return harness.judge("rollback", True, "the variables outlasted a cell that ran out of memory")


def deadline(harness: Harness) -> CheckResult:
    """Check that the pod still has the policy's deadline."""
    seconds = harness.main.pod().read()["spec"].get("activeDeadlineSeconds")
    return enforced_if(
        seconds is not None and seconds < harness.policy.kubernetes.deadline + 1,
        f"the pod has a deadline of {seconds} s",
        "the cluster removed or extended the pod's deadline",
    )


def runtime(harness: Harness) -> CheckResult:
    """Check that the pod has the RuntimeClass that the policy names."""
    if not (wanted := harness.policy.sandbox.runtime):
        return OFF, "sandbox.runtime is not set"
    actual = harness.main.pod().read()["spec"].get("runtimeClassName")
    return enforced_if(
        actual == wanted,
        f"the pod has the RuntimeClass {actual}, and code sees the kernel {harness.main.probe('kernel')}",
        f"the pod has the RuntimeClass {actual}, not {wanted}",
    )


def _open_ways(policies: list[dict[str, Any]], labels: dict[str, str]) -> list[str]:
    """Return the open directions. One is closed if some policy covers it, and none lets anything pass."""
    selecting = [policy for policy in policies if _selects(policy.get("podSelector", {}), labels)]
    covering = {
        way: [policy for policy in selecting if way.title() in policy["policyTypes"]]
        for way in ("ingress", "egress")
    }
    return [way for way, found in covering.items() if not found or any(policy.get(way) for policy in found)]


def _selects(selector: dict[str, Any], labels: dict[str, str]) -> bool:
    def holds(term: dict[str, Any]) -> bool:
        matches = labels.get(term["key"]) in term["values"] if term.get("values") else term["key"] in labels
        return matches == (term["operator"] in ("In", "Exists"))

    has_labels: bool = selector.get("matchLabels", {}).items() <= labels.items()
    return has_labels and all(map(holds, selector.get("matchExpressions", ())))


@contextlib.contextmanager
def _run_in_sidecar(pod: "Pod", code: str, *arguments: str) -> Iterator[str]:
    """Run code in a pod's sidecar, and yield its first line. It may keep running until the block ends."""
    with contextlib.closing(pod.execute(["python3", "-I", "-S", "-c", code, *arguments])) as opening:
        stream = opening.stream()
        stream.connection.patience = 30
        if not (line := stream.receive_line()):
            raise ProbeError(f"the probe failed: {stream.stderr_tail()[-200:]}")
        yield line
