"""A stored conversation, as plain values. Whatever a user, a model or code wrote in it is untrusted."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, BinaryIO

from pydantic import StringConstraints

from fumehood.events import GivenNote, ProposedNote, Usage
from fumehood.evidence import PROFILE, Flag, Source
from fumehood.evidence.comparison import Check
from fumehood.models.messages import Message
from fumehood.session.permissions import Permissions
from fumehood_sandbox.errors import FileError, UsageError
from fumehood_sandbox.items import FileItem, Item
from fumehood_sandbox.result import CellError, File, Result

from .order import OrderEntry, items_in

VERSION = 1
RECORD = "record.jsonl"
TITLE = "title.json"
"""It is apart from the record, so that it can change while an agent holds that."""
CONTENTS = "contents"
SNAPSHOT = "snapshot/latest"
"""It has a folder to itself, so that the draft which a kill leaves beside it is easy to clear away."""
EARLIER = "earlier"
REPORT = "report/report.json"

# A hash names a file, so it must never be a path.
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


class RecordError(UsageError):
    """A conversation is missing, in use, damaged, or from a later release."""


class InUseError(RecordError):
    """Another agent or process holds the conversation."""


class NotStoredError(RecordError):
    """A change to a conversation could not be written to the disk."""


class NoRoomError(RecordError):
    """A new conversation does not fit its owner's storage quota."""


@dataclass(frozen=True, kw_only=True)
class StoredInput:
    """A file that was attached or uploaded."""

    name: str
    size: int
    sha256: Sha256 | None = None
    """The hash, or None if the process was killed before it had read the whole file."""
    path: str | None = None
    """The path on the host, or None for an upload, whose content is stored."""
    turn: int = 0
    """The index of the first turn that had it."""
    version: int | None = None
    """Its version in the project's library, if it came from there."""


@dataclass(frozen=True, kw_only=True)
class StoredFile:
    """One version of a file that a cell wrote or that the user received."""

    name: str
    size: int
    sha256: Sha256
    kept: bool = True
    """Whether the content is stored. Past the cap on a conversation's outputs, it is not."""


@dataclass(frozen=True, kw_only=True)
class StoredTable:
    """The whole of a table that a cell displayed, or as many of its first rows as there was room for."""

    item: int
    """Its position in the cell's `outputs`."""
    sha256: Sha256
    rows: int
    total_rows: int | None
    """How many rows it had, or None if it had more than `rows` and was not counted."""


@dataclass(frozen=True, kw_only=True)
class ModelText:
    """The text that the model wrote before a call."""

    text: str


@dataclass(frozen=True, kw_only=True)
class CodeCall:
    """A tool call that a cell made."""

    tool: str
    arguments: str
    """The arguments as JSON for a person to read, cut if they are long."""
    key: str = ""
    """A digest of the whole arguments."""
    error: str | None = None
    denied: bool = False
    format: str = "json"
    reply: Sha256 | None = None
    """The hash of the stored reply, or None after an error and past the cap on replies."""

    @property
    def ok(self) -> bool:
        """Whether the call succeeded."""
        return self.error is None


@dataclass(frozen=True, kw_only=True)
class Cell:
    """A cell that ran, with the fields of its `Result` and the tool calls that it made."""

    id: str
    """The id of the model's call, by which a claim names it."""
    number: int
    """The position in the whole conversation, from 1."""
    code: str
    checkpoint: bool = True
    status: str = "unfinished"
    """The status of its `Result`, or `unfinished` if the record ends before the cell did."""
    state: str = "kept"
    stdout: str = ""
    stderr: str = ""
    text: str | None = None
    error: CellError | None = None
    displays: tuple[Mapping[str, Any], ...] = ()
    files: tuple[StoredFile, ...] = ()
    notes: tuple[str, ...] = ()
    duration: float = 0.0
    calls: tuple[CodeCall, ...] = ()
    order: tuple[OrderEntry, ...] = ()
    """The order of the output and the data of its tables. Without it, `outputs` follows from the fields."""
    tables: tuple[StoredTable, ...] = ()

    def __post_init__(self) -> None:
        if not {entry.display for entry in self.order} <= {None, *range(len(self.displays))}:
            raise ValueError("The order names a display that the cell lacks.")

    @functools.cached_property
    def result(self) -> Result:
        """The `Result` that the cell gave."""
        ordered = list(items_in(self.order, self.stdout, self.stderr, self.displays, self.text))
        return Result(
            status=self.status,
            state=self.state,
            stdout=self.stdout,
            stderr=self.stderr,
            text=self.text,
            error=self.error,
            displays=list(self.displays),
            files=[File(file.name, file.size) for file in self.files],
            notes=list(self.notes),
            duration=self.duration,
            outputs=ordered and [*ordered, *(FileItem(file.name, file.size) for file in self.files)],
        )

    @property
    def outputs(self) -> list[Item]:
        """The items of the output, at the same positions as when the cell ran."""
        return self.result.outputs


