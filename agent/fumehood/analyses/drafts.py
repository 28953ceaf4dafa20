"""Keeps each member's drafts, so that a person can read one, edit it and save it as an analysis."""

import contextlib
import hashlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from fumehood.agent.budget import Budget
from fumehood.models.client import Model
from fumehood.policy.caller import Caller
from fumehood.privacy import withholding
from fumehood.projects.errors import ConflictError, NotFoundError
from fumehood.projects.library import Library, file_key
from fumehood.projects.names import checked_name, key_of
from fumehood.projects.project import Project
from fumehood.projects.projects import Projects
from fumehood.projects.provenance import Provenance
from fumehood.projects.tables import DraftRow
from fumehood.store.store import ConversationStore
from fumehood_sandbox.errors import UsageError

from . import drafting
from .checks import Baseline
from .definition import Definition, Part, read_definition
from .execution import Launch
from .origin import Origin
from .proof import ComparedFigure, Proof, Prover
from .saved import Analyses, SavedAnalysis
from .script import Proposal

MAX_DRAFTS = 20
"""How many drafts one member may have in a project. A further one replaces the oldest."""
MAX_INSTRUCTION_CHARS = 2000
_NAME_CHARS = 60


class DraftProblem(Part):
    """A reason why a draft cannot be saved."""

    kind: str
    message: str


class _Body(Part):
    """The stored JSON of a draft. Without a proposal, it only marks its conversation as a repair."""

    repairs: str | None = None
    """The id of the analysis."""
    proposal: Proposal | None = None
    turns: tuple[int, ...] = ()
    name: str = ""
    figures: tuple[ComparedFigure, ...] = ()
    report: str = ""
    problems: tuple[DraftProblem, ...] = ()
    baseline: Baseline = Baseline()
    has_values: bool = True


@dataclass(frozen=True)
class Draft:
    """An analysis that waits for its author to see it and save it."""

    id: str
    conversation: str
    created: datetime
    digest: str
    """Stands for all that is shown here. Saving needs it."""
    name: str
    """A name for it, as a suggestion."""
    repairs: str | None
    """The name of the analysis that it repairs, if any."""
    turns: tuple[int, ...]
    definition: Proposal
    reproduced: bool
    """Whether it has no problem, and so can be saved."""
    figures: tuple[ComparedFigure, ...]
    report: str
    """The report as its run filled it in, or nothing if that did not end well."""
    problems: tuple[DraftProblem, ...]
    adds: tuple[str, ...]
    """The inputs that saving adds to the library."""
    differs: tuple[str, ...]
    """The inputs under whose names the library has other content, which runs will read."""


