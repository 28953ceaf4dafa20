"""Continues a stored conversation: its messages come back, and its cells run again for their variables."""

from collections.abc import Generator, Iterator
from contextlib import closing

from fumehood.events import Event
from fumehood.evidence import PROFILE, Source
from fumehood.models.messages import AssistantMessage, Message, UserMessage
from fumehood.session.artifacts import Artifacts
from fumehood.session.session import Session
from fumehood.store.conversation import Cell, Conversation, DirectCall, Turn
from fumehood.tools.context import CallContext
from fumehood_sandbox.log import notice
from fumehood_sandbox.result import Result
from fumehood_sandbox.runtime.cancellation import CancellationToken

from .history import History
from .replay.inputs import InputRestorer, Returned
from .replay.policy import ReplayPolicy
from .replay.steps import Outcome, Rerun

_MOST_TOLD = 15
_QUOTED_CHARS = 60
_HIDDEN = "(The policy now hides my work on this question from me.)"
_INPUTS = {
    "gone": "is no longer there",
    "denied": "is no longer there",
    "blocked": "could not be attached. Ask the user to upload it under another name",
    "changed": "has changed, so earlier results from it may be out of date",
    "unverified": "may have changed",
}


class Resumption:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.barred: dict[int, tuple[int, str]] = {}
        self.hidden: dict[int, str] = {}
        self.as_recorded: set[str] = set()
        """The inputs that are where and what the record says."""
        self.described: set[str] = set()
        """Those whose profile the model still has."""
        self.rebuilt = 0
        self._told: list[str] = []
        self._is_stale = False

    def take_note(self) -> str:
        """What the model must know before its next step."""
        told, self._told = self._told, []
        more = [f"and {len(told) - _MOST_TOLD} more"] if len(told) > _MOST_TOLD else []
        heading = "[This conversation was resumed in a new sandbox, where its cells ran again. Note:"
        return "\n- ".join([heading, *told[:_MOST_TOLD], *more]) + "]" if told else ""

    def restore(self, session: Session, artifacts: Artifacts, history: History, context: CallContext) -> None:
        """Attach the inputs, run the cells again, and put the messages back into the history."""
        conversation, gate = self.conversation, session.gate
        if conversation.policy not in ("", gate.policy.fingerprint):
            notice("The policy is not the one that this conversation last had. The present one applies.")
        inputs, replay_policy = InputRestorer(conversation, session, {}), ReplayPolicy(gate)
        for each in inputs.missing:
            self._tell_of_input(each)
        denied_at = {inputs.first_turn[each.name] for each in inputs.missing if each.state == "denied"}
        self.barred, self.hidden = replay_policy.sort(conversation, denied_at)
        rerun = Rerun(conversation, session, context, artifacts, replay_policy)
        # One more, for files that came with a question which was never stored.
        for index in range(len(conversation.turns) + 1):
            for each in inputs.attach(index):
                self._tell_of_input(each)
                if (
                    each.is_latest
                    and session.runner.input_paths[each.name] == inputs.recorded[each.name].path
                ):
                    self.as_recorded.add(each.name)
                if each.state == "same" and index not in self.hidden and index < len(conversation.turns):
                    self.described.add(each.name)
            for turn in conversation.turns[index : index + 1]:
                self._repeat(rerun, index, turn, context.cancel)
        self._restore_history(history)

    def _repeat(self, rerun: Rerun, index: int, turn: Turn, cancel: CancellationToken) -> None:
        end = self.barred[index][0] if index in self.barred else None
        if why := self.hidden.get(index):
            rest = "" if end is None else ", and its variables are not all rebuilt"
            notice(f"The work on question {index + 1} is kept from the model{rest}: {why}.")
            state = "Its variables are there" if end is None else "Some or all of its variables are missing"
            self._told.append(f"The policy now hides your work on question {index + 1}. {state}.")
        for step in turn.steps[:end]:
            if isinstance(step, Cell | DirectCall):
                outcome: Outcome | None
                work = rerun.cell(step, turn.setup) if isinstance(step, Cell) else rerun.call(step)
                if cancel.is_set():
                    outcome = Outcome(step, skipped="the rebuilding was interrupted")
                else:
                    outcome = _finished(work)
                if outcome:
                    self._tell_of_step(outcome, is_hidden=bool(why))
        tools = {call.tool for cell in turn.cells for call in cell.calls}
        if "knowledge_load" in tools | {step.tool for step in turn.steps if isinstance(step, DirectCall)}:
            self._told.append(
                "Documents that knowledge_load read for this conversation must be loaded again."
            )

    def _tell_of_input(self, each: Returned) -> None:
        if each.state != "same":
            self._is_stale = True
            fix = " Attach it again under that name when you resume." if each.state == "gone" else ""
            notice(each.message + fix)
            self._told.append(f"The file {each.name} {_INPUTS[each.state]}.")

    def _tell_of_step(self, outcome: Outcome, *, is_hidden: bool) -> None:
        """In our own words and the model's, never the code's: the model may be barred from outputs."""
        step = outcome.step
        self.rebuilt += isinstance(step, Cell) and not outcome.skipped
        if outcome.skipped:
            what = f"was not run again, because {outcome.skipped}. Whatever it had made is missing"
        elif outcome.unanswered:
            what = "made a tool call that the record cannot answer, so its variables may be missing"
        elif outcome.fails_now:
            what = f"failed this time ({outcome.status}), so its variables may be missing"
        elif outcome.differences:
            what = "gave another output this time, so its variables may differ"
        else:
            return
        if outcome.result and outcome.result.state == "lost":
            what += ", as are those of all cells before it"
        if isinstance(step, DirectCall):
            for_user = for_model = f"The call of {step.tool}"
        else:
            start = " ".join(step.code.split())[:_QUOTED_CHARS]
            for_user, for_model = f"Cell {step.number}", "A cell" if is_hidden else f"The cell `{start}`"
        notice(f"{for_user} {what}.")
        self._told.append(f"{for_model} {what}.")

    def _restore_history(self, history: History) -> None:
        messages: list[Message] = []
        sources: list[Source] = []
        for index, turn in enumerate(self.conversation.turns):
            if index in self.hidden:
                messages += [UserMessage(turn.question), AssistantMessage(_HIDDEN)]
                continue
            mended = History()
            mended.restore(turn.messages, (), ())
            mended.conclude("(I was stopped before I could answer.)")
            messages += mended.messages
            # A number from data that has since changed must be computed again.
            sources += () if self._is_stale else _sources(turn)
        history.restore(messages, sources, [turn.question for turn in self.conversation.turns])


def _finished(work: Generator[Event, None, Outcome | None]) -> Outcome | None:
    with closing(work):
        while True:
            try:
                next(work)
            except StopIteration as end:
                outcome: Outcome | None = end.value
                return outcome


def _sources(turn: Turn) -> Iterator[Source]:
    if turn.profile:
        yield Source(PROFILE, "", turn.profile)
    for step in turn.steps:
        if isinstance(step, Cell):
            result = Result(
                status=step.status,
                stdout=step.stdout,
                stderr=step.stderr,
                text=step.text,
                error=step.error,
                displays=list(step.displays),
            )
            yield Source.from_cell(step.id, step.code, result)
        elif isinstance(step, DirectCall) and step.ok:
            yield Source.from_call(step.id, step.tool, step.arguments, step.output)
