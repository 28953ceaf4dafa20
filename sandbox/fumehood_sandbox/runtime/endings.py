"""Turns the guest's account of a cell into a status, and into words that a model can act on."""

from dataclasses import dataclass, field

from fumehood_sandbox.guest.layout import MAX_DISPLAY_BYTES, MAX_DISPLAYS, SCRATCH, WORK
from fumehood_sandbox.policy import Limits, SandboxPolicy
from fumehood_sandbox.result import CellError
from fumehood_sandbox.units import format_size

from .command_rules import explain_refusal
from .messages import DoneMessage, ReportMessage, WorkerExit

CLOSED = "it was closed"
_KILLED_FOR = {
    "ignored": "The cell ignored the interrupt, so Python was killed.",
    "busy": "Work that the cell had started in other threads did not stop, so Python was killed.",
    "checkpoint": "The cell never began: Python hung while making its checkpoint, and was killed.",
}
_NO_CHECKPOINT = {
    "busy": "work in the background would not pause. Wait for that work, or end it",
    "failed": "the sandbox had no process (limits.processes), descriptor or memory to spare. Free some",
}
_STATUS_BY_CAUSE = {"memory": "out_of_memory", "tool": "denied", "restricted": "denied"}
_FAILED_STARTS = ("PermissionError", "CalledProcessError")
_NOTABLE_BYTES = 16 * 2**20
_GONE = "All variables and imports are gone; the files are still there."


@dataclass
class CellEnding:
    """How a cell ended: the status, state, error and notes of its `Result`, and denials to audit."""

    status: str = "ok"
    state: str = "kept"
    error: CellError | None = None
    notes: list[str] = field(default_factory=list)
    denials: list[dict[str, str]] = field(default_factory=list)


def interpret(done: DoneMessage, report: ReportMessage, policy: SandboxPolicy, limit: str) -> CellEnding:
    """Work out how a cell ended from the guest's accounts. `limit` comes from `describe_time_limit`."""
    ending, limits = CellEnding(), policy.limits
    raised = report.error
    if done.death and done.death.killed_for == "scratch":
        ending.status = "out_of_memory"
        ending.error = CellError("OSError", f"Python {_describe_exit(done.death, limits)}.")
    elif done.death and ((is_oom := _ran_out_of_memory(done.death)) or not done.stopped_by):
        ending.status, name = ("out_of_memory", "MemoryError") if is_oom else ("crashed", "Crash")
        ending.error = CellError(name, f"Python {_describe_exit(done.death, limits)}.")
    elif done.stopped_by:
        ending.status = done.stopped_by
        ending.error = stop_error(done.stopped_by, limit, raised.traceback if raised else "")
    elif raised:
        ending.status = _STATUS_BY_CAUSE.get(raised.cause, "error")
        if raised.cause == "restricted":
            subject = raised.message[:500]
            ending.denials.append({"kind": "python", "subject": subject, "rule": "python.restricted"})
        message = raised.message
        if raised.cause == "memory":
            message = f"{message or 'Out of memory'} (the memory limit is {format_size(limits.memory)})"
        ending.error = CellError(raised.name, message, raised.traceback)
        ending.notes += filter(None, [_advice(raised.cause, limits), report.hint])
    elif report.hint:
        ending.notes.append(report.hint)

    if done.earlier_death:
        ending.state = "rolled_back" if done.earlier_death.recovered else "lost"
        ending.notes.append(f"Before this cell, Python {_describe_exit(done.earlier_death, limits)}.")
        ending.notes += _recovery_notes(done.earlier_death, "as the previous cell left them")
    if death := done.death:
        ending.state = "rolled_back" if death.recovered and ending.state != "lost" else "lost"
        ending.notes += filter(None, [_KILLED_FOR.get(death.killed_for or "")])
        ending.notes += _recovery_notes(death, "as they were before this cell")
        if _ran_out_of_memory(death) and death.held >= max(_NOTABLE_BYTES, limits.memory / 20):
            ending.notes.append(
                f"The checkpoint that allows this rollback held at least {format_size(death.held)} "
                "that the cell had overwritten or freed. With checkpoint=False, as an argument or as a "
                "comment on its first line, the cell has that memory too, but a second kill would "
                "then lose all variables."
            )
    elif done.stopped_by:
        how = (
            "as they were before this cell"
            if raised and raised.cause == "unsaved"
            else "as the cell left them"
        )
        ending.notes.append(f"The variables are kept, {how}.")
        if done.ended:
            ending.notes.append(f"The stop ended these, so create them again: {', '.join(done.ended)}.")
    if done.no_checkpoint:
        ending.notes.append(
            f"No checkpoint could be made before this cell, because {_NO_CHECKPOINT[done.no_checkpoint]}. "
            "Until one is made, a crash also undoes earlier cells."
        )
    if done.refused:
        _add_refusals(ending, done.refused, policy)
    if done.child_oom:
        ending.notes.append(
            f"A child process was killed at the memory limit of {format_size(limits.memory)}."
        )
    if done.displays_dropped:
        ending.notes.append(
            f"Some displays were left out: a cell may show {MAX_DISPLAYS:,}, "
            f"of {format_size(MAX_DISPLAY_BYTES)} in all."
        )
    return ending


