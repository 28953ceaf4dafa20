"""Runs programs in a session's sandbox beside its cells, behind the same gate."""

import functools
import itertools
import math
import shlex
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from fumehood.policy import Policy
from fumehood.tools.context import CallContext
from fumehood.tools.gate.call import Failure, GateCall
from fumehood.tools.gate.gate import Gate
from fumehood_sandbox.errors import SandboxError, UsageError
from fumehood_sandbox.guest.layout import WORK
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.command_rules import startable
from fumehood_sandbox.runtime.environment import checked_env
from fumehood_sandbox.runtime.jobs import ANSWER_SECONDS, Job, JobEnding, Jobs
from fumehood_sandbox.units import format_size

from .files import absolute, raise_failure
from .session import Session

# Linux takes 128 KiB for one argument, and usually 2 MiB for all.
_MAX_WORD_BYTES = 128 * 2**10 - 1
_MAX_TOTAL_BYTES = 2**20
_STDIN_SECONDS = 60.0
_KILLED = 128 + 9
_numbers = itertools.count(1)


class ProgramDeniedError(UsageError):
    """The gate kept a program from starting. Its `outcome` is `denied`, `rate_limited` or `cancelled`."""

    def __init__(self, message: str, outcome: str = "denied") -> None:
        super().__init__(message)
        self.outcome = outcome


@dataclass(frozen=True)
class Output:
    """A piece of what a program has printed. It may end in the middle of a character."""

    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass(frozen=True)
class Exit:
    """The end of a program."""

    code: int
    """As a shell gives it: 128 and the number for a signal, 126 if it could not start, 127 if not found."""
    note: str = ""
    """In whole sentences: why it was ended, what the policy refused, and how much output was dropped."""
    outcome: str = "ok"
    """`ok`, `error`, `denied`, `timeout`, `cancelled` (killed), `out_of_memory` or `crashed` (lost)."""


class Program:
    """A program that has started. It is safe to use from several threads."""

    def __init__(self, job: Job, pid: int, launch: "_Launch") -> None:
        self.pid, self.arguments, self.env, self.folder = pid, launch.arguments, launch.env, launch.folder
        self._job, self._launch = job, launch
        self._has_stdin = launch.has_stdin
        self._sending = threading.Lock()

    def events(self, cancel: CancellationToken | None = None) -> Iterator[Output | Exit]:
        """Yield the output that no reader has taken yet, all that follows, and last the `Exit`.

        Setting `cancel` ends the iteration with no `Exit`, and leaves the program running.
        """
        job, launch = self._job, self._launch
        with job.reading() as mine:
            give_up_at = launch.began + launch.timeout + ANSWER_SECONDS
            while piece := job.take(mine, give_up_at - time.monotonic(), cancel):
                yield Output("stderr" if piece.kind == "stderr" else "stdout", piece.body)
        if not (cancel and cancel.is_set()):
            yield launch.exit_of(job.wait(), mine.dropped)

    def send(self, data: bytes) -> None:
        """Write to the program's stdin. This blocks while the program is behind with reading."""
        with self._sending:
            if not self._has_stdin:
                raise UsageError("The program's stdin is closed. Start it with stdin, and close that last.")
            if not self._job.send(data, _STDIN_SECONDS):
                problem = "has ended" if self._job.ending else f"read nothing for {_STDIN_SECONDS:g} s"
                raise UsageError(f"The program {problem}, so it did not get all of the input.")

    def close_stdin(self) -> None:
        """End the program's input."""
        with self._sending:
            if self._has_stdin:
                self._has_stdin = False
                self._job.tell("close")

    def kill(self, *, reason: str = "") -> None:
        """Kill the program and all that it started, and wait for its end. Readers hear the `reason`."""
        if not self._job.ending:
            self._launch.kill_reason = reason
        self._job.tell("stop")
        self._job.wait()


