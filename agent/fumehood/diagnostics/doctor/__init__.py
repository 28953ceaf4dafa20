"""Tests each protection of a policy in real sandboxes."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from fumehood.policy import Policy
from fumehood_sandbox.errors import FumehoodError

from . import isolation, limits, pods, rules
from .bench import ENFORCED, MISSING, OFF, Bench, Outcome, Untested

CHECKS: dict[str, Callable[[Bench], Outcome]] = {
    "network": isolation.network,
    "host files": isolation.host_files,
    "environment": isolation.environment,
    "non-root": isolation.user,
    "capabilities": isolation.capabilities,
    "privilege gain": isolation.privilege_gain,
    "system calls": isolation.system_calls,
    "read-only system": isolation.system,
    "read-only inputs": isolation.inputs,
    "runtime": isolation.runtime,
    "memory": limits.memory,
    "swap": limits.swap,
    "cpus": limits.cpus,
    "processes": limits.processes,
    "disk": limits.disk,
    "time": limits.time,
    "output": limits.output,
    "file rules": rules.files,
    "commands": rules.commands,
    "restricted Python": rules.restricted_python,
    "audit log": rules.audit_log,
}
# On Kubernetes these replace the checks of the same name, or come after the rest.
_POD_CHECKS: dict[str, Callable[[Bench], Outcome]] = {
    "network": pods.network,
    "runtime": pods.runtime,
    "network policy": pods.network_policy,
    "service account": pods.service_account,
    "node logs": pods.node_logs,
    "noexec": pods.noexec,
    "rollback": pods.rollback,
    "deadline": pods.deadline,
}


@dataclass(frozen=True)
class Finding:
    protection: str
    status: str
    """`enforced`, `partial`, `missing`, or `off` where the policy does not ask for it."""
    reason: str


@dataclass(frozen=True)
class Report:
    backend: str
    findings: list[Finding]

    @property
    def shortfalls(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.status not in (ENFORCED, OFF)]


def examine(policy: Policy, on_finding: Callable[[Finding], None]) -> Report:
    """Raises a SandboxError if no sandbox starts at all."""
    with contextlib.ExitStack() as cleanup:
        bench = Bench(policy, cleanup)
        report = Report(bench.main.runner.backend, [])
        for protection, check in (CHECKS | _POD_CHECKS if report.backend == "kubernetes" else CHECKS).items():
            try:
                outcome = check(bench)
            except (Untested, FumehoodError, OSError) as error:
                outcome = Outcome(MISSING, f"it could not be tested: {error}")
            report.findings.append(Finding(protection, outcome.status, outcome.reason))
            on_finding(report.findings[-1])
        return report
