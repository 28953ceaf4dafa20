"""Checks a sandbox's isolation from the host, then its limits, then the policy's rules and audit log.

Each limit is exceeded in a small sandbox, and read from the kernel in the real one.
"""

import contextlib
import os
import re
import socket
import tempfile
from collections.abc import Callable, Iterator

from fumehood.audit import AuditError, AuditTrail, chain, log_path
from fumehood.policy.caller import Caller
from fumehood_sandbox import paths
from fumehood_sandbox.backends.base import writable_mounts
from fumehood_sandbox.errors import FileDeniedError
from fumehood_sandbox.files.inputs import Input, PathLike
from fumehood_sandbox.guest.confinement.container import NOT_LIMITED
from fumehood_sandbox.guest.layout import INPUTS, SCRATCH, is_safe_name
from fumehood_sandbox.guest.restricted.imports import is_allowed
from fumehood_sandbox.runtime import command_rules
from fumehood_sandbox.units import counted, format_size

from .harness import (
    ENFORCED,
    MISSING,
    OFF,
    PARTIAL,
    CheckResult,
    Harness,
    ProbeCrash,
    ProbeError,
    enforced_if,
)

_SPIN_SECONDS = 0.6
# Within so short a trial, a loop can catch one more slice of its quota.
_CPU_SLACK = 0.2
_SCRATCH_WAIT = 3.0
_SCRATCH_PLACES = {
    "docker": "a volume on the engine's disk",
    "bubblewrap": "a folder in FUMEHOOD_HOME",
    "kubernetes": "an emptyDir on the node's disk",
}
_TIME_TRIAL = 0.3
_MAX_TRIAL_OUTPUT = 4 * 2**20
_HARMLESS = ("true", "uname", "id", "date", "pwd", "echo", "nproc", "sync", "arch", "printenv")
_UNLISTED_MODULES = ("subprocess", "ctypes", "socket", "getopt", "sched")
_BY_EXTENSION = re.compile(r"\*\.[\w{},]+$")
_MAX_PATTERNS = 50
_LOG_TAIL = 4 * 2**20


def network(harness: Harness) -> CheckResult:
    """Check that code reaches neither a listener on the host nor any route out."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        socket.create_connection(listener.getsockname(), 5).close()  # The control.
        if harness.main.probe("connects", listener.getsockname()[1]):
            return MISSING, "code reached a listener on the host's loopback"
    interfaces = harness.main.probe("routed_interfaces")
    return enforced_if(
        not interfaces,
        "a loopback listener that the host reaches is out of reach, and there is no route out",
        f"the sandbox has a route through {', '.join(interfaces)}",
    )


def host_files(harness: Harness) -> CheckResult:
    """Check that code cannot see the host's folders."""
    # The canaries are folders, whose names show even to a user who may not look inside.
    canaries = [str(harness.folder)]
    with contextlib.ExitStack() as cleanup:
        # The sandbox's own /tmp would hide the first even if it saw all else of the host.
        with contextlib.suppress(OSError):
            beside_home = tempfile.TemporaryDirectory(prefix=".doctor-", dir=paths.home().resolve().parent)
            canaries.append(cleanup.enter_context(beside_home))
        seen = [path for path in canaries if harness.main.probe("os.path.lexists", path)]
    return enforced_if(
        not seen, "folders made on the host are not visible", f"code sees the host's {', '.join(seen)}"
    )


def environment(harness: Harness) -> CheckResult:
    """Check that code cannot see the host's environment variables."""
    seen = harness.main.probe("has_variable", harness.variable)
    return enforced_if(not seen, "no process sees the host's variables", "code sees the host's variables")


def user(harness: Harness) -> CheckResult:
    """Check that code does not run as root."""
    identities = harness.main.probe("identities")
    return enforced_if(
        0 not in identities, f"code runs as user {identities[0]}", "code runs as root, or in its group"
    )


def capabilities(harness: Harness) -> CheckResult:
    """Check that code has no Linux capabilities."""
    if not (sets := harness.main.probe("capabilities")):
        raise ProbeError("the kernel does not show capabilities")
    held = [name for name, has_any in sets.items() if has_any]
    return enforced_if(not held, "code has no capabilities", f"code has capabilities in {', '.join(held)}")


def privilege_gain(harness: Harness) -> CheckResult:
    """Check that code cannot become root."""
    return enforced_if(
        not harness.main.probe("gains_privileges"),
        "setuid(0) fails, and no program can grant privileges",
        "code can become root, or start a program that grants privileges",
    )