class Programs:
    """The programs in a session's sandbox. They outlive any cell, and end with the sandbox."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def start(
        self,
        arguments: Sequence[str],
        context: CallContext,
        *,
        env: Mapping[str, str] | None = None,
        folder: str | None = None,
        has_stdin: bool = False,
        timeout: float | None = None,
    ) -> Program:
        """Start a program, with no shell. One that is missing or not allowed still starts, and exits at once.

        Args:
            arguments: The program and its arguments.
            context: Who asks, and who approves.
            env: Variables, on top of the sandbox's.
            folder: Where it starts. If that is missing, `SandboxFileError` is raised.
            has_stdin: Keep its stdin open for `send`.
            timeout: Seconds until it is killed. The policy's `commands.timeout` is the default and the most.
        """
        session, gate, runner = self._session, self._session.gate, self._session.runner
        if timeout is not None and not timeout > 0:
            raise UsageError(f"The timeout must be a number of seconds above zero, not {timeout!r}.")
        limits = {
            "commands.timeout": session.policy.commands.timeout,
            "tools.limits.run_code.timeout": gate.cell_timeout,
        }
        key = min(limits, key=limits.__getitem__)
        launch = _Launch(
            list(arguments),
            checked_env(env, session.policy),
            absolute(folder or WORK),
            has_stdin,
            min(timeout or math.inf, limits[key]),
            key if (timeout or math.inf) >= limits[key] else None,
            session.policy,
        )
        _check_arguments(launch.arguments)
        facts = {"code": shlex.join(launch.arguments), "folder": launch.folder}
        shown = facts | {"env": sorted(launch.env), "stdin": has_stdin}
        self._admit(GateCall("run_code", shown, context, session))
        jobs, number = Jobs.of(runner), next(_numbers)
        gate.audit.observer("program", {"number": number, **shown, "origin": context.origin})
        request = {"arguments": launch.arguments, "env": runner.env | launch.env, "folder": launch.folder}
        launch.began = time.monotonic()
        job = jobs.start(
            request | {"has_stdin": has_stdin, "output": session.policy.limits.output},
            functools.partial(_record_end, gate, jobs, number, context.origin, launch),
            timeout=launch.timeout,
            lifetime=limits[key],
        )
        jobs.mark_changed()
        if not (started := job.wait_for_start()):
            ending = job.wait()
            if ending.outcome.error and ending.outcome.error != "EAGAIN":
                raise_failure(ending, f"Cannot start a program in {launch.folder}")
            why = ending.loss or "the sandbox has no process to spare (limits.processes)"
            raise SandboxError(f"The program could not start: {why}.")
        job.owner = program = Program(job, started.pid, launch)
        return program

    def running(self) -> list[Program]:
        """Return the programs that have not ended, oldest first. This never waits or raises."""
        jobs = Jobs.existing(self._session.runner)
        owners = [job.owner for job in jobs.running] if jobs else []
        return [owner for owner in owners if isinstance(owner, Program)]

    def find(self, pid: int) -> Program | None:
        """Return the running program that has this PID, if there is one."""
        return next((program for program in self.running() if program.pid == pid), None)

    def _admit(self, call: GateCall) -> None:
        gate = self._session.gate
        if gate.policy.python.restricted:
            gate.audit.record("denial", what="command", subject=call.given["code"], rule="python.restricted")
            gate.count_program(call.context.origin, "denied", 0)
            raise ProgramDeniedError("Programs are denied: the policy sets python.restricted.")
        try:
            gate.admit_cell(call)
        except Failure as failure:
            raise ProgramDeniedError(str(failure), failure.outcome) from None


@dataclass
class _Launch:
    """How a program was started."""

    arguments: list[str]
    env: dict[str, str]
    folder: str
    has_stdin: bool
    timeout: float
    timeout_key: str | None
    """The policy's key, if that set the timeout."""
    policy: Policy
    began: float = 0.0
    kill_reason: str = ""

    def exit_of(self, ending: JobEnding, dropped: int = 0) -> Exit:
        """Put an ending into words. `dropped` is the bytes that one reader has missed besides."""
        account, code = ending.account, ending.outcome.code
        code = _KILLED if ending.loss else 128 - code if code < 0 else code
        outcome, notes = "error" if code or ending.outcome.error else "ok", []
        if account and account.refused:
            outcome = "denied" if code else outcome
            notes.append(
                f"The policy's commands.allow kept {', '.join(map(repr, account.refused))} from starting. "
                f"Only these programs may start: {startable(self.policy.allowed_commands())}."
            )
        stopped_by = account.stopped_by if account and code == _KILLED else None
        if stopped_by == "timeout":
            key = f" ({self.timeout_key})" if self.timeout_key else ""
            outcome = "timeout"
            notes.append(f"The program was killed at its time limit of {self.timeout:g} s{key}.")
        elif stopped_by == "cancelled":
            outcome = "cancelled"
            notes.append(f"The program was killed, because {self.kill_reason or 'that was asked for'}.")
        elif account and account.oom:
            outcome = "out_of_memory" if code else outcome
            notes.append(f"A process was killed at limits.memory ({format_size(self.policy.limits.memory)}).")
        elif ending.loss:
            outcome = "crashed"
            notes.append(f"The program was ended: {ending.loss}.")
        if dropped := dropped + ending.outcome.dropped:
            notes.append(
                f"{format_size(dropped)} of its output went unread, and was dropped (limits.output)."
            )
        return Exit(code, " ".join(notes), outcome)


def _record_end(gate: Gate, jobs: Jobs, number: int, origin: str, launch: _Launch, ending: JobEnding) -> None:
    ended, seconds = launch.exit_of(ending), time.monotonic() - launch.began
    if ending.account:  # Otherwise the sandbox has gone, and the last snapshot may be all there is.
        jobs.mark_changed()
    gate.count_program(origin, ended.outcome, seconds)
    for path in ending.account.refused if ending.account else ():
        gate.audit.record("denial", what="command", subject=path, rule="commands.allow")
    gate.audit.record(
        "exit", program=number, outcome=ended.outcome, exit_code=ended.code, duration=round(seconds, 6)
    )


def _check_arguments(arguments: list[str]) -> None:
    if not arguments or not arguments[0]:
        raise UsageError("Name the program to start.")
    try:
        words = [word.encode() for word in arguments]
    except (AttributeError, UnicodeEncodeError):
        raise UsageError("A program's arguments must be valid text.") from None
    if any(b"\0" in word for word in words):
        raise UsageError("A program's arguments cannot hold a null character.")
    if max(map(len, words)) > _MAX_WORD_BYTES or sum(len(word) + 9 for word in words) > _MAX_TOTAL_BYTES:
        raise UsageError("A program's arguments may have 128 KiB each, and 1 MiB in all. Use a file instead.")
