"""Continues a stored conversation: its messages come back, and its cells run again for their variables."""

from contextlib import closing

from fumehood.models.messages import AssistantMessage, UserMessage
from fumehood.session.artifacts import Artifacts
from fumehood.session.session import Session
from fumehood.store.conversation import Cell, Conversation, DirectCall, Turn
from fumehood.tools.context import CallContext
from fumehood_sandbox.log import notice
from fumehood_sandbox.runtime.cancellation import CancellationToken

from .history import History
from .replay.inputs import InputRestorer, RestoredInput
from .replay.policy import ReplayPolicy
from .replay.steps import Outcome, StepRunner

_MAX_NOTES = 15
_QUOTED_CHARS = 60
_HIDDEN = "(The policy now hides my work on this question from me.)"
_INPUT_NOTES = {
    "gone": "is no longer there",
    "denied": "is no longer there",
    "blocked": "could not be attached. Ask the user to upload it under another name",
    "changed": "has changed, so earlier results from it may be out of date",
    "unverified": "may have changed",
}


class ResumedConversation:
    """A stored conversation that is being continued, and what could be restored of it."""

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.barred: dict[int, tuple[int, str]] = {}
        self.hidden: dict[int, str] = {}
        self.unchanged_inputs: set[str] = set()
        """The inputs that are where and what the record says."""
        self.described: set[str] = set()
        """The inputs whose profile the model still has."""
        self.rebuilt = 0
        """How many cells have run again."""
        self._notes: list[str] = []
        self._is_stale = False

    def take_note(self) -> str:
        """Return, once, what the model must know about the resume before its next step."""
        notes, self._notes = self._notes, []
        more = [f"and {len(notes) - _MAX_NOTES} more"] if len(notes) > _MAX_NOTES else []
        heading = "[This conversation was resumed in a new sandbox, where its cells ran again. Note:"
        return "\n- ".join([heading, *notes[:_MAX_NOTES], *more]) + "]" if notes else ""

    def restore(self, session: Session, artifacts: Artifacts, history: History, context: CallContext) -> None:
        """Attach the inputs, run the cells again, and put the messages back into the history."""
        conversation, gate = self.conversation, session.gate
        if conversation.policy not in ("", gate.policy.fingerprint):
            notice("The policy is not the one that this conversation last had. The present one applies.")
        inputs, replay_policy = InputRestorer(conversation, session, {}), ReplayPolicy(gate)
        for each in inputs.missing:
            self._report_input(each)
        denied_at = {inputs.first_turn[each.name] for each in inputs.missing if each.state == "denied"}
        self.barred, self.hidden = replay_policy.withheld_turns(conversation, denied_at)
        steps = StepRunner(conversation, session, context, artifacts, replay_policy)
        # One more, for files that came with a question which was never stored.
        for index in range(len(conversation.turns) + 1):
            for each in inputs.attach(index):
                self._report_input(each)
                paths = session.runner.input_paths
                if each.is_latest and paths[each.name] == inputs.recorded[each.name].path:
                    self.unchanged_inputs.add(each.name)
                if each.state == "same" and index not in self.hidden and index < len(conversation.turns):
                    self.described.add(each.name)
            for turn in conversation.turns[index : index + 1]:
                self._run_turn(steps, index, turn, context.cancel)
        self._restore_history(history)

    def _run_turn(self, steps: StepRunner, index: int, turn: Turn, cancel: CancellationToken) -> None:
        end = self.barred[index][0] if index in self.barred else None
        if why := self.hidden.get(index):
            rest = "" if end is None else ", and its variables are not all rebuilt"
            notice(f"The work on question {index + 1} is kept from the model{rest}: {why}.")
            state = "Its variables are there" if end is None else "Some or all of its variables are missing"
            self._notes.append(f"The policy now hides your work on question {index + 1}. {state}.")
        for step in turn.steps[:end]:
            if cancel.is_set() and isinstance(step, Cell | DirectCall):
                self._report_step(Outcome(step, skipped="the rebuilding was interrupted"), bool(why))
                continue
            with closing(steps.run(step, turn.setup)) as progress:
                for outcome in (each for each in progress if isinstance(each, Outcome)):
                    self._report_step(outcome, bool(why))
        tools = {call.tool for cell in turn.cells for call in cell.calls}
        if "knowledge_load" in tools | {step.tool for step in turn.steps if isinstance(step, DirectCall)}:
            self._notes += ["Documents that knowledge_load read for this conversation must be loaded again."]

    def _report_input(self, each: RestoredInput) -> None:
        if each.state != "same":
            self._is_stale = True
            fix = " Attach it again under that name when you resume." if each.state == "gone" else ""
            notice(each.message + fix)
            self._notes.append(f"The file {each.name} {_INPUT_NOTES[each.state]}.")

    def _report_step(self, outcome: Outcome, is_hidden: bool) -> None:
        """Tell the user and the model of a step that went differently. It never quotes an output.

        The model may not be allowed to read outputs.
        """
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
        self._notes.append(f"{for_model} {what}.")

    def _restore_history(self, history: History) -> None:
        """Fill the history without calling its listeners, since the record has these messages already."""
        for index, turn in enumerate(self.conversation.turns):
            history.questions += (turn.question,)
            if index in self.hidden:
                history.messages += (UserMessage(turn.question), AssistantMessage(_HIDDEN))
                continue
            completed = History()
            completed.messages = turn.messages
            completed.add_final_answer("(I was stopped before I could answer.)")
            history.messages += completed.messages
            # A number from data that has since changed must be computed again.
            history.sources += () if self._is_stale else tuple(turn.sources())
