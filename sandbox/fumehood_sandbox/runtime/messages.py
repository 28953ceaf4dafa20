"""The messages that a guest may send. The host trusts no frame: it parses each into one, or refuses it."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, model_validator
from pydantic_core import from_json

from fumehood_sandbox.guest.frames import ProtocolError

_Short = Annotated[str, Field(max_length=2000)]
_Path = Annotated[str, Field(max_length=8192)]
_Count = Annotated[int, Field(ge=0, lt=2**63)]


class GuestMessage(BaseModel):
    """The base of the messages, which are validated strictly."""

    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)

    @classmethod
    def read(cls, source: dict[str, Any] | bytes) -> Self:
        """Parse a frame's fields or its JSON body, or raise `ProtocolError`."""
        try:
            return cls.model_validate(strict_json(source) if isinstance(source, bytes) else source)
        except ValidationError:
            kind = cls.__name__.removesuffix("Message").lower()
            raise ProtocolError(f"a malformed {kind} frame") from None


class HelloMessage(GuestMessage):
    """What a guest that has started reports of its libraries and its protections."""

    python: _Short
    platform: list[_Short] = Field(default=["", "", ""], min_length=3, max_length=3)
    """The processor, and the C library with its version."""
    libraries: dict[_Short, _Short]
    seccomp: bool
    commands: list[_Short] | None = None
    commands_gap: _Short | None = None
    gaps: dict[_Short, _Short] = {}


class PrintedMessage(GuestMessage):
    """The stream to which a cell printed, and the size of any output that was dropped."""

    stream: Literal["stdout", "stderr"]
    size: Annotated[int, Field(ge=0, lt=2**63)] = 0
    is_preview: bool = False
    """Whether this is a passing state of a line that is being redrawn."""


class TableMessage(GuestMessage):
    """The data of a displayed table, with the fields of `TableItem`."""

    columns: list[str]
    types: list[str]
    index_columns: _Count = 0
    rows: list[list[str | bool | int | FiniteFloat | None]]
    total_rows: _Count
    total_columns: _Count
    row_gap: _Count | None = None
    column_gap: _Count | None = None
    formatted: list[list[str]] | None = None
    caption: str = ""

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        widths = {len(self.types), *map(len, self.rows), *map(len, self.formatted or ())}
        if (
            widths != {len(self.columns)}
            or len(self.formatted or self.rows) != len(self.rows)
            or max(self.index_columns, self.column_gap or 0) > len(self.columns)
            or not (self.row_gap or 0) <= len(self.rows) <= self.total_rows
        ):
            raise ValueError("the sizes disagree")
        return self


class ChartMessage(GuestMessage):
    """The strings that are drawn in a chart."""

    texts: list[str]


class NamedMessage(GuestMessage):
    """The name of an output file, and the reason if it was skipped."""

    name: _Short
    reason: _Short = ""


class CallMessage(GuestMessage):
    """A tool call that a cell makes."""

    name: _Short
    arguments: dict[str, Any]


class PerformedMessage(GuestMessage):
    """The outcome of a task."""

    value: Any = None
    problem: str | None = None


class WorkerExit(GuestMessage):
    """How the worker died, and whether its checkpoint took over."""

    exit_code: Annotated[int, Field(ge=-128, le=255)]
    killed_for: Literal["protocol", "scratch", "ignored", "busy", "checkpoint"] | None
    oom: bool
    held: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Bytes that the checkpoint alone kept alive."""
    recovered: bool = False
    unsaved_cells: _Count = 0
    """How many cells had ended since the checkpoint was made."""
    casualties: list[_Short] = []


class DoneMessage(GuestMessage):
    """The supervisor's account of a cell."""

    stopped_by: Literal["timeout", "cancelled"] | None = None
    death: WorkerExit | None = None
    earlier_death: WorkerExit | None = None
    ended: list[_Short] = Field(default_factory=list)
    """The variables that hold a thread or a pool which the stop ended."""
    no_checkpoint: Literal["busy", "failed"] | None = None
    """Why no checkpoint could be made before the cell."""
    child_oom: bool = False
    displays_dropped: bool = False
    refused: list[_Short] = Field(default_factory=list, max_length=100)
    """Programs that `commands.allow` kept from starting."""


class RaisedError(GuestMessage):
    """The exception that ended a cell."""

    name: str
    message: str
    traceback: str
    cause: str


class ReportMessage(GuestMessage):
    """The worker's account of a cell."""

    text: str | None = None
    error: RaisedError | None = None
    hint: str = ""


class JobMessage(GuestMessage):
    """A frame that the supervisor relays from a job. With the last, it adds its own account."""

    id: _Count
    kind: Literal["started", "data", "stdout", "stderr", "more", "result", "lost"]
    stopped_by: Literal["timeout", "cancelled", "scratch", "processes"] | None = None
    oom: bool = False
    refused: list[_Short] = Field(default_factory=list, max_length=100)


class StartedMessage(GuestMessage):
    """What a job has begun with: a program's PID, the most that a read will send, or where a write lands."""

    pid: Annotated[int, Field(ge=0, lt=2**31)] = 0
    size: _Count = 0
    path: _Path = ""


class EntryMessage(GuestMessage):
    """A file or a folder in the sandbox."""

    path: _Path
    is_folder: bool
    size: _Count
    mode: Annotated[int, Field(ge=0, le=0o7777)]
    modified: Annotated[float, Field(ge=0, le=2**33)]
    link_target: _Path | None


class OutcomeMessage(GuestMessage):
    """A job's own account of its work."""

    error: _Short | None = None
    """The name of an `errno`, which `problem` puts in words."""
    problem: _Short = ""
    entries: list[EntryMessage] = Field(default_factory=list, max_length=50_000, fail_fast=True)
    code: Annotated[int, Field(ge=-128, le=255)] = 0
    dropped: _Count = 0


def strict_json(body: bytes) -> Any:
    """Parse JSON, but refuse NaN, lone surrogates and deep nesting, on which a later encoder would fail."""
    try:
        return from_json(body, allow_inf_nan=False)
    except ValueError:
        raise ProtocolError("malformed JSON") from None