@dataclass(frozen=True, kw_only=True)
class DirectCall:
    """A tool call that the model made itself, not from code."""

    id: str
    tool: str
    arguments: str
    ok: bool
    output: str


Step = ModelText | Cell | DirectCall


@dataclass(frozen=True, kw_only=True)
class StoredClaim:
    """A number in an answer, with its position in the text and its source."""

    text: str
    start: int
    end: int
    source: str | None = None
    """The id of a cell or a direct call, `question`, `profile`, or None."""


@dataclass(frozen=True, kw_only=True)
class StoredAnswer:
    """The answer that the user got, with the evidence for its numbers."""

    text: str
    limit: str | None = None
    claims: tuple[StoredClaim, ...] = ()
    unsupported: tuple[str, ...] = ()
    flags: tuple[Flag, ...] = ()
    stopped_by: str | None = None
    given_notes: tuple[GivenNote, ...] = ()
    proposed_notes: tuple[ProposedNote, ...] = ()


@dataclass(frozen=True, kw_only=True)
class StoredCheck(Check):
    """How an answer compared with a second attempt."""

    usage: Usage  # Declared again, since pydantic cannot find this type from the module of `Check`.


@dataclass(frozen=True, kw_only=True)
class Setup(Permissions):
    """The model, sandbox and policy with which questions were asked. Each resume records them anew."""

    model: str = ""
    backend: str = ""
    image: str | None = None
    hidden: tuple[int, ...] = ()
    """The indexes of the earlier turns that its model was not shown."""
    barred: tuple[int, ...] = ()
    """The indexes of the hidden turns whose data was kept from code too."""


@dataclass(frozen=True, kw_only=True)
class Note:
    """Something that the user was told about the conversation's sandbox."""

    topic: str
    """`waking` for what may differ after a resume, or `saving` for a snapshot that failed."""
    text: str


@dataclass(frozen=True, kw_only=True)
class SnapshotLabels:
    """What ties a snapshot to the record. It is kept in the snapshot's manifest, under that one's version."""

    conversation: str
    turns: int
    """How many turns had begun."""
    steps: int
    """How many of the record's cells and direct calls it includes."""
    last_step: str
    """The id of the last of them."""
    inputs: Mapping[str, Sha256 | None]
    """The hash of each input that it needs, or None if that was still being computed."""
    figures: tuple[StoredFile, ...]
    """The figures that were only shown. The conversation has their content."""


