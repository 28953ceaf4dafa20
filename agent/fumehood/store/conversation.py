"""A stored conversation, as plain values. Whatever a user, a model or code wrote in it is untrusted."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, BinaryIO

from pydantic import StringConstraints

from fumehood.events import Usage
from fumehood.models.messages import Message
from fumehood_sandbox.errors import FileError, UsageError
from fumehood_sandbox.result import CellError
from fumehood_sandbox.runtime.hooks import ToolStub

VERSION = 1
RECORD = "record.jsonl"
CONTENTS = "contents"

# It names a file, so it must never be a path.
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


class RecordError(UsageError):
    """A conversation is missing, in use, damaged, or from a later release."""


class InUseError(RecordError):
    """Another agent or process holds the conversation."""


class NotStoredError(RecordError):
    """A change to a conversation could not be written to the disk."""


@dataclass(frozen=True, kw_only=True)
class Input:
    name: str
    size: int
    sha256: Sha256 | None = None
    """None if the process was killed before it had read the whole file."""
    path: str | None = None
    """None for uploaded bytes, which the record holds."""
    turn: int = 0
    """The index of the first turn that had it."""


@dataclass(frozen=True, kw_only=True)
class StoredFile:
    name: str
    size: int
    sha256: Sha256
    kept: bool = True
    """False past the cap on a conversation's outputs: `Conversation.open` then raises."""


@dataclass(frozen=True, kw_only=True)
class Words:
    """What the model said before a call."""

    text: str


@dataclass(frozen=True, kw_only=True)
class CodeCall:
    """A tool call that a cell made."""

    tool: str
    arguments: str
    """For a reader: JSON, cut if long."""
    key: str = ""
    """A digest of the whole arguments."""
    error: str | None = None
    denied: bool = False
    format: str = "json"
    reply: Sha256 | None = None
    """None after an error, and past the cap on replies."""

    @property
    def ok(self) -> bool:
        return self.error is None


@dataclass(frozen=True, kw_only=True)
class Cell:
    id: str
    """The id of the model's call, by which a claim names it."""
    number: int
    """From 1, through the whole conversation."""
    code: str
    checkpoint: bool = True
    status: str = "unfinished"
    """As a `Result`'s; `unfinished` if the record ends before the cell did."""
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


@dataclass(frozen=True, kw_only=True)
class DirectCall:
    """A tool that the model called itself."""

    id: str
    tool: str
    arguments: str
    ok: bool
    output: str


Step = Words | Cell | DirectCall


@dataclass(frozen=True, kw_only=True)
class Claim:
    text: str
    start: int
    end: int
    source: str | None = None
    """The id of a cell or a direct call, `question`, `profile`, or None."""


@dataclass(frozen=True, kw_only=True)
class Answer:
    text: str
    limit: str | None = None
    claims: tuple[Claim, ...] = ()
    unsupported: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The model, sandbox and policy with which questions were asked. Each resume records them anew."""

    model: str = ""
    backend: str = ""
    image: str | None = None
    policy: str = ""
    """The policy's fingerprint."""
    role: str | None = None
    share: str = "outputs"
    redact: tuple[str, ...] = ()
    """Digests of the patterns in `privacy.redact`."""
    rules: Mapping[str, str] = field(default_factory=dict)
    """Digests of the sections that built-in tools obey."""
    offered: tuple[ToolStub, ...] = ()
    """The program's own tools, which a replay from the command line lacks."""
    hidden: tuple[int, ...] = ()
    """The indexes of the earlier turns that its model was not shown."""
    barred: tuple[int, ...] = ()
    """Those of them whose data was kept from its code too."""


@dataclass(frozen=True, kw_only=True)
class Turn:
    question: str
    time: str = ""
    steps: tuple[Step, ...] = ()
    answer: Answer | None = None
    """None if the turn was cut off."""
    files: tuple[StoredFile, ...] = ()
    """What the user received, with the figures that were only shown."""
    usage: Usage = field(default_factory=Usage)
    profile: str = ""
    messages: tuple[Message, ...] = ()
    setup: Setup = Setup()

    @property
    def cells(self) -> list[Cell]:
        return [step for step in self.steps if isinstance(step, Cell)]

    @property
    def versions(self) -> list[StoredFile]:
        """Each file as each cell left it, and then as the user received it."""
        return [*(file for cell in self.cells for file in cell.files), *self.files]


@dataclass(frozen=True, kw_only=True)
class Conversation:
    id: str
    created: str
    """In ISO 8601 and UTC, as is `updated`."""
    updated: str
    folder: Path
    caller: str = ""
    setup: Setup = Setup()
    """The latest."""
    inputs: tuple[Input, ...] = ()
    """A name comes again if the file had changed by the time of a resume."""
    columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each table among the inputs, the type of each column."""
    turns: tuple[Turn, ...] = ()

    @property
    def model(self) -> str:
        return self.setup.model

    @property
    def image(self) -> str | None:
        return self.setup.image

    @property
    def policy(self) -> str:
        return self.setup.policy

    @property
    def role(self) -> str | None:
        return self.setup.role

    @property
    def cells(self) -> list[Cell]:
        return [cell for turn in self.turns for cell in turn.cells]

    def open(self, file: StoredFile) -> BinaryIO:
        if not file.kept:
            raise FileError(
                f"{file.name} was too large to store. `fumehood replay {self.id}` makes it again."
            )
        return self.open_content(file.sha256, file.name)

    def open_content(self, sha256: str, name: str) -> BinaryIO:
        path = self.folder / CONTENTS / sha256
        if path.is_symlink() or path.parent.is_symlink():  # The folder may have come from someone else.
            raise FileError(
                f"The conversation {self.id} has a link in place of {name}, which is not followed."
            )
        try:
            return path.open("rb")
        except OSError as error:
            raise FileError(f"The conversation {self.id} no longer holds {name}: {error.strerror}.") from None
