"""Turns the guest's account of a cell into a status, and into words that a model can act on."""

from dataclasses import dataclass, field

from fumehood_sandbox.guest.layout import MAX_DISPLAY_BYTES, MAX_DISPLAYS, WORK
from fumehood_sandbox.policy import Limits, SandboxPolicy
from fumehood_sandbox.result import CellError
from fumehood_sandbox.units import format_size

from .command_rules import startable
from .messages import Death, Done, Report

CLOSED = "it was closed"
_IGNORED = "The cell ignored the interrupt, so Python was killed."
_STATUS_BY_CAUSE = {"memory": "out_of_memory", "tool": "denied", "restricted": "denied"}
_FAILED_STARTS = ("PermissionError", "CalledProcessError")
_NOTABLE_BYTES = 16 * 2**20
_GONE = "All variables and imports are gone; the files are still there."


@dataclass
class Verdict:
    status: str = "ok"
    state: str = "kept"
    error: CellError | None = None
    notes: list[str] = field(default_factory=list)
    denials: list[dict[str, str]] = field(default_factory=list)


def judge(done: Done, report: Report, policy: SandboxPolicy, timeout: float) -> Verdict:
    verdict, limits = Verdict(), policy.limits
    raised = report.error
    if done.death and (_starved(done.death) or not done.stopped_by):
        verdict.status = "out_of_memory" if _starved(done.death) else "crashed"
        name = "MemoryError" if _starved(done.death) else "Crash"
        verdict.error = CellError(name, f"Python {_ending(done.death, limits)}.")
    elif done.stopped_by:
        verdict.status = done.stopped_by
        verdict.error = stopped(done.stopped_by, timeout, raised.traceback if raised else "")
    elif raised:
        verdict.status = _STATUS_BY_CAUSE.get(raised.cause, "error")
        if raised.cause == "restricted":
            verdict.denials.append(
                {"kind": "python", "subject": raised.message[:500], "rule": "python.restricted"}
            )
        message = raised.message
        if raised.cause == "memory":
            message = f"{message or 'Out of memory'} (the memory limit is {format_size(limits.memory)})"
        verdict.error = CellError(raised.name, message, raised.traceback)
        verdict.notes += filter(None, [_advice(raised.cause, limits), report.hint])
    elif report.hint:
        verdict.notes.append(report.hint)

    if done.earlier_death:
        verdict.state = "rolled_back" if done.earlier_death.recovered else "lost"
        verdict.notes.append(f"Before this cell, Python {_ending(done.earlier_death, limits)}.")
        verdict.notes += _aftermath(done.earlier_death, "as the previous cell left them")
    if death := done.death:
        verdict.state = "rolled_back" if death.recovered and verdict.state != "lost" else "lost"
        verdict.notes += [_IGNORED] if death.killed_for == "ignored" else []
        verdict.notes += _aftermath(death, "as they were before this cell")
        if _starved(death) and death.held >= max(_NOTABLE_BYTES, limits.memory / 20):
            verdict.notes.append(
                f"The checkpoint that allows this rollback held at least {format_size(death.held)} "
                "that the cell had overwritten or freed. With checkpoint=False, as an argument or as a "
                "comment on its first line, the cell has that memory too, but a second kill would "
                "then lose all variables."
            )
    elif done.stopped_by:
        verdict.notes.append("The variables are kept, as the cell left them.")
    if done.refused:
        _add_refusals(verdict, done.refused, policy)
    if done.child_oom:
        verdict.notes.append(
            f"A child process was killed at the memory limit of {format_size(limits.memory)}."
        )
    if done.displays_dropped:
        verdict.notes.append(
            f"Some displays were left out: a cell may show {MAX_DISPLAYS:,}, "
            f"of {format_size(MAX_DISPLAY_BYTES)} in all."
        )
    return verdict


def stopped(reason: str, timeout: float, traceback: str = "") -> CellError:
    """The error of a timeout or an interrupt. Its traceback shows where the cell was."""
    error = (
        CellError("TimeoutError", f"The cell was stopped at its time limit of {timeout:g} s.")
        if reason == "timeout"
        else CellError("KeyboardInterrupt", "The cell was interrupted.")
    )
    where = traceback.rstrip().removesuffix("KeyboardInterrupt").rstrip()
    return CellError(error.name, error.message, where and f"{where}\n{error.name}: {error.message}\n")


def sandbox_lost(reason: str) -> str:
    if reason == CLOSED:
        return "The sandbox was closed, with its variables and files."
    return (
        f"The sandbox was lost: {reason}. All variables and imports are gone. "
        "A new sandbox has the inputs, and the outputs collected before."
    )


def _add_refusals(verdict: Verdict, programs: list[str], policy: SandboxPolicy) -> None:
    verdict.denials += [{"kind": "command", "subject": path, "rule": "commands.allow"} for path in programs]
    verdict.notes.append(
        f"The policy's commands.allow kept {', '.join(map(repr, programs))} from starting. "
        f"Only these programs may start: {startable(list(policy.commands.allow))}."
    )
    if verdict.status == "error" and verdict.error and verdict.error.name in _FAILED_STARTS:
        verdict.status = "denied"


def _aftermath(death: Death, since: str) -> list[str]:
    if not death.recovered:
        return [_GONE]
    notes = [f"Variables and imports are back {since}. Changes to files stay; child processes have ended."]
    if death.casualties:
        notes.append(f"These did not survive, so create them again: {', '.join(death.casualties)}.")
    return notes


def _starved(death: Death) -> bool:
    return death.oom and death.exit_code == -9 and not death.killed_for


def _ending(death: Death, limits: Limits) -> str:
    if _starved(death):
        return f"was killed at the memory limit of {format_size(limits.memory)}"
    if death.killed_for == "protocol":
        return "was stopped, because code wrote to the sandbox's control socket"
    if death.exit_code >= 0:
        return f"exited with status {death.exit_code}"
    names = {4: "an illegal instruction", 6: "an abort", 7: "a bus error", 11: "a segmentation fault"}
    return f"was ended by {names.get(-death.exit_code, f'signal {-death.exit_code}')}"


def _advice(cause: str, limits: Limits) -> str | None:
    return {
        "memory": f"The memory limit is {format_size(limits.memory)}. Free some, or work in pieces.",
        "module": "There is no network, so nothing can be installed. Use the libraries that are here.",
        "input": "Inputs are read-only. Write to another name.",
        "read_only": f"Only {WORK} and /tmp can be written to.",
        "disk": f"The disk limit is {format_size(limits.writable)}, three quarters of it in {WORK}.",
    }.get(cause)
