"""`fumehood doctor` tests a policy's protections on this machine, and fails unless each is fully enforced."""

from argparse import Namespace
from dataclasses import asdict

from fumehood.diagnostics.doctor import CHECKS, Finding, run_checks

from .. import status
from ..environment import load_policy
from ..terminal.screen import Screen

_STYLES = {"partial": "yellow", "missing": "red", "off": "dim"}


def run(arguments: Namespace) -> int:
    """Run the checks, and print what each found."""
    policy = load_policy(arguments).for_role(arguments.role)
    width = max(map(len, CHECKS))

    def show(finding: Finding) -> None:
        if not arguments.json:
            line = f"{finding.status:<8}  {finding.protection:<{width}}  {finding.reason}"
            screen.result(line, style=_STYLES.get(finding.status, ""))

    with Screen(json=arguments.json) as screen:
        report = run_checks(policy, show)
        unmet = ", ".join(f"{finding.protection} ({finding.status})" for finding in report.shortfalls)
        subject = f"The policy {policy.source}" if policy.source else "The default policy"
        subject += f", for the role {policy.role}," if policy.role else ""
        verdict = f"is not met on {report.backend}: {unmet}" if unmet else f"is met on {report.backend}"
        summary = {"ok": not unmet, "policy": policy.fingerprint, "role": policy.role}
        screen.report(summary | asdict(report), f"\n{subject} {verdict}.", style="bold")
    return status.FAILED if unmet else status.DONE
