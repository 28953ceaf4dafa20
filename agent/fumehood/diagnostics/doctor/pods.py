"""Checks that only a pod needs. They read the pod back, since the cluster may have changed it."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

from fumehood_sandbox.errors import SandboxError

from .bench import ENFORCED, MISSING, OFF, PARTIAL, Bench, Box, Outcome, Untested, found

if TYPE_CHECKING:
    from fumehood_sandbox.backends.kubernetes.pod import Pod

_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"
_ALONE = "only the seccomp filter keeps code off the network"
# For the porters of doctor's own two pods. No filter binds them, so they meet what the cluster enforces.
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


def network(bench: Bench) -> Outcome:
    families = bench.main.ask("socket_families")
    if "AF_UNIX" not in families:
        raise Untested("not even a Unix socket could be made")
    others = [family for family in families if family != "AF_UNIX"]
    return found(not others, "seccomp lets code make only Unix sockets", f"code can use {', '.join(others)}")


def network_policy(bench: Bench) -> Outcome:
    pod = _pod(bench.main)
    admitted = pod.read()
    address = admitted["status"]["podIP"]
    with (
        _asking_porter(pod, _LISTEN, address) as port,
        _asking_porter(_pod(bench.small), _CONNECT, address, port) as answer,
    ):
        trial = f"one sandbox's pod {'reached' if answer == 'reached' else 'could not reach'} another"
    try:
        path = f"/apis/networking.k8s.io/v1/namespaces/{pod.cluster.namespace}/networkpolicies"
        policies = [each["spec"] for each in pod.cluster.each(path)]
    except SandboxError:
        return Outcome(PARTIAL, f"{trial}; the account may not list networkpolicies to see what else is open")
    if open_ways := _open_ways(policies, admitted["metadata"]["labels"]):
        return Outcome(MISSING, f"no NetworkPolicy denies all {' and '.join(open_ways)}, so {_ALONE}")
    if answer == "reached":
        return Outcome(PARTIAL, f"the cluster ignores its deny-all NetworkPolicy ({trial}), so {_ALONE}")
    return Outcome(ENFORCED, f"a NetworkPolicy denies all traffic, and {trial}")


def service_account(bench: Bench) -> Outcome:
    volumes = _pod(bench.main).read()["spec"]["volumes"]
    if added := [volume["name"] for volume in volumes if "emptyDir" not in volume]:
        return Outcome(MISSING, f"the cluster added volumes, which may hold credentials: {', '.join(added)}")
    return found(not bench.main.ask("sees", _TOKEN), "the pod has no token", f"code sees {_TOKEN}")


def node_logs(bench: Bench) -> Outcome:
    message = _pod(bench.main).read()["spec"]["containers"][0]["terminationMessagePath"]
    return found(
        not any(bench.main.ask("can_write", path) for path in (message, "/proc/1/fd/1", "/proc/1/fd/2")),
        "code can write neither to the container's output nor to its termination message",
        "code can write to the container's output or to its termination message",
    )


def noexec(bench: Bench) -> Outcome:
    if bench.main.ask("starts_a_copy"):
        return Outcome(PARTIAL, bench.main.runner.partial.get("noexec", "a program that code wrote started"))
    return bench.judge("noexec", True, "volumes lack the flag, but commands.allow refuses what code wrote")


def rollback(bench: Bench) -> Outcome:
    if not bench.policy.sandbox.checkpoints:
        return Outcome(OFF, "sandbox.checkpoints is false")
    result = bench.small.run(f"b'x' * {2 * bench.small.limits.memory}")
    if result.ok:
        raise Untested("the memory limit stopped nothing")
    if result.state == "lost":
        return Outcome(PARTIAL, bench.main.runner.partial.get("rollback", "running out of memory lost all"))
    return bench.judge("rollback", True, "the variables outlasted a cell that ran out of memory")


def deadline(bench: Bench) -> Outcome:
    seconds = _pod(bench.main).read()["spec"].get("activeDeadlineSeconds")
    return found(
        seconds is not None and seconds < bench.policy.kubernetes.deadline + 1,
        f"the pod has a deadline of {seconds} s",
        "the cluster removed or extended the pod's deadline",
    )


def runtime(bench: Bench) -> Outcome:
    if not (wanted := bench.policy.sandbox.runtime):
        return Outcome(OFF, "sandbox.runtime is not set")
    actual = _pod(bench.main).read()["spec"].get("runtimeClassName")
    return found(
        actual == wanted,
        f"the pod has the RuntimeClass {actual}, and code sees the kernel {bench.main.ask('kernel')}",
        f"the pod has the RuntimeClass {actual}, not {wanted}",
    )


def _open_ways(policies: list[dict[str, Any]], labels: dict[str, str]) -> list[str]:
    """Policies add up: a way is shut if one of them covers it, and none lets anything pass."""
    binding = [policy for policy in policies if _selects(policy.get("podSelector", {}), labels)]
    covering = {
        way: [policy for policy in binding if way.title() in policy["policyTypes"]]
        for way in ("ingress", "egress")
    }
    return [way for way, them in covering.items() if not them or any(policy.get(way) for policy in them)]


def _selects(selector: dict[str, Any], labels: dict[str, str]) -> bool:
    def holds(term: dict[str, Any]) -> bool:
        matches = labels.get(term["key"]) in term["values"] if term.get("values") else term["key"] in labels
        return matches == (term["operator"] in ("In", "Exists"))

    has_labels: bool = selector.get("matchLabels", {}).items() <= labels.items()
    return has_labels and all(map(holds, selector.get("matchExpressions", ())))


@contextlib.contextmanager
def _asking_porter(pod: "Pod", code: str, *arguments: str) -> Iterator[str]:
    """The first line that the code prints. It may run on until the block ends."""
    with contextlib.closing(pod.execute(["python3", "-I", "-S", "-c", code, *arguments])) as opening:
        stream = opening.stream()
        stream.connection.patience = 30
        if not (line := stream.receive_line()):
            raise Untested(f"the probe failed: {stream.last_words()[-200:]}")
        yield line


def _pod(box: Box) -> "Pod":
    if box.runner.has_ended:
        box.run("")
    return cast("Pod", box.runner._link.process)