class Drafts:
    """The caller's own drafts in a project. Making and saving one needs an editor."""

    def __init__(
        self, project: Project, store: ConversationStore | None = None, launch: Launch | None = None
    ) -> None:
        self._project, self._store, self._launch = project, store or ConversationStore(), launch or Launch()

    def create(
        self,
        conversation: str,
        model: Model,
        budget: Budget | None = None,
        *,
        turns: Sequence[int] | None = None,
        instructions: str = "",
    ) -> Draft:
        """Have a model draft an analysis with the figures of these turns, by default the last answer."""
        project = self._project
        project.require("editor")
        if len(instructions) > MAX_INSTRUCTION_CHARS:
            raise UsageError(f"The instructions may have {MAX_INSTRUCTION_CHARS:,} characters. Shorten them.")
        project.check_room(1)
        origin = Origin.open(project, self._store, conversation, turns)
        repaired = self._repaired_in(origin)
        project.record("analysis", "draft", conversation=origin.conversation.id)
        budget = budget or Budget(project.policy.agent)
        proof = drafting.draft(
            origin, model, budget, self._launch, instructions=_storable(instructions), repaired=repaired
        )
        body = _Body(
            repairs=repaired.id if repaired else None,
            turns=origin.turns,
            name=repaired.name if repaired else self._name_for(origin, proof),
            has_values=not withholding.withholds_values(origin.policy),
        )
        provenance = origin.provenance | (repaired.provenance if repaired else Provenance())
        id = self._add(origin.conversation.id, *_with_proof(body, provenance, proof))
        if not self._store.info(origin.conversation.id):  # It was deleted meanwhile, before this was stored.
            self.delete(id)
        return self.get(id)

    def edit(self, id: str, definition: Definition) -> Draft:
        """Put a person's definition in place of a draft's, and prove it with no model."""
        project = self._project
        project.require("editor")
        row, body = self._read(id)
        origin = Origin.open(project, self._store, row.conversation, body.turns)
        if missing := [each.name for each in definition.inputs if each.name not in origin.files]:
            raise UsageError(f"The conversation has no file {missing[0]}. Remove it from the inputs.")
        proposal = Proposal(**dict(definition))
        proof = Prover(origin, self._launch).prove(proposal)
        # A person may type what a model may not read.
        body = body.model_copy(update={"has_values": body.has_values or proposal != body.proposal})
        body, provenance = _with_proof(body, Provenance.model_validate(row.provenance), proof)
        project.check_room((size := len(body.model_dump_json())) - row.size)
        with project.changing() as session:
            row = self._find(session, id)
            row.body, row.size = body.model_dump(mode="json"), size
            row.provenance = provenance.model_dump(mode="json")
            project.record("analysis", "edit_draft", draft=id)
        return self._drafts([row])[0]

    def all(self) -> list[Draft]:
        """Return the drafts, the newest first."""
        with self._project.database.reading() as session:
            rows = [row for row in self._rows(session) if self._is_shown(row)]
        return self._drafts(rows)

    def get(self, id: str) -> Draft:
        """Return one draft."""
        return self._drafts([self._read(id)[0]])[0]

    def delete(self, id: str) -> None:
        """Discard a draft."""
        with self._project.changing("viewer") as session:
            session.delete(self._find(session, id))
            self._project.record("deletion", "draft", draft=id, reason="request")

    def save(self, id: str, digest: str, name: str) -> SavedAnalysis:
        """Save a proved draft, exactly as it was seen. An existing name gets its next version."""
        project, analyses = self._project, Analyses(self._project)
        project.require("editor")
        name, (row, body) = checked_name(name), self._read(id)
        draft = self._drafts([row])[0]
        if digest != draft.digest:
            raise _changed()
        if not draft.reproduced:
            raise UsageError("This draft is not proved, so it cannot be saved. Fix its problems first.")
        definition = read_definition(draft.definition.model_dump())
        with project.database.reading() as session:
            analyses.next_version(session, name)  # No file is added for a save that must fail.
        if draft.adds:
            origin = Origin.open(project, self._store, row.conversation, body.turns)
            self._add_inputs(origin, {e.name: e.sha256 for e in body.baseline.inputs if e.name in draft.adds})
        with project.changing() as session:
            if (present := self._find(session, id)).body != row.body:
                raise _changed()
            session.delete(present)  # It is larger than the analysis, so this needs no further room.
            provenance = Provenance.model_validate(row.provenance)
            return analyses.add(
                session, name, definition, body.baseline, provenance, has_values=body.has_values
            )

    def mark_repair(self, conversation: str, analysis: SavedAnalysis) -> None:
        """Remember that the drafts of a conversation repair this analysis."""
        self._add(conversation, _Body(repairs=analysis.id), Provenance())

    def _add(self, conversation: str, body: _Body, provenance: Provenance) -> str:
        project = self._project
        project.check_room(size := len(body.model_dump_json()))
        with project.changing() as session:
            alike = [row for row in self._rows(session) if bool(row.body["proposal"]) == bool(body.proposal)]
            for old in alike[MAX_DRAFTS - 1 :]:
                session.delete(old)
                project.record("deletion", "draft", draft=old.id, reason="replaced")
            row = DraftRow(
                project_id=project.id,
                conversation=conversation,
                author=project.caller.name,
                size=size,
                body=body.model_dump(mode="json"),
                provenance=provenance.model_dump(mode="json"),
            )
            session.add(row)
        return row.id

    def _add_inputs(self, origin: Origin, hashes: dict[str, str]) -> None:
        """Add a conversation's inputs to the library. Each keeps its host path, for the rules on paths."""
        project, library = self._project, Library(self._project)
        inputs = list(map(origin.input, hashes))
        library.check([(each.name, each.size, each.path) for each in inputs])
        project.check_room(sum(each.size for each in inputs))
        with contextlib.ExitStack() as stack:
            received = []
            for each in inputs:
                with project.contents.disk_errors(), Path(str(each.source)).open("rb") as file:
                    content = stack.enter_context(project.contents.received(file))
                if content.sha256 != hashes[each.name]:
                    raise UsageError(
                        f"{each.name} has changed since the conversation. Ask again with that file."
                    )
                received.append((each.name, content, each.path))
            # A large file takes a while, and must not become the version after one that came meanwhile.
            present = {file_key(each.name) for each in library.files()}
            library.keep([each for each in received if file_key(each[0]) not in present])

    def _repaired_in(self, origin: Origin) -> SavedAnalysis | None:
        conversation = origin.conversation
        ids = {conversation.id, *(each.conversation for each in conversation.origins)}
        with self._project.database.reading() as session:
            repairs = [row.body["repairs"] for row in self._rows(session) if row.conversation in ids]
        with contextlib.suppress(NotFoundError):
            if id := next(filter(None, repairs), None):
                return Analyses(self._project).get(id)
        return None

    def _name_for(self, origin: Origin, proof: Proof) -> str:
        """Return the report's title as a name that is free, so that nobody replaces an analysis unawares."""
        heading = re.search(r"(?m)^#+ (.*)", proof.proposal.report)
        text = heading[1] if heading else origin.conversation.title or "analysis"
        text = re.sub(r"(?: (?:for|in|of|on))? ?\{[^}]*\}|[/\\*`]", " ", text)
        base = " ".join("".join(filter(str.isprintable, text)).split())[:_NAME_CHARS].strip(" .,:-()（）：")
        taken = {key_of(each.name) for each in Analyses(self._project).all()}
        names = (f"{base or 'analysis'} {number}".removesuffix(" 1") for number in itertools.count(1))
        return next(name for name in names if key_of(name) not in taken)

    def _drafts(self, rows: list[DraftRow]) -> list[Draft]:
        if not rows:
            return []
        library = {file_key(each.name): each.sha256 for each in Library(self._project).files()}
        names = {each.id: each.name for each in Analyses(self._project).all()}
        drafts = []
        for row in rows:
            body = _Body.model_validate(row.body)
            inputs = [(each, library.get(file_key(each.name))) for each in body.baseline.inputs]
            adds = tuple(each.name for each, sha256 in inputs if not sha256)
            repairs = names.get(body.repairs or "")
            drafts.append(
                Draft(
                    id=row.id,
                    conversation=row.conversation,
                    created=row.created,
                    digest=hashlib.sha256(f"{row.id}{adds}{body.model_dump_json()}".encode()).hexdigest(),
                    name=body.name,
                    repairs=repairs,
                    turns=body.turns,
                    definition=body.proposal or Proposal(),
                    reproduced=not body.problems,
                    figures=body.figures,
                    report=body.report,
                    problems=body.problems,
                    adds=adds,
                    differs=tuple(each.name for each, sha256 in inputs if sha256 not in (None, each.sha256)),
                )
            )
        return drafts

    def _read(self, id: str) -> tuple[DraftRow, _Body]:
        with self._project.database.reading() as session:
            row = self._find(session, id)
        return row, _Body.model_validate(row.body)

    def _find(self, session: Session, id: str) -> DraftRow:
        row = next((row for row in self._rows(session) if row.id == id), None)
        if not (row and self._is_shown(row)):
            raise NotFoundError(f"You have no draft {id!r:.60}. It may have been saved, or expired.")
        return row

    def _is_shown(self, row: DraftRow) -> bool:
        return bool(row.body["proposal"]) and self._project.may_see(row.provenance)

    def _rows(self, session: Session) -> list[DraftRow]:
        query = select(DraftRow).filter_by(project_id=self._project.id, author=self._project.caller.name)
        return list(session.scalars(query.order_by(DraftRow.created.desc())))