@dataclass(frozen=True, kw_only=True)
class Turn:
    """One question, with the work on it and its answer, or else one cell that the user ran."""

    question: str
    author: str = "model"
    """Who wrote the code: `model`, or `user` for a turn that has one cell, no question and no answer."""
    edits: int | None = None
    """The number of the cell of which the user's cell is an edit."""
    time: str = ""
    steps: tuple[Step, ...] = ()
    answer: StoredAnswer | None = None
    """The answer, or None if the turn was cut off."""
    files: tuple[StoredFile, ...] = ()
    """What the user received, with the figures that were only shown."""
    usage: Usage = field(default_factory=Usage)
    profile: str = ""
    messages: tuple[Message, ...] = ()
    setup: Setup = Setup()
    notes: tuple[Note, ...] = ()
    check: StoredCheck | None = None
    """The latest check of the answer, if any."""
    stopped_by: str | None = None
    """Who or what stopped the work, as in `Answer.stopped_by`."""
    provenance: tuple[Mapping[str, Any], ...] = ()
    """The sources of each note that the model was given, and of each check, as a `Provenance` in JSON."""
    given_notes: tuple[GivenNote, ...] = ()
    note_texts: tuple[str, ...] = ()
    """Each of those notes as the model read it."""
    withdrawn_notes: tuple[str, ...] = ()
    """The ids of the notes that the model was told to forget."""

    @property
    def asked(self) -> str:
        """The question with its notes. The numbers in both count as given."""
        return "\n\n".join([*self.note_texts, self.question])

    @property
    def cells(self) -> list[Cell]:
        """The steps that are cells."""
        return [step for step in self.steps if isinstance(step, Cell)]

    @property
    def has_ended(self) -> bool:
        """Whether it has its answer, or the user's cell has its result."""
        return bool(self.answer) or (
            self.author == "user" and any(c.status != "unfinished" for c in self.cells)
        )

    def sources(self) -> Iterator[Source]:
        """Yield the evidence that the turn produced."""
        if self.profile:
            yield Source(PROFILE, "", self.profile)
        for step in self.steps:
            if isinstance(step, Cell):
                yield Source.from_cell(step.id, step.code, step.result)
            elif isinstance(step, DirectCall) and step.ok:
                yield Source.from_call(step.id, step.tool, step.arguments, step.output)

    @property
    def versions(self) -> list[StoredFile]:
        """Every version of the turn's files: as each cell left them, then as the user received them."""
        return [*(file for cell in self.cells for file in cell.files), *self.files]


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Where a conversation was branched from."""

    conversation: str
    turns: int
    """How many turns it took over."""


@dataclass(frozen=True, kw_only=True)
class ProjectLink:
    """The project in which a conversation began, and the sources that it had chosen then."""

    id: str
    datasets: tuple[str, ...] = ()
    databases: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Conversation:
    """A whole stored conversation, as read from its folder."""

    id: str
    created: str
    """The time of creation, in ISO 8601 and UTC like `updated`."""
    updated: str
    folder: Path
    caller: str = ""
    setup: Setup = Setup()
    """The setup of the latest turns."""
    inputs: tuple[StoredInput, ...] = ()
    """Every version of the inputs. A name comes again if the file had changed by the time of a resume."""
    columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each table among the inputs, the type of each column."""
    turns: tuple[Turn, ...] = ()
    title: str = ""
    """The name that it was given, if any."""
    origins: tuple[Origin, ...] = ()
    """Each branching that led to it, the earliest first."""
    project: ProjectLink | None = None
    provenance: tuple[Mapping[str, Any], ...] = ()
    """The sources of what it was begun from, such as a run to repair. They count before any turn does."""

    @property
    def origin(self) -> Origin | None:
        """The conversation that it was branched from, if any."""
        return self.origins[-1] if self.origins else None

    @property
    def model(self) -> str:
        """The model of the latest turns."""
        return self.setup.model

    @property
    def image(self) -> str | None:
        """The sandbox's image in the latest turns."""
        return self.setup.image

    @property
    def policy(self) -> str:
        """The policy's fingerprint in the latest turns."""
        return self.setup.policy

    @property
    def role(self) -> str | None:
        """The role under which it runs, if any."""
        return self.setup.role

    @property
    def cells(self) -> list[Cell]:
        """The cells of all turns, in order."""
        return [cell for turn in self.turns for cell in turn.cells]

    @property
    def actions(self) -> list[Cell | DirectCall]:
        """The cells and direct calls of all turns, in order."""
        return [step for turn in self.turns for step in turn.steps if not isinstance(step, ModelText)]

    @property
    def contents(self) -> set[str]:
        """The hashes by which the record names files. Not every one has its content stored."""
        named = {each.sha256 for each in self.inputs}
        named |= {file.sha256 for turn in self.turns for file in turn.versions}
        named |= {call.reply for cell in self.cells for call in cell.calls}
        named |= {table.sha256 for cell in self.cells for table in cell.tables}
        return set(filter(None, named))

    def open(self, file: StoredFile) -> BinaryIO:
        """Open a stored file for reading."""
        if not file.kept:
            raise FileError(
                f"{file.name} was too large to store. `fumehood replay {self.id}` makes it again."
            )
        return self.open_content(file.sha256, file.name)

    def open_content(self, sha256: str, name: str) -> BinaryIO:
        """Open the content with this hash for reading. `name` stands for it in errors."""
        path = self.folder / CONTENTS / sha256
        if path.is_symlink() or path.parent.is_symlink():  # The folder may have come from someone else.
            raise FileError(
                f"The conversation {self.id} has a link in place of {name}, which is not followed."
            )
        try:
            return path.open("rb")
        except OSError as error:
            raise FileError(f"The conversation {self.id} no longer holds {name}: {error.strerror}.") from None
