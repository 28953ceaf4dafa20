"""Implements `fumehood doctor`, which tests a policy's protections on this machine."""

from argparse import ArgumentParser, Namespace

from .. import options, status

SUMMARY = "test each protection of the policy in a real sandbox"

_STYLES = {"partial": "yellow", "missing": "red", "off": "dim"}


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    options.add_role(parser)
    options.add_json(parser)
    options.add_policy(parser)


def run(arguments: Namespace) -> int:
    """Print each finding as it comes, and fail if a protection is not fully enforced."""
    from dataclasses import asdict

    from fumehood.diagnostics.doctor import CHECKS, Finding, examine
    from fumehood.tools.result import to_json

    from ..environment import load_policy
    from ..screen import Screen

    policy = load_policy(arguments).for_role(arguments.role)
    width = max(map(len, CHECKS))

    def show(finding: Finding) -> None:
        if not arguments.json:
            line = f"{finding.status:<8}  {finding.protection:<{width}}  {finding.reason}"
            screen.line(line, screen.results, style=_STYLES.get(finding.status, ""))

    with Screen(json=arguments.json) as screen:
        report = examine(policy, show)
        unmet = ", ".join(f"{finding.protection} ({finding.status})" for finding in report.shortfalls)
        if arguments.json:
            summary = {"ok": not unmet, "policy": policy.fingerprint, "role": policy.role}
            print(to_json(summary | asdict(report)))
        else:
            subject = f"The policy {policy.source}" if policy.source else "The default policy"
            subject += f", for the role {policy.role}," if policy.role else ""
            verdict = f"is not met on {report.backend}: {unmet}" if unmet else f"is met on {report.backend}"
            screen.line(f"\n{subject} {verdict}.", screen.results, style="bold")
    return status.FAILED if unmet else status.DONE