def describe_time_limit(timeout: float, requested: float | None, limits: Limits) -> str:
    """Return a cell's time limit in words, which name the policy's key if that set it."""
    if timeout != limits.cell_timeout:
        return f"{timeout:g} s"
    lowered = (
        f". The requested {requested:g} s was lowered to that" if requested and requested > timeout else ""
    )
    return f"{timeout:g} s (limits.cell_timeout){lowered}"


def stop_error(reason: str, limit: str, traceback: str = "") -> CellError:
    """Return the error for a timeout or an interrupt. Its traceback shows where the cell was."""
    error = (
        CellError("TimeoutError", f"The cell was stopped at its time limit of {limit}.")
        if reason == "timeout"
        else CellError("KeyboardInterrupt", "The cell was interrupted.")
    )
    where = traceback.rstrip().removesuffix("KeyboardInterrupt").rstrip()
    return CellError(error.name, error.message, where and f"{where}\n{error.name}: {error.message}\n")


def worse_state(*states: str) -> str:
    """Return the state, of those of a `Result`, in which least was kept."""
    return max(states, key=("kept", "rolled_back", "lost").index)


def describe_loss(reason: str) -> str:
    """Return the note which says that the sandbox is gone, and what remains."""
    if reason == CLOSED:
        return "The sandbox was closed, with its variables and files."
    return (
        f"The sandbox was lost: {reason}. All variables and imports are gone. "
        "A new sandbox has the inputs, and the outputs collected before."
    )


def _add_refusals(ending: CellEnding, refusals: list[str], policy: SandboxPolicy) -> None:
    programs = list(
        dict.fromkeys(each.removeprefix("reported:").removeprefix("silent:") for each in refusals)
    )
    ending.denials += [{"kind": "command", "subject": path, "rule": "commands.allow"} for path in programs]
    ending.notes.append(
        f"The policy's commands.allow kept {', '.join(map(repr, programs))} from starting. "
        f"{explain_refusal(policy, programs)}"
    )
    if ending.status == "error" and ending.error and ending.error.name in _FAILED_STARTS:
        ending.status = "denied"
    # A shell goes on after a refusal. Python raises, and code that catches that has dealt with it.
    elif ending.status == "ok" and not all(each.startswith("reported:") for each in refusals):
        ending.status = "denied"
        ending.error = CellError("PermissionError", "The cell ran to its end, but a command in it did not.")


def _recovery_notes(death: WorkerExit, since: str) -> list[str]:
    if not death.recovered:
        return [_GONE]
    if count := death.unsaved_cells:
        undone = "the previous cell" if count == 1 else f"the previous {count} cells"
        since = f"as they were before {undone}, since no later checkpoint could be made"
    notes = [f"Variables and imports are back {since}. Changes to files stay; child processes have ended."]
    if death.casualties:
        notes.append(f"These did not survive, so create them again: {', '.join(death.casualties)}.")
    return notes


def _ran_out_of_memory(death: WorkerExit) -> bool:
    return death.oom and death.exit_code == -9 and not death.killed_for


def _describe_exit(death: WorkerExit, limits: Limits) -> str:
    if _ran_out_of_memory(death):
        return f"was killed at the memory limit of {format_size(limits.memory)}"
    if death.killed_for == "scratch":
        return f"was killed at the scratch limit of {format_size(limits.scratch)}, and {SCRATCH} was emptied"
    if death.killed_for == "protocol":
        return "was stopped, because code wrote to the sandbox's control socket"
    if death.exit_code >= 0:
        return f"exited with status {death.exit_code}"
    names = {4: "an illegal instruction", 6: "an abort", 7: "a bus error", 11: "a segmentation fault"}
    return f"was ended by {names.get(-death.exit_code, f'signal {-death.exit_code}')}"


def _advice(cause: str, limits: Limits) -> str | None:
    return {
        "input": "Inputs are read-only. Write to another name, or have the file uploaded as writable.",
        "read_only": f"Only {WORK}{f', {SCRATCH}' if limits.scratch else ''} and /tmp can be written to.",
        "disk": f"The disk limit is {format_size(limits.writable)}, three quarters of it in {WORK}.",
    }.get(cause)
