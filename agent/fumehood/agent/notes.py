"""Gives the model the project's notes that bear on each question, and keeps track of those that it has."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fumehood.events import GivenNote
from fumehood.models.context import estimate_tokens
from fumehood.privacy import withholding
from fumehood.session.session import Session
from fumehood.store.conversation import Turn

from . import prompt

if TYPE_CHECKING:
    from fumehood.projects.notes import Note
    from fumehood.projects.project import Project

_MAX_TOKENS = 6000
_FEW_FOR_SMALL_WINDOW = 3
_MOST_FOR_SMALL_WINDOW = 4


@dataclass(frozen=True)
class Briefing:
    """The notes for one question."""

    is_in_project: bool = False
    message: str = ""
    """What the question's message says of them. It leaves out those that the model already has."""
    given: Sequence[GivenNote] = ()
    texts: Sequence[str] = ()
    """Each note as the model reads it."""
    withdrawn: Sequence[str] = ()
    """The ids of the notes that the model is told to forget."""
    provenance: Sequence[dict[str, Any]] = ()
    helpers: Sequence[tuple[Sequence[str], str]] = ()
    """For each helper, the names that it defines, and its code."""

    def with_helpers(self, code: str) -> str:
        """Return a cell with the helpers that it uses defined ahead of it, so that its record is whole."""
        if code.lstrip().startswith("%%"):
            return code
        unused = list(self.helpers)
        while helper := next((each for each in unused if any(_needs(code, name) for name in each[0])), None):
            unused.remove(helper)
            code = f"{helper[1]}\n\n{code}"
        return code


@dataclass
class ConversationNotes:
    """The notes that the model of one conversation has been given."""

    session: Session
    _known: dict[str, tuple[GivenNote, str]] = field(default_factory=dict)
    """Each note that it has read and was not told to forget, with its text. The latest come first."""

    def resume(self, turns: Iterable[Turn]) -> None:
        """Take note of what the model was given in the earlier turns that it still sees."""
        for turn in turns:
            self._remember(turn.given_notes, turn.note_texts, turn.withdrawn_notes)

    def brief(
        self, project: "Project | None", question: str, columns: Collection[str], window: int
    ) -> Briefing:
        """Return the notes for a question. Without a project, any earlier ones are withdrawn."""
        from fumehood.projects.notes import Notes
        from fumehood.projects.notes.note import code_in, functions_in

        redact, is_small = self.session.gate.redactor.text, window <= prompt.SMALL_WINDOW
        notes = Notes(project).all() if project else []
        if withholding.withholds_values(self.session.policy):
            notes = [note for note in notes if not note.body.has_values]
        texts = {note.id: redact(_for_model(note)) for note in notes}
        matched, chosen = self._choose(notes, texts, question, columns, window)
        known, ids = self._known, {note.id for note in chosen}
        stale = [id for id, (_, text) in known.items() if texts.get(id) != text]
        given = [GivenNote(note.id, redact(note.title), note.version) for note in chosen]
        new = [each for each in given if each.id not in known or each.id in stale]
        withdrawn = [id for id in stale if id not in ids]
        message = prompt.project_notes(
            [
                texts[each.id] for each in (new[::-1] if is_small else new)
            ],  # It follows best what it read last.
            changed=[known[id][0].title for id in stale if id in ids],
            withdrawn=[known[id][0].title for id in withdrawn],
            earlier=[each.title for each in given if is_small and each not in new and each.id in matched],
        )
        self._remember(given, [texts[note.id] for note in chosen], withdrawn)
        helpers = [redact(note.text) for note in notes if note.kind == "helper" and note.id in self._known]
        return Briefing(
            bool(project),
            message,
            given,
            [texts[note.id] for note in chosen],
            withdrawn,
            [note.provenance.model_dump(mode="json") for note in chosen],
            [(functions_in(text), code_in(text)) for text in helpers],
        )

    def _remember(self, given: Sequence[GivenNote], texts: Sequence[str], withdrawn: Sequence[str]) -> None:
        latest = {each.id: (each, text) for each, text in zip(given, texts, strict=False)}
        self._known = latest | {id: each for id, each in self._known.items() if id not in withdrawn} | latest

    def _choose(
        self, notes: "list[Note]", texts: dict[str, str], question: str, columns: Collection[str], window: int
    ) -> "tuple[set[str], list[Note]]":
        """Return the ids of the notes that match the question, and the notes to give, the best first."""
        from fumehood.projects.notes.ranking import relevant

        is_small, room = window <= prompt.SMALL_WINDOW, min(window // 6, _MAX_TOKENS)
        tokens = {id: estimate_tokens(text) for id, text in texts.items()}
        is_few = sum(tokens.values()) <= room and not (is_small and len(notes) > _FEW_FOR_SMALL_WINDOW)
        if is_few and not is_small:
            return set(), notes
        files = [file.name for file in self.session.runner.inputs]
        best = relevant(notes, question, files, columns, strict=is_small)
        best = best[:_MOST_FOR_SMALL_WINDOW] if is_small else best
        # A follow-up such as "and in May?" rests on the notes of the questions before it.
        by_id = {note.id: note for note in notes}
        earlier = [by_id[id] for id in self._known if id in by_id]
        chosen = []
        if best and tokens[best[0].id] <= window // 3:  # The best note is worth more than the usual share.
            room = max(room, tokens[best[0].id])
        for note in {note.id: note for note in [*best, *earlier, *(notes if is_few else ())]}.values():
            if tokens[note.id] <= room:
                room -= tokens[note.id]
                chosen.append(note)
        return {note.id for note in best}, chosen


def _for_model(note: "Note") -> str:
    from fumehood.projects.notes.note import functions_in

    functions = functions_in(note.text) if note.kind == "helper" else []
    return prompt.project_note(note.title, note.text, functions, note.missing)


def _needs(code: str, name: str) -> bool:
    """Return whether a cell uses a name that it does not define."""
    is_defined = re.search(rf"^(?:(?:def|class) +{name}\b|{name} *=(?!=))", code, re.MULTILINE)
    return not is_defined and bool(re.search(rf"(?<![\w.'\"]){name}\b(?!['\"])", code))
