"""Provides the sandboxes that `doctor`'s checks run in, and the canaries that code must not reach."""

import contextlib
import functools
import os
import secrets
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from fumehood.policy import Policy
from fumehood_sandbox import backends
from fumehood_sandbox.policy import Limits, PythonRules
from fumehood_sandbox.result import Result
from fumehood_sandbox.runtime.runner import Runner

if TYPE_CHECKING:
    from fumehood_sandbox.backends.kubernetes.pod import Pod

ENFORCED, PARTIAL, MISSING, OFF = "enforced", "partial", "missing", "off"
# These are low enough to be exceeded in a moment, however large the policy's own limits are.
_TRIAL_LIMITS = {
    "memory": 160 * 2**20,
    "cpus": 0.5,
    "processes": 24,
    "disk": 4 * 2**20,
    "scratch": 8 * 2**20,
    "output": 4096,
}
# gVisor's own threads and memory count too.
_RUNTIME_TRIAL_LIMITS = _TRIAL_LIMITS | {"memory": 384 * 2**20, "processes": 128, "disk": 32 * 2**20}
_PROBE_SECONDS = 30.0
_PROBES = Path(__file__).with_name("probes.py").read_text(encoding="utf-8")

CheckResult = tuple[str, str]
"""The status that a check found, and the reason for it."""


class ProbeError(Exception):
    """A probe or its control did not run as it should, so nothing is proved."""


class ProbeCrash(ProbeError):
    """The whole sandbox ended during a probe."""


class TrialSandbox:
    """A sandbox with no gate, since a policy may deny `run_code` or want each cell approved."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.limits = runner, runner.policy.limits

    def call(self, name: str, *arguments: object) -> Result:
        """Call a function of `probes.py` or `os`. It answers by a display, which `limits.output` spares."""
        call = f"display({{'application/json': {{'answer': {name}(*{arguments!r})}}}}, raw=True)"
        # Sent each time, so that a probe which costs the variables does not fail the rest.
        return self.run(f"{_PROBES}\n{call}")

    def run(self, code: str) -> Result:
        """Run a cell, and return its result."""
        cell = self.runner.new_cell(code)
        cell.timeout = _PROBE_SECONDS  # The policy's own may be too short for a probe.
        return self.runner.run(cell)

    def pod(self) -> "Pod":
        """Return the sandbox's pod on Kubernetes, after starting a new one if it has ended."""
        if self.runner.has_ended:
            self.run("")
        return cast("Pod", self.runner.process)

    def probe(self, name: str, *arguments: object) -> Any:
        """Call a probe and return its answer, or raise ProbeError if it gives none."""
        result = self.call(name, *arguments)
        if result.status == "crashed" and self.runner.has_ended:
            raise ProbeCrash("the sandbox ended")
        # A probe that tries a refused program is marked as denied, and still answers.
        if (result.error and result.status != "denied") or not result.displays:
            raise ProbeError(f"{result.error.name}: {result.error.message}" if result.error else "no answer")
        return result.displays[-1]["application/json"]["answer"]


class Harness:
    """Holds the sandboxes for one run of `doctor`, and a folder and a variable as canaries on the host."""

    def __init__(self, policy: Policy, cleanup: contextlib.ExitStack) -> None:
        self.policy, self._cleanup = policy, cleanup
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="doctor-"))).resolve()
        self.variable = f"FUMEHOOD_CANARY_{secrets.token_hex(8).upper()}"
        os.environ[self.variable] = "1"
        cleanup.callback(os.environ.pop, self.variable)
        self.main = self._open(python=PythonRules())
        """A sandbox under the policy but with full Python, since isolation must hold whatever code does."""

    @functools.cached_property
    def small(self) -> TrialSandbox:
        """A sandbox with low trial limits, for checks that exceed them."""
        own = dict(self.policy.limits) | {"disk": self.policy.limits.writable}
        trial = _RUNTIME_TRIAL_LIMITS if self.policy.sandbox.runtime else _TRIAL_LIMITS
        own.update({name: min(own[name], value) for name, value in trial.items()})
        return self._open(python=PythonRules(), limits=Limits(**own), datasets={})

    @functools.cached_property
    def restricted(self) -> TrialSandbox:
        """A sandbox with the policy's own rules on Python."""
        return self._open()

    def judge(self, protection: str, holds: bool, reason: str) -> CheckResult:
        """Return a trial's result. One that passed is only partial if the backend reports a known gap."""
        known_gap = self.main.runner.partial.get(protection)
        status = MISSING if not holds else PARTIAL if known_gap else ENFORCED
        return status, f"{known_gap}; {reason}" if known_gap else reason

    def _open(self, **changes: object) -> TrialSandbox:
        # A refusal to start would hide every other finding.
        commands = self.policy.commands.model_copy(update={"required": False})
        policy = self.policy.model_copy(update={"commands": commands, **changes})
        backend = self._cleanup.enter_context(contextlib.closing(backends.connect_and_sweep(policy)))
        runner = self._cleanup.enter_context(contextlib.closing(Runner(policy)))
        runner.start(backend)
        return TrialSandbox(runner)


def enforced_if(holds: bool, if_so: str, if_not: str) -> CheckResult:
    """Return "enforced" with the first reason if `holds` is true, or else "missing" with the second."""
    return (ENFORCED, if_so) if holds else (MISSING, if_not)
