"""What is kept of a run: its stored JSON, its contents, and the form in which callers get it."""

import contextlib
import io
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import BinaryIO, Literal, cast

from pydantic import Field

from fumehood.projects.contents import NewContent
from fumehood.projects.errors import QuotaError
from fumehood.projects.project import Project
from fumehood.projects.tables import RunRow, utc_now
from fumehood.store.conversation import Cell
from fumehood_sandbox.result import File

from .changes import Changes
from .checks import Problem, RunInput
from .execution import CANCELLED, CELL, Execution, Status
from .figures import Figure
from .meaning import Stored
from .parameters import Value

MAX_FILES = 100
MAX_OUTPUT_BYTES = 100 * 2**20
"""The most that one run keeps of files and displayed output."""
SILENCE = timedelta(minutes=2)
"""A running row that was not touched for so long has lost its process."""
OUTPUT = ""
"""The name of the content that holds the cell's output. No file can have it."""


class RunBody(Stored):
    """The stored JSON of a run."""

    parameters: dict[str, Value]
    inputs: tuple[RunInput, ...] = ()
    figures: dict[str, Figure] = Field(default_factory=dict)
    report: str = ""
    files: tuple[File, ...] = ()
    problems: tuple[Problem, ...] = ()
    accepted: tuple[Problem, ...] = ()
    notices: tuple[str, ...] = ()
    lasting: tuple[str, ...] = ()
    """The ids of the problems that editors have accepted. Each good run hands them on to the next."""


@dataclass(frozen=True)
class Run:
    """One run of a saved analysis. Only a good one has figures, a report and files."""

    id: str
    analysis: str
    version: int
    author: str
    trigger: str
    """`person`, `schedule` or `file`."""
    status: Literal["running"] | Status
    created: datetime
    ended: datetime | None
    parameters: dict[str, Value]
    inputs: list[RunInput]
    figures: dict[str, Figure]
    report: str
    files: list[File]
    problems: list[Problem]
    accepted: list[Problem]
    """The problems in spite of which it ran."""
    notices: list[str]
    changes: Changes | None = None


@dataclass(frozen=True)
class RunPage:
    """Some runs, the latest first, without their reports and changes."""

    runs: list[Run]
    next: str | None
    """What to pass as `before` for the next page, if there is one."""


class RunOutputs:
    """The contents that one run will keep, as drafts that last until `stack` is left."""

    def __init__(self, project: Project, stack: contextlib.ExitStack) -> None:
        self._project, self._stack = project, stack
        self.contents: dict[str, NewContent] = {}
        self.size = 0

    def add(self, name: str, content: BinaryIO) -> None:
        """Take a file, or raise a `QuotaError` past the limits."""
        if not self._project.policy.agent.store:
            return
        self.size += content.seek(0, io.SEEK_END)
        if self.size > MAX_OUTPUT_BYTES or (name != OUTPUT and len(self.contents) >= MAX_FILES):
            raise QuotaError(f"A run may keep {MAX_FILES} files and 100 MiB. Have the script write less.")
        content.seek(0)
        self.contents[name] = self._stack.enter_context(self._project.contents.received(content))

    def clear(self) -> None:
        """Keep none of the files so far."""
        self.contents, self.size = {}, 0

    def add_cell(self, execution: Execution) -> None:
        """Take the cell's output. That of a stopped run would show figures that are likely to be wrong."""
        if (cell := execution.cell) and (execution.ok or cell.error):
            if not execution.ok:
                cell = Cell(id="", number=1, code="", status=cell.status, error=cell.error, notes=cell.notes)
            self.add(OUTPUT, io.BytesIO(CELL.dump_json(cell)))


def read_run(analysis: str, row: RunRow, body: RunBody) -> Run:
    """Return a run as callers get it. One whose process has died counts as interrupted."""
    status, problems = cast(Literal["running"] | Status, row.status), list(body.problems)
    if status == "running" and row.ended and row.ended < utc_now() - SILENCE:
        status, problems = "interrupted", [CANCELLED]
    return Run(
        id=row.id,
        analysis=analysis,
        version=row.version,
        author=row.author,
        trigger=row.trigger,
        status=status,
        created=row.created,
        ended=None if status == "running" else row.ended,
        parameters=body.parameters,
        inputs=list(body.inputs),
        figures=body.figures,
        report=body.report,
        files=list(body.files),
        problems=problems,
        accepted=list(body.accepted),
        notices=list(body.notices),
    )
