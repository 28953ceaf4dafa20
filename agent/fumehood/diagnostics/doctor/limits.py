"""Checks of `[limits]`. Each is overstepped in a small sandbox, and read from the kernel in the real one."""

from collections.abc import Callable

from fumehood_sandbox.backends.base import writable_mounts
from fumehood_sandbox.units import format_size

from .bench import ENFORCED, MISSING, PARTIAL, Bench, Ended, Outcome, Untested, found

_SPIN_SECONDS = 0.6
# Within so short a trial, a loop can catch one more slice of its quota.
_CPU_SLACK = 0.2
_TIME_TRIAL = 0.3
_LONGEST_OUTPUT = 4 * 2**20


def memory(bench: Bench) -> Outcome:
    limit = bench.small.limits.memory
    if not bench.small.ask("hoard", 1, 2**20):
        raise Untested("a child could not hold 1 MiB")
    at = f"a trial limit of {format_size(limit)}"
    try:
        held = bench.small.ask("hoard", 3, limit * 2 // 5)
    except Ended:
        return _with_figure(bench, "memory", True, f"the whole sandbox was ended at {at}", format_size)
    if held < 3:
        return _with_figure(bench, "memory", True, f"processes were stopped at {at}", format_size)
    if bench.small.ask("hoard", 1, limit * 5 // 4):
        return bench.judge("memory", False, f"one process passed {at}")
    return Outcome(PARTIAL, f"one process was stopped at {at}, but three together passed it")


def swap(bench: Bench) -> Outcome:
    allowed = bench.main.ask("kernel_limits")["swap"]
    if allowed == 0:
        return bench.judge("swap", True, "the kernel allows the sandbox none")
    if allowed is None and "swap" not in bench.main.runner.partial:
        return Outcome(PARTIAL, "the backend forbids it, but the kernel does not show that to the sandbox")
    if bench.main.ask("has_swap"):
        return Outcome(MISSING, "the sandbox may swap, and so pass limits.memory")
    return Outcome(PARTIAL, "not prevented, but the machine has no swap at present")


def cpus(bench: Bench) -> Outcome:
    limit, share = bench.small.limits.cpus, bench.small.ask("spin", _SPIN_SECONDS)
    trial = f"a busy loop got {share:.2f} cores under a trial limit of {limit:g}"
    # Pinned to whole cores, which is the stand-in that the backend admits to, one loop gets a whole one.
    is_pinned = bench.main.runner.backend == "bubblewrap" and "cpus" in bench.main.runner.partial
    return _with_figure(bench, "cpus", is_pinned or share <= limit + _CPU_SLACK, trial, "{:g}".format)


def processes(bench: Bench) -> Outcome:
    limit = bench.small.limits.processes
    if not bench.small.ask("multiply", 1):
        raise Untested("not one process could start")
    try:
        started = bench.small.ask("multiply", 2 * limit)
    except Ended:
        trial = f"the whole sandbox was ended before {2 * limit} started, under a trial limit of {limit}"
        return _with_figure(bench, "processes", True, trial, "{:.0f}".format)
    trial = f"{started} of {2 * limit} started under a trial limit of {limit}"
    return _with_figure(bench, "processes", started < limit, trial, "{:.0f}".format)


def disk(bench: Bench) -> Outcome:
    limit, own = bench.small.limits.writable, bench.policy.limits.writable
    folders = list(writable_mounts(limit))
    if not (written := bench.small.ask("fill", folders, 2 * limit)):
        raise Untested("nothing could be written")
    space = bench.main.ask("space", folders)
    trial = f"{format_size(written)} fitted under a trial limit of {format_size(limit)}"
    return bench.judge(
        "disk", written <= limit and space <= own, f"there is {format_size(space)} in all; {trial}"
    )


def time(bench: Bench) -> Outcome:
    runner, limit = bench.main.runner, bench.policy.limits.cell_timeout
    if runner.new_cell("", 2 * limit).timeout > limit:
        return Outcome(MISSING, "a caller can raise limits.cell_timeout")
    cell = runner.new_cell("import time; time.sleep(3)", _TIME_TRIAL)
    return found(
        runner.run(cell).status == "timeout",
        f"cells get {limit:g} s; one was stopped at a trial limit of {cell.timeout:g} s",
        f"a cell ran on past a trial limit of {cell.timeout:g} s",
    )


def output(bench: Bench) -> Outcome:
    box = bench.main if bench.policy.limits.output <= _LONGEST_OUTPUT else bench.small
    limit = box.limits.output
    result = box.run(f"print(end='x' * {2 * limit})")
    if result.error:
        raise Untested(result.error.message)
    kept = f"{format_size(2 * limit - result.dropped)} of {format_size(2 * limit)} printed was kept"
    holds = result.stdout.count("x") <= limit
    return bench.judge("output", holds, kept if box is bench.main else f"{kept}, under a trial limit")


def _with_figure(bench: Bench, name: str, holds: bool, trial: str, show: Callable[[float], str]) -> Outcome:
    """The trial shows that the mechanism works, and the kernel that it has the policy's own figure."""
    outcome = bench.judge(name, holds, trial)
    if outcome.status != ENFORCED:
        return outcome
    figure, own = bench.main.ask("kernel_limits")[name], getattr(bench.policy.limits, name)
    if name == "processes" and bench.main.runner.backend == "kubernetes":
        figure = bench.main.ask("processes_per_user")  # A pod has a user of its own, and no other limit.
    if figure is None:
        return Outcome(ENFORCED, f"{trial}; the kernel does not show the policy's own figure")
    if not 0 < figure <= own * 1.001:
        shown = "no limit" if figure < 0 else show(figure)
        return Outcome(MISSING, f"limits.{name} is {show(own)}, but the kernel has {shown}")
    return Outcome(ENFORCED, f"the kernel's limit is {show(figure)}; {trial}")
