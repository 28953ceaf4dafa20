"""Tests each protection of a policy in real sandboxes."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from fumehood.policy import Policy
from fumehood_sandbox.errors import FumehoodError

from . import checks, pods
from .harness import ENFORCED, MISSING, OFF, CheckResult, Harness, ProbeError

CHECKS: dict[str, Callable[[Harness], CheckResult]] = {
    "network": checks.network,
    "host files": checks.host_files,
    "environment": checks.environment,
    "non-root": checks.user,
    "capabilities": checks.capabilities,
    "privilege gain": checks.privilege_gain,
    "system calls": checks.system_calls,
    "read-only system": checks.system,
    "read-only inputs": checks.inputs,
    "runtime": checks.runtime,
    "memory": checks.memory,
    "swap": checks.swap,
    "cpus": checks.cpus,
    "processes": checks.processes,
    "disk": checks.disk,
    "scratch": checks.scratch,
    "time": checks.time,
    "output": checks.output,
    "file rules": checks.files,
    "datasets": checks.datasets,
    "commands": checks.commands,
    "restricted Python": checks.restricted_python,
    "audit log": checks.audit_log,
}
# On Kubernetes these replace the checks of the same name, or come after the rest.
_POD_CHECKS: dict[str, Callable[[Harness], CheckResult]] = {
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
    """How well one protection holds, and the evidence for that."""

    protection: str
    status: str
    """One of `enforced`, `partial`, `missing`, or `off` where the policy does not ask for it."""
    reason: str


@dataclass(frozen=True)
class DoctorReport:
    """The findings of one run, and the backend that was tested."""

    backend: str
    findings: list[Finding]

    @property
    def shortfalls(self) -> list[Finding]:
        """The findings that are partial or missing."""
        return [finding for finding in self.findings if finding.status not in (ENFORCED, OFF)]


def run_checks(policy: Policy, on_finding: Callable[[Finding], None]) -> DoctorReport:
    """Run every check, passing each finding to `on_finding`. Raise SandboxError if no sandbox starts."""
    with contextlib.ExitStack() as cleanup:
        harness = Harness(policy, cleanup)
        report = DoctorReport(harness.main.runner.backend, [])
        for protection, check in (CHECKS | _POD_CHECKS if report.backend == "kubernetes" else CHECKS).items():
            try:
                status, reason = check(harness)
            except (ProbeError, FumehoodError, OSError) as error:
                status, reason = MISSING, f"it could not be tested: {error}"
            report.findings.append(Finding(protection, status, reason))
            on_finding(report.findings[-1])
        return report
