"""Continues a stored conversation: its messages come back, and its variables and files.

Those come from its snapshot. The cells that it lacks run again, or all cells if it cannot be used.
"""

import re
from collections.abc import Iterable
from contextlib import closing

from fumehood.models.messages import AssistantMessage, UserMessage
from fumehood.privacy import withholding
from fumehood.privacy.redaction import MARK
from fumehood.session.artifacts import Artifacts
from fumehood.session.session import Session
from fumehood.store.conversation import Cell, Conversation, DirectCall, ModelText, Note, Turn
from fumehood.tools.context import CallContext
from fumehood_sandbox.files.inputs import Input
from fumehood_sandbox.log import notice
from fumehood_sandbox.runtime.cancellation import CancellationToken

from .history import History, UserCell
from .replay.inputs import InputRestorer, RestoredInput
from .replay.policy import ReplayPolicy
from .replay.snapshot import UnusableSnapshotError, load_snapshot
from .replay.steps import Outcome, StepRunner, may_vary

_MAX_NOTES = 15
_MAX_NAMED = 10
_QUOTED_CHARS = 60
_NAME_CHARS = 200
_HIDDEN = "(The policy now hides my work on this question from me.)"
_INPUT_NOTES = {
    "gone": "is no longer there",
    "denied": "is no longer there",
    "blocked": "could not be attached. It must be uploaded under another name",
    "changed": "has changed, so earlier results from it may be out of date",
    "unverified": "may have changed",
}


