"""Runs a conversation's cells with no model, on the same data or on new."""

import os
import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from typing import Any

from fumehood.events import Event
from fumehood.policy import Policy, policy_within
from fumehood.session.artifacts import Artifacts
from fumehood.session.session import Session
from fumehood.store.conversation import Cell, Conversation, DirectCall
from fumehood.tools.context import Approver, CallContext
from fumehood_sandbox.errors import FileDeniedError, FileError, UsageError

from ..profiles import TableProfiler, is_table
from .inputs import InputRestorer, RestoredInput, under
from .policy import ReplayPolicy, policy_for
from .steps import Outcome, StepRunner

_MAX_NAMED = 10
_MAX_PROFILED = 50


@dataclass(frozen=True)
class Asked:
    """The steps of this question follow."""

    question: str


@dataclass(frozen=True)
class Warned:
    """A warning for the user."""

    message: str


Progress = Event | Asked | Warned | Outcome


class Replay:
    """One replay, in a sandbox of its own. `swaps` replaces inputs, and `live` calls the tools again."""

    def __init__(
        self,
        conversation: Conversation,
        policy: Policy,
        *,
        swaps: Mapping[str, str] | None = None,
        live: bool = False,
        approve: Approver | None = None,
    ) -> None:
        self.conversation, self.swaps, self.live = conversation, dict(swaps or {}), live
        self.outcomes: list[Outcome] = []
        self.inputs: list[RestoredInput] = []
        self.warnings: list[str] = []
        self.has_other_columns = False
        # The program's own tools are not here, but its cells must see them, for the record to answer.
        offered = {stub.name: stub for turn in conversation.turns for stub in turn.setup.offered}
        with ExitStack() as parts:
            policy = policy_for(conversation, policy)
            if link := conversation.project:
                policy = policy_within(policy, link.datasets, link.databases)
            session = Session(policy, extra_stubs=offered.values())
            self._session = parts.enter_context(session)
            self._inputs = InputRestorer(conversation, session, self.swaps)
            _check_none_missing(self._inputs.missing)
            self.artifacts = parts.enter_context(closing(Artifacts(session)))
            context, replay_policy = CallContext("replay", approve), ReplayPolicy(session.gate, lenient=True)
            self._steps = StepRunner(conversation, session, context, self.artifacts, replay_policy, live)
            self.close = parts.pop_all().close

    @property
    def is_same(self) -> bool:
        """Whether the inputs and the results are as recorded."""
        is_changed = any(each.state in ("changed", "replaced") for each in self.inputs)
        return not is_changed and not any(each.differences or each.unanswered for each in self.outcomes)

    @property
    def ok(self) -> bool:
        """Whether the replay succeeded. Replaced inputs may give new results, but no new failures."""
        return not any(each.fails_now for each in self.outcomes) if self.swaps else self.is_same

    def run(self) -> Generator[Progress, None, None]:
        """Run every step, and yield the progress."""
        yield from self._warn(self._settings_warnings())
        for index, turn in enumerate(self.conversation.turns):
            self.inputs += (restored := self._inputs.attach(index))
            yield from self._warn(each.message for each in restored if each.message)
            yield from self._warn(self._column_warnings(restored))
            yield Asked("(A cell that the user ran)" if turn.author == "user" else turn.question)
            for step in turn.steps:
                with closing(self._steps.run(step, turn.setup)) as progress:
                    for each in progress:
                        if isinstance(each, Outcome):
                            self.outcomes.append(each)
                        yield each
        yield from self._warn(self._gap_warnings())

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON data."""
        return {
            "conversation_id": self.conversation.id,
            "ok": self.ok,
            "same": self.is_same,
            "live": self.live,
            "inputs": [{"name": each.name, "state": each.state} for each in self.inputs],
            "warnings": self.warnings,
            "from_record": dict(self._steps.from_record),
            "cells": [_to_dict(each) for each in self.outcomes if isinstance(each.step, Cell)],
            "calls": [_to_dict(each) for each in self.outcomes if isinstance(each.step, DirectCall)],
        }

    def _warn(self, messages: Iterable[str]) -> Iterator[Warned]:
        for message in messages:
            self.warnings.append(message)
            yield Warned(message)

    def _settings_warnings(self) -> Iterator[str]:
        if self.conversation.policy != self._session.policy.fingerprint:
            yield "The policy (or --db) is not the one that the conversation had. The present one applies."
        for old, new in self.swaps.items():
            is_file = old in self._inputs.recorded
            if is_file and os.path.splitext(old)[1].lower() != os.path.splitext(new)[1].lower():
                yield f"{new} is not of the same type as {old}, but the cells will read it as that."

    def _column_warnings(self, restored: list[RestoredInput]) -> Iterator[str]:
        changed = (each.name for each in restored if each.state in ("changed", "replaced"))
        names = list(filter(is_table, changed))
        for name in names[:_MAX_PROFILED]:
            before, after = self._columns_before(name), TableProfiler(self._session, [name]).columns.get(name)
            if before is None or after is None:
                why = "the record lacks the old ones" if before is None else "it cannot be read as a table"
                yield f"The columns of {name} were not compared: {why}."
            elif changes := _column_changes(before, after):
                self.has_other_columns = True
                yield f"The columns of {name} have changed: {changes}."
        if len(names) > _MAX_PROFILED:
            yield f"The columns of {len(names) - _MAX_PROFILED:,} more files were not compared."

    def _columns_before(self, name: str) -> Mapping[str, str] | None:
        """Return a table's recorded columns. A file that is new to a folder gets a similar file's."""
        known, pattern = self.conversation.columns, re.sub(r"\d+", "0", name)
        alike = [other for other in known if re.sub(r"\d+", "0", other) == pattern]
        beside = [each for old in self.swaps if name.startswith(f"{old}/") for each in under(old, known)]
        return next((known[each] for each in [name, *alike, *beside] if each in known), None)

    def _gap_warnings(self) -> Iterator[str]:
        if calls := self._steps.from_record:
            listed = _listed(f"{tool} ({count:,})" for tool, count in calls.items())
            yield f"Tool calls got their old results from the record: {listed}. --live makes them again."
        repeated = {id(each.step) for each in self.outcomes}
        steps = (step for turn in self.conversation.turns for step in turn.steps if id(step) not in repeated)
        if direct := dict.fromkeys(step.tool for step in steps if isinstance(step, DirectCall) and step.ok):
            yield f"The model's own calls of {_listed(direct)} were not made again. --live makes them."
        if files := self._steps.comparison.uncompared:
            yield f"Not compared, since such files hold the time of their making: {_listed(files)}."


def read_swaps(conversation: Conversation, pairs: Iterable[str]) -> dict[str, str]:
    """Parse `OLD=NEW` pairs, where OLD is the name or the path of an input, or a folder of inputs."""
    inputs = {each.name: each for each in conversation.inputs}
    by_path = {each.path: each.name for each in conversation.inputs}
    swaps: dict[str, str] = {}
    for pair in pairs:
        # Either side may hold an equals sign of its own.
        for at in (match.start() for match in re.finditer("=", pair)):
            old = pair[:at].replace(os.sep, "/").removeprefix("./").rstrip("/")
            old = old if under(old, inputs) else by_path.get(os.path.realpath(os.path.expanduser(old)), "")
            if old and pair[at + 1 :]:
                break
        else:
            tops = _listed(dict.fromkeys(name.partition("/")[0] for name in inputs)) or "none"
            raise UsageError(f"Write --file OLD=NEW, not {pair!r:.200}. OLD is one of the inputs: {tops}.")
        if under(old, swaps) or any(old.startswith(f"{other}/") for other in swaps):
            raise UsageError(f"--file replaces {old} twice.")
        swaps[old] = pair[at + 1 :]
    return swaps


def _check_none_missing(missing: list[RestoredInput]) -> None:
    if missing:
        kind = FileDeniedError if missing[0].state == "denied" else FileError
        more = f" {len(missing) - 1:,} more inputs are unavailable too." if len(missing) > 1 else ""
        raise kind(f"{missing[0].message}{more} Give a file in its place: --file {missing[0].name}=PATH")


def _column_changes(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    shared = [name for name in before if name in after]
    changes = {
        "missing": [repr(name) for name in before if name not in after],
        "new": [repr(name) for name in after if name not in before],
        "other type": [
            f"{name!r} ({before[name]}, now {after[name]})" for name in shared if before[name] != after[name]
        ],
    }
    parts = [f"{kind} {_listed(names)}" for kind, names in changes.items() if names]
    is_reordered = shared != [name for name in after if name in before]
    return "; ".join(parts + ["another order"] * is_reordered)


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - _MAX_NAMED:,} more" if len(every) > _MAX_NAMED else ""
    return ", ".join(every[:_MAX_NAMED]) + more


def _to_dict(outcome: Outcome) -> dict[str, Any]:
    step, result = outcome.step, outcome.result
    described: dict[str, Any] = {"number": step.number} if isinstance(step, Cell) else {"tool": step.tool}
    described |= {"status": outcome.status, "skipped": outcome.skipped, "unanswered": outcome.unanswered}
    described["differences"] = list(map(asdict, outcome.differences))
    if result:
        error = result.error and asdict(result.error)
        described |= {"stdout": result.stdout, "stderr": result.stderr, "text": result.text, "error": error}
    return described