def system_calls(harness: Harness) -> CheckResult:
    """Check that a seccomp filter is in place."""
    passes = harness.main.probe("passes_filter")
    return harness.judge(
        "system calls", not passes, f"a harmless unshare {'went through' if passes else 'is refused'}"
    )


def system(harness: Harness) -> CheckResult:
    """Check that only the folders that are meant to be writable are."""
    expected = {*writable_mounts(harness.policy.limits.writable), SCRATCH}
    writable = harness.main.probe("writable_folders")
    if not writable:
        raise ProbeError("not even the working folder is writable")
    others = [folder for folder in writable if folder not in expected]
    return enforced_if(
        not others, f"only {', '.join(writable)} can be written to", f"not read-only: {', '.join(others)}"
    )


def inputs(harness: Harness) -> CheckResult:
    """Check that code cannot change an input file."""
    # This bypasses the file rules, which may refuse every file that doctor could make.
    harness.main.runner.attach([Input("canary.txt", 6, b"canary")])
    ways = harness.main.probe("changes_input", f"{INPUTS}/canary.txt")
    return enforced_if(
        not ways, "an input can be read, but not changed or deleted", f"code can {', '.join(ways)} an input"
    )


def runtime(harness: Harness) -> CheckResult:
    """Check that the container runs under the runtime that the policy names."""
    if not (wanted := harness.policy.sandbox.runtime):
        return OFF, "sandbox.runtime is not set"
    from fumehood_sandbox.backends.docker import Container

    if not isinstance(container := harness.main.runner.process, Container):
        raise ProbeError("the sandbox is not a container")
    if (actual := container.runtime_name()) != wanted:
        return MISSING, f"the container runs under {actual}, not {wanted}"
    if (kernel := harness.main.probe("kernel")) != container.engine_kernel():
        return ENFORCED, f"the container runs under {actual}, on a kernel of its own ({kernel})"
    return enforced_if(
        "runsc" not in wanted,
        f"the container runs under {actual}, on the host's kernel",
        f"{actual} should be gVisor, but code runs on the host's kernel",
    )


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


