"""The sandboxes and canaries that `doctor`'s checks work with."""

import contextlib
import functools
import os
import secrets
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fumehood.policy import Policy
from fumehood_sandbox import backends
from fumehood_sandbox.policy import Limits, PythonRules
from fumehood_sandbox.result import Result
from fumehood_sandbox.runtime.runner import Runner

ENFORCED, PARTIAL, MISSING, OFF = "enforced", "partial", "missing", "off"
# Low enough to be passed in a moment, however large the policy's own limits are.
SMALL = {"memory": 160 * 2**20, "cpus": 0.5, "processes": 24, "disk": 4 * 2**20, "output": 4096}
# gVisor's own threads and memory count too.
SMALL_WITH_RUNTIME = SMALL | {"memory": 384 * 2**20, "processes": 128, "disk": 32 * 2**20}
_PROBE_SECONDS = 30.0


@dataclass(frozen=True)
class Outcome:
    status: str
    reason: str


class Untested(Exception):
    """A probe or its control did not run as it should, so nothing is proved."""


class Ended(Untested):
    """The whole sandbox ended during a probe."""


class Box:
    """A sandbox with no gate, since a policy may deny `run_code` or want each cell approved."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.limits = runner, runner.policy.limits

    def run(self, code: str) -> Result:
        cell = self.runner.new_cell(code)
        cell.timeout = _PROBE_SECONDS  # The policy's own may be too short for a probe.
        return self.runner.run(cell)

    def ask(self, probe: str, *arguments: object) -> Any:
        """Call a function of `probes.py`. It answers with a display, which `limits.output` does not cut."""
        call = f"display({{'application/json': {{'answer': {probe}(*{arguments!r})}}}}, raw=True)"
        # Sent each time, so that a probe which costs the variables does not fail the rest.
        result = self.run(f"{_probes()}\n{call}")
        if result.status == "crashed" and self.runner.has_ended:
            raise Ended("the sandbox ended")
        if result.error or not result.displays:
            raise Untested(f"{result.error.name}: {result.error.message}" if result.error else "no answer")
        return result.displays[-1]["application/json"]["answer"]


class Bench:
    def __init__(self, policy: Policy, cleanup: contextlib.ExitStack) -> None:
        self.policy, self._cleanup = policy, cleanup
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="doctor-"))).resolve()
        self.variable = f"FUMEHOOD_CANARY_{secrets.token_hex(8).upper()}"
        os.environ[self.variable] = "1"
        cleanup.callback(os.environ.pop, self.variable)
        self.main = self._open(python=PythonRules())
        """Under the policy, but not restricted: these walls must hold whatever Python does."""

    @functools.cached_property
    def small(self) -> Box:
        own = dict(self.policy.limits) | {"disk": self.policy.limits.writable}
        trial = SMALL_WITH_RUNTIME if self.policy.sandbox.runtime else SMALL
        own.update({name: min(own[name], value) for name, value in trial.items()})
        return self._open(python=PythonRules(), limits=Limits(**own))

    @functools.cached_property
    def restricted(self) -> Box:
        return self._open()

    def judge(self, gap: str, holds: bool, reason: str) -> Outcome:
        """A trial that passes does not overrule a gap that the backend admits to."""
        admitted = self.main.runner.partial.get(gap)
        status = MISSING if not holds else PARTIAL if admitted else ENFORCED
        return Outcome(status, f"{admitted}; {reason}" if admitted else reason)

    def _open(self, **changes: object) -> Box:
        # A refusal to start would hide every other finding.
        commands = self.policy.commands.model_copy(update={"required": False})
        policy = self.policy.model_copy(update={"commands": commands, **changes})
        backend = self._cleanup.enter_context(contextlib.closing(backends.connect_and_sweep(policy)))
        runner = self._cleanup.enter_context(contextlib.closing(Runner(policy)))
        runner.start(backend)
        return Box(runner)


def found(holds: bool, if_so: str, if_not: str) -> Outcome:
    return Outcome(ENFORCED, if_so) if holds else Outcome(MISSING, if_not)


@functools.cache
def _probes() -> str:
    return Path(__file__).with_name("probes.py").read_text(encoding="utf-8")