class ResumedConversation:
    """A stored conversation that is being continued, and what could be restored of it."""

    def __init__(self, conversation: Conversation, copies: Iterable[Input] = ()) -> None:
        """`copies` are another sandbox's inputs, which serve in place of files that are not stored."""
        self.conversation, self._copies = conversation, copies
        self._told = max(
            (at + 1 for at, turn in enumerate(conversation.turns) if turn.author != "user"), default=0
        )
        """How many turns the model has heard of. Those after them are the user's cells."""
        self.barred: dict[int, tuple[int, str]] = {}
        self.hidden: dict[int, str] = {}
        self.unchanged_inputs: dict[str, str | None] = {}
        """The hash of each input that is where and what the record says."""
        self.described: set[str] = set()
        """The inputs whose profile the model still has."""
        self.has_snapshot = False
        """Whether the snapshot was loaded."""
        self._saved_steps = 0
        self._outcomes: list[Outcome] = []
        self._varying: dict[int, str] = {}
        """How the model knows each cell that gave the same output, and may still have done something else."""
        self._for_model: list[str] = []
        self._for_user: list[str] = []
        self._is_stale = self._hides_names = False

    @property
    def has_replayed(self) -> bool:
        """Whether the record has steps that no snapshot brought back."""
        return bool(self._outcomes)

    @property
    def rebuilt(self) -> int:
        """How many cells have run again."""
        return sum(isinstance(each.step, Cell) and not each.skipped for each in self._outcomes)

    @property
    def profiles(self) -> list[str]:
        """The profiles that the model still has."""
        return [turn.profile for at, turn in enumerate(self.conversation.turns) if at not in self.hidden]

    @property
    def unannounced(self) -> set[str]:
        """The inputs that have come since the last question."""
        return {each.name for each in self.conversation.inputs if 0 < self._told <= each.turn}

    def take_note_for_model(self) -> str:
        """Return, once, what the model must know about the resume before its next step."""
        notes, self._for_model = self._for_model, []
        heading = "[This conversation was resumed in a new sandbox. Note:"
        return "\n- ".join([heading, *_capped(notes, _MAX_NOTES)]) + "]" if notes else ""

    def take_notes_for_user(self) -> list[Note]:
        """Return, once, what the user was told about the resume. It names no path of the host."""
        notes, self._for_user = self._for_user, []
        return [Note(topic="waking", text=text) for text in _capped(notes, _MAX_NOTES)]

    def restore(self, session: Session, artifacts: Artifacts, history: History, context: CallContext) -> None:
        """Attach the inputs, bring back the variables and files, and put the messages into the history."""
        conversation, gate = self.conversation, session.gate
        if conversation.policy not in ("", gate.policy.fingerprint):
            notice("The policy is not the one that this conversation last had. The present one applies.")
        inputs, replay_policy = InputRestorer(conversation, session, {}, self._copies), ReplayPolicy(gate)
        for each in inputs.missing:
            self._report_input(each)
        denied_at = {inputs.first_turn[each.name] for each in inputs.missing if each.state == "denied"}
        self.barred, self.hidden = replay_policy.withheld_turns(conversation, denied_at)
        self._hides_names = bool(self.hidden) or withholding.withholds_values(gate.policy)
        unusable = self._load_snapshot(session, inputs, artifacts, context.cancel)
        steps = StepRunner(conversation, session, context, artifacts, replay_policy)
        # One more, for files that came with a question which was never stored.
        for index in range(len(conversation.turns) + 1):
            for each in inputs.attach(index):
                self._report_input(each)
                recorded = inputs.recorded[each.name]
                if each.is_latest and session.runner.input_paths[each.name] == recorded.path:
                    self.unchanged_inputs[each.name] = recorded.sha256
                if each.state == "same" and index not in self.hidden and index < self._told:
                    self.described.add(each.name)
            for turn in conversation.turns[index : index + 1]:
                self._run_turn(steps, index, turn, context.cancel)
        if self._outcomes:
            self._report_replay(session, steps, unusable)
        self._for_model = list(map(gate.redactor.text, self._for_model))
        self._restore_history(history)

    def _load_snapshot(
        self, session: Session, inputs: InputRestorer, artifacts: Artifacts, cancel: CancellationToken
    ) -> UnusableSnapshotError | None:
        """Load the snapshot, or return why it cannot be used."""
        if self.barred:
            return UnusableSnapshotError("the policy now withholds some of its work")
        try:
            loaded = load_snapshot(self.conversation, session, inputs, artifacts, cancel)
        except UnusableSnapshotError as error:
            return error
        self.has_snapshot, self._saved_steps = True, loaded.steps
        if skipped := loaded.skipped:
            reasons = (f"{name} ({why.rstrip('.')})" for name, why in skipped.items())
            self._tell(
                f"These variables could not be kept: {_listed(reasons)}.",
                f"These variables could not be kept, so make them again if needed: {self._named(skipped)}.",
            )
        return None

    def _run_turn(self, steps: StepRunner, index: int, turn: Turn, cancel: CancellationToken) -> None:
        end = self.barred[index][0] if index in self.barred else None
        why = self.hidden.get(index)
        # The user's code may hold values, so it is never quoted to the model.
        unquoted = "the user's" if turn.author == "user" else why and "a hidden one"
        if why:
            rest = "" if end is None else ", and its variables are not all rebuilt"
            state = "Its variables are there" if end is None else "Some or all of its variables are missing"
            if turn.author == "user":
                for_user, for_model = "A cell of your own", "a cell that the user ran"
            else:
                number = sum(each.author != "user" for each in self.conversation.turns[: index + 1])
                for_user, for_model = f"The work on question {number}", f"your work on question {number}"
            self._tell(
                f"{for_user} is kept from the model{rest}: {why}.",
                f"The policy now hides {for_model}. {state}.",
            )
        for step in turn.steps[:end]:
            if isinstance(step, ModelText):
                continue
            if self._saved_steps:
                self._saved_steps -= 1
            elif cancel.is_set():
                self._report_step(Outcome(step, skipped="the rebuilding was interrupted"), unquoted)
            else:
                with closing(steps.run(step, turn.setup)) as progress:
                    for outcome in (each for each in progress if isinstance(each, Outcome)):
                        self._report_step(outcome, unquoted)
        tools = {call.tool for cell in turn.cells for call in cell.calls}
        if "knowledge_load" in tools | {step.tool for step in turn.steps if isinstance(step, DirectCall)}:
            self._for_model += [
                "Documents that knowledge_load read for this conversation must be loaded again."
            ]

    def _tell(self, for_user: str, for_model: str, *, first: bool = False) -> None:
        notice(for_user)
        self._for_user.insert(0 if first else len(self._for_user), for_user)
        self._for_model.insert(0 if first else len(self._for_model), for_model)

    def _report_input(self, each: RestoredInput) -> None:
        if each.state != "same":
            self._is_stale = True
            fix = " Attach it again under that name when you resume." if each.state == "gone" else ""
            notice(each.message + fix)  # Only this may name a path of the host.
            for notes in (self._for_user, self._for_model):
                notes.append(f"The file {each.name} {_INPUT_NOTES[each.state]}.")

    def _report_step(self, outcome: Outcome, unquoted: str | None) -> None:
        """Tell the user and the model of a step that went differently. It never quotes an output.

        The model may not be allowed to read outputs. `unquoted` stands for code that it may not read.
        """
        self._outcomes.append(outcome)
        if isinstance(step := outcome.step, DirectCall):
            for_user = for_model = f"The call of {step.tool}"
        else:
            start = f"`{' '.join(step.code.split())[:_QUOTED_CHARS]}`"
            for_user, for_model = (
                f"Cell {step.number}",
                f"A cell ({unquoted})" if unquoted else f"The cell {start}",
            )
        if outcome.skipped:
            what = f"was not run again, because {outcome.skipped}. Whatever it had made is missing"
        elif outcome.unanswered:
            what = "made a tool call that the record cannot answer, so its variables may be missing"
        elif outcome.fails_now:
            what = f"failed this time ({outcome.status}), so its variables may be missing"
        elif outcome.differences:
            what = "gave another output this time, so its variables may differ"
        elif isinstance(step, Cell) and MARK in step.code:
            what = f"ran with {MARK} in place of a key or a password, so its variables may differ"
        else:
            if isinstance(step, Cell) and may_vary(step.code):
                self._varying[step.number] = unquoted or start
            return
        if outcome.result and outcome.result.state == "lost":
            what += ", as are those of all cells before it"
        self._tell(f"{for_user} {what}.", f"{for_model} {what}.")

    def _report_replay(
        self, session: Session, steps: StepRunner, unusable: UnusableSnapshotError | None
    ) -> None:
        """Say why cells ran again, and what may differ although no output shows it."""
        outputs = {file.name for file in session.runner.outputs}
        turns = (turn for index, turn in enumerate(self.conversation.turns) if index not in self.barred)
        stored = {file.name: file for turn in turns for file in turn.versions}
        # The record does not tell of deletions, so a file counts as missing only if its cell did not work.
        failed = (each.step for each in self._outcomes if each.skipped or each.fails_now)
        written = (file.name for step in failed if isinstance(step, Cell) for file in step.files)
        files = {
            "are not in the sandbox": [name for name in dict.fromkeys(written) if name not in outputs],
            "have other content in the sandbox": [
                name
                for name, file in stored.items()
                if name in outputs and not steps.comparison.is_same(file)
            ],
        }
        for what, names in files.items():
            if names:
                text = f"These files were delivered earlier, and {what} now: "
                self._tell(f"{text}{_listed(names)}.", f"{text}{self._named(names)}.", first=True)
        if varying := self._varying:
            text = "These cells gave the same output, but use randomness or the clock: "
            self._tell(
                f"{text}{_listed(map(str, varying))}.", f"{text}{_listed(varying.values())}.", first=True
            )
        if unusable:
            cause, detail = f"The conversation's cells ran again, because {unusable.reason}.", unusable.detail
        else:
            cause, detail = "The conversation's snapshot was loaded, but lacks its latest cells.", ""
            cause += " Those ran again." * bool(self.rebuilt)
        sources = (
            "randomness, the clock or a dataset" if session.policy.datasets else "randomness or the clock"
        )
        caution = f" What they took from {sources} may differ." * bool(self.rebuilt)
        self._tell(f"{cause} {detail}".rstrip() + caution, cause + caution, first=True)

    def _named(self, names: Iterable[str]) -> str:
        """List names for the model. Code can put a value into a name, so it may get only its own."""
        names = list(names)
        if not self._hides_names:
            return _listed(names)
        turns = (turn for index, turn in enumerate(self.conversation.turns) if index not in self.hidden)
        typed = "\n".join(cell.code for turn in turns if turn.author != "user" for cell in turn.cells)
        words = {*re.findall(r"\w+", typed), *re.findall(r"""(?<=['"])[^'"\n]+(?=['"])""", typed)}
        known = [name for name in names if name in words]
        return _listed(known + ["some whose names are hidden"] * (len(known) < len(names)))

    def _restore_history(self, history: History) -> None:
        """Fill the history without calling its listeners, since the record has these messages already."""
        for index, turn in enumerate(self.conversation.turns):
            is_question = turn.author != "user"
            history.questions += (turn.question,) * is_question
            if index in self.hidden:
                history.messages += (UserMessage(turn.question), AssistantMessage(_HIDDEN)) * is_question
                continue
            if index >= self._told:
                history.untold += tuple(
                    UserCell(cell.code, cell.result, bool(turn.edits)) for cell in turn.cells
                )
            completed = History()
            completed.messages = turn.messages
            completed.end_question()
            history.messages += completed.messages
            # A number from data that has since changed must be computed again.
            history.sources += () if self._is_stale else tuple(turn.sources())


def _capped(texts: list[str], most: int) -> list[str]:
    return texts[:most] + [f"and {len(texts) - most:,} more"] * (len(texts) > most)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(_capped([" ".join(name.split())[:_NAME_CHARS] for name in names], _MAX_NAMED))
