"""Checks `[limits]`, by exceeding each in a small sandbox and reading it from the kernel in the real one."""

from collections.abc import Callable

from fumehood_sandbox.backends.base import writable_mounts
from fumehood_sandbox.units import format_size

from .harness import ENFORCED, MISSING, PARTIAL, CheckResult, Harness, ProbeCrash, ProbeError, enforced_if

_SPIN_SECONDS = 0.6
# Within so short a trial, a loop can catch one more slice of its quota.
_CPU_SLACK = 0.2
_TIME_TRIAL = 0.3
_MAX_TRIAL_OUTPUT = 4 * 2**20


def memory(harness: Harness) -> CheckResult:
    """Check that the memory limit holds for one process, and for several together."""
    limit = harness.small.limits.memory
    if not harness.small.probe("allocate", 1, 2**20):
        raise ProbeError("a child could not hold 1 MiB")
    at = f"a trial limit of {format_size(limit)}"
    try:
        held = harness.small.probe("allocate", 3, limit * 2 // 5)
    except ProbeCrash:
        return _judge_limit(harness, "memory", True, f"the whole sandbox was ended at {at}", format_size)
    if held < 3:
        return _judge_limit(harness, "memory", True, f"processes were stopped at {at}", format_size)
    if harness.small.probe("allocate", 1, limit * 5 // 4):
        return harness.judge("memory", False, f"one process passed {at}")
    return PARTIAL, f"one process was stopped at {at}, but three together passed it"


def swap(harness: Harness) -> CheckResult:
    """Check that the sandbox cannot swap."""
    allowed = harness.main.probe("kernel_limits")["swap"]
    if allowed == 0:
        return harness.judge("swap", True, "the kernel allows the sandbox no swap")
    if allowed is None and "swap" not in harness.main.runner.partial:
        return PARTIAL, "the backend forbids swap, but the kernel does not show that to the sandbox"
    if harness.main.probe("has_swap"):
        return MISSING, "the sandbox may swap, and so pass limits.memory"
    return PARTIAL, "not prevented, but the machine has no swap at present"


def cpus(harness: Harness) -> CheckResult:
    """Check that a busy loop gets no more than its share of a core."""
    limit, share = harness.small.limits.cpus, harness.small.probe("spin", _SPIN_SECONDS)
    trial = f"a busy loop got {share:.2f} cores under a trial limit of {limit:g}"
    # Without cgroups, bubblewrap pins a sandbox to whole cores, so one loop gets a whole core.
    is_pinned = harness.main.runner.backend == "bubblewrap" and "cpus" in harness.main.runner.partial
    return _judge_limit(harness, "cpus", is_pinned or share <= limit + _CPU_SLACK, trial, "{:g}".format)


def processes(harness: Harness) -> CheckResult:
    """Check that code cannot start more processes than the limit."""
    limit = harness.small.limits.processes
    if not harness.small.probe("fork", 1):
        raise ProbeError("not one process could start")
    try:
        started = harness.small.probe("fork", 2 * limit)
    except ProbeCrash:
        trial = f"the whole sandbox was ended before {2 * limit} started, under a trial limit of {limit}"
        return _judge_limit(harness, "processes", True, trial, "{:.0f}".format)
    trial = f"{started} of {2 * limit} started under a trial limit of {limit}"
    return _judge_limit(harness, "processes", started < limit, trial, "{:.0f}".format)


def disk(harness: Harness) -> CheckResult:
    """Check that code cannot write more than the limit."""
    limit, own = harness.small.limits.writable, harness.policy.limits.writable
    folders = list(writable_mounts(limit))
    if not (written := harness.small.probe("fill", folders, 2 * limit)):
        raise ProbeError("nothing could be written")
    space = harness.main.probe("space", folders)
    trial = f"{format_size(written)} fitted under a trial limit of {format_size(limit)}"
    return harness.judge(
        "disk", written <= limit and space <= own, f"there is {format_size(space)} in all; {trial}"
    )


def time(harness: Harness) -> CheckResult:
    """Check that a cell is stopped at its timeout, and that a caller cannot raise it."""
    runner, limit = harness.main.runner, harness.policy.limits.cell_timeout
    if runner.new_cell("", 2 * limit).timeout > limit:
        return MISSING, "a caller can raise limits.cell_timeout"
    cell = runner.new_cell("import time; time.sleep(3)", _TIME_TRIAL)
    return enforced_if(
        runner.run(cell).status == "timeout",
        f"cells get {limit:g} s; one was stopped at a trial limit of {cell.timeout:g} s",
        f"a cell ran on past a trial limit of {cell.timeout:g} s",
    )


def output(harness: Harness) -> CheckResult:
    """Check that printed text is cut at the limit."""
    box = harness.main if harness.policy.limits.output <= _MAX_TRIAL_OUTPUT else harness.small
    limit = box.limits.output
    result = box.run(f"print(end='x' * {2 * limit})")
    if result.error:
        raise ProbeError(result.error.message)
    kept = f"{format_size(2 * limit - result.dropped)} of {format_size(2 * limit)} printed was kept"
    holds = result.stdout.count("x") <= limit
    return harness.judge("output", holds, kept if box is harness.main else f"{kept}, under a trial limit")


def _judge_limit(
    harness: Harness, name: str, holds: bool, trial: str, show: Callable[[float], str]
) -> CheckResult:
    """Judge the trial of a mechanism, and then compare the kernel's limit with the policy's."""
    status, reason = harness.judge(name, holds, trial)
    if status != ENFORCED:
        return status, reason
    actual, own = harness.main.probe("kernel_limits")[name], getattr(harness.policy.limits, name)
    if name == "processes" and harness.main.runner.backend == "kubernetes":
        actual = harness.main.probe("processes_per_user")  # A pod has a user of its own, and no other limit.
    if actual is None:
        return ENFORCED, f"{trial}; the kernel does not show the policy's own limit"
    if not 0 < actual <= own * 1.001:
        shown = "no limit" if actual < 0 else show(actual)
        return MISSING, f"limits.{name} is {show(own)}, but the kernel has {shown}"
    return ENFORCED, f"the kernel's limit is {show(actual)}; {trial}"