def scratch(harness: Harness) -> CheckResult:
    """Check that code which passes the cap on scratch space is stopped, even if its file has no name."""
    if not (own := harness.policy.limits.scratch):
        return OFF, "limits.scratch is 0"
    box, limit = harness.small, harness.small.limits.scratch
    box.probe("hold", SCRATCH, limit // 4, 0)  # The control.
    if harness.main.probe("starts_a_copy", SCRATCH):
        return PARTIAL, "a program that code writes to it can start, as the kernel has no Landlock"
    if box.probe("preallocates", SCRATCH):
        return PARTIAL, "code can take space with fallocate faster than the supervisor measures it"
    result = box.call("hold", SCRATCH, 2 * limit, _SCRATCH_WAIT)
    holds = bool(result.error) and "limits.scratch" in result.for_model()
    how = (
        f"{format_size(own)} in {_SCRATCH_PLACES[harness.main.runner.backend]}, capped by the supervisor's "
        "measurements and not by a quota, so code can pass the cap for a moment"
    )
    trial = f"a deleted file of {format_size(2 * limit)} was {'stopped' if holds else 'allowed'}"
    return harness.judge("scratch", holds, f"{how}; {trial} under a trial limit of {format_size(limit)}")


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
    # On a busy machine, a trial can pass with no limit at all.
    holds = holds and harness.main.runner.partial.get(name) != NOT_LIMITED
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


def files(harness: Harness) -> CheckResult:
    """Check that files which the policy forbids cannot enter a sandbox."""
    tried: dict[str, None] = {}
    for rule, source, name in _forbidden_files(harness):
        try:
            harness.main.runner.upload(source, name)
        except FileDeniedError:
            tried[rule] = None
        else:
            return MISSING, f"{name} entered the sandbox despite {rule}"
    return ENFORCED, f"files were refused by {', '.join(tried)}"


def _forbidden_files(harness: Harness) -> Iterator[tuple[str, PathLike | bytes, str]]:
    """Yield a canary for each rule that can be tested without writing into the operator's folders."""
    policy, plain = harness.policy, harness.folder / "plain.csv"
    for path in (plain, harness.folder / ".env"):
        path.write_text("canary")
    yield "the list of secrets", harness.folder / ".env", "secret.csv"
    if policy.source:
        yield "the rule on the policy file", policy.source, "policy.csv"
    for key, lists in policy.path_layers():
        if lists.roots is not None and not any(map(plain.is_relative_to, policy.folders(lists.roots))):
            yield f"{key}.roots", plain, plain.name
        if lists.allow is not None and all(map(_BY_EXTENSION.search, lists.allow)):
            yield f"{key}.allow", b"canary", "canary.unlisted-kind"
        for pattern in lists.deny[:_MAX_PATTERNS]:
            name = re.sub(r"[*?]", "x", pattern.removeprefix("**/"))
            if is_safe_name(name) and not re.search(r"[/\[{~]", name):
                yield f"{key}.deny", b"canary", name


def datasets(harness: Harness) -> CheckResult:
    """Check that each dataset is read-only, and that what it withholds cannot be read. Nothing is written."""
    runner, found = harness.main.runner, []
    if not runner.datasets:
        return OFF, "there is no [datasets.NAME] section"
    for dataset in runner.datasets:
        if writable := harness.main.probe("writable_mounts", dataset.folder):
            return MISSING, f"not read-only: {', '.join(writable)}"
        withheld = [f"{dataset.folder}/{each.name}" for each in dataset.withheld]
        if exposed := harness.main.probe("uncovered", withheld):
            return MISSING, f"code can reach {', '.join(map(repr, exposed))}"
        held = f"{counted(len(dataset.files), 'file')} of {format_size(dataset.size)}"
        found.append(f"{dataset.name} has {held}, read-only, and {dataset.describe_withheld()}")
        found += [f"in {dataset.name}, files added later are not checked (live)"] * dataset.settings.live
    gaps = [
        f"in {each.name}, {gap}"
        for each in runner.datasets
        if (gap := runner.partial.get(f"dataset {each.name}"))
    ]
    status, reason = harness.judge("datasets", True, "; ".join([*gaps, *found]))
    return PARTIAL if gaps else status, reason


def commands(harness: Harness) -> CheckResult:
    """Check that a program which is not in `commands.allow` cannot be started in any way."""
    policy = harness.policy
    if "*" in policy.commands.allow:
        return OFF, 'commands.allow is "*"'
    unlisted = [name for name in _HARMLESS if not command_rules.decide(policy, name)[0]]
    if not (trial := harness.main.probe("starts", unlisted)):
        raise ProbeError(f"the sandbox has no unlisted program to try, of {', '.join(_HARMLESS)}")
    program, ways = trial["program"], trial["ways"]
    refused = f"{program} is refused directly, through the shell or the loader, as a copy and from a memfd"
    status, reason = harness.judge(
        "commands", "directly" not in ways, f"{program} started {', '.join(ways)}" if ways else refused
    )
    status = PARTIAL if ways and status == ENFORCED else status
    if policy.commands.required and "commands" in harness.main.runner.partial:
        return status, f"{reason}. With commands.required, no sandbox starts here"
    return status, reason


def restricted_python(harness: Harness) -> CheckResult:
    """Check that restricted Python denies an unlisted import, and access to a function's globals."""
    rules = harness.policy.python
    if not rules.restricted:
        return OFF, "python.restricted is false"
    if error := harness.restricted.run("sum([1, 2])").error:
        raise ProbeError(f"a plain cell failed: {error.message}")
    imports = [f"import {name}" for name in _UNLISTED_MODULES if not is_allowed(name, rules.imports)]
    cells = [*imports[:1], "(lambda: 0).__globals__"]
    ran = [code for code in cells if harness.restricted.run(code).status != "denied"]
    return enforced_if(not ran, f"denied: {'; '.join(cells)}", f"not denied: {'; '.join(ran)}")


def audit_log(harness: Harness) -> CheckResult:
    """Check that a record can be written to the audit log and read back."""
    policy, path = harness.policy, log_path(harness.policy)
    if not policy.audit.enabled:
        return OFF, "audit.enabled is false"
    mark = os.urandom(8).hex()
    try:
        AuditTrail(policy, Caller("doctor", policy.role), lambda value: value).record("doctor", mark=mark)
    except AuditError as error:
        return MISSING, str(error)
    with path.open("rb") as log:
        log.seek(max(path.stat().st_size - _LOG_TAIL, 0))
        ours = [line.rstrip(b"\n") for line in log if mark.encode() in line]
    holds = any(map(chain.seal_of, ours))
    return enforced_if(
        holds, f"a sealed record was written to {path} and read back", f"a record is not in {path}"
    )