def expire_drafts(projects: Projects, oldest: datetime) -> None:
    """Delete the drafts that were made before a time."""
    _delete(projects, DraftRow.created < oldest, "retention")


def forget_drafts(projects: Projects, conversation: str) -> None:
    """Delete the drafts of a conversation that is being deleted, since they quote it."""
    _delete(projects, DraftRow.conversation == conversation, "conversation")


def _delete(projects: Projects, which: ColumnElement[bool], reason: str) -> None:
    if not projects.database.exists:
        return
    with projects.database.writing() as session:
        deleted = delete(DraftRow).where(which).returning(DraftRow.id, DraftRow.project_id, DraftRow.author)
        for id, project, author in session.execute(deleted).all():
            audit = projects.audit(Caller(author))
            audit.record("deletion", action="draft", project=project, draft=id, reason=reason)


def _with_proof(body: _Body, provenance: Provenance, proof: Proof) -> tuple[_Body, Provenance]:
    execution = proof.execution
    problems = (DraftProblem(kind=each.kind, message=_storable(each.message)) for each in proof.flaws)
    changes = {
        "proposal": proof.proposal,
        "figures": tuple(proof.figures),
        "problems": tuple(problems),
        "report": _storable(execution.report) if execution else "",
        "baseline": execution.baseline if execution else Baseline(),
    }
    return body.model_copy(update=changes), provenance | execution.provenance if execution else provenance


def _storable(text: str) -> str:
    return text.replace("\0", "").encode(errors="replace").decode()


def _changed() -> ConflictError:
    return ConflictError("This draft has changed since you saw it. Read it again, and then save it.")
