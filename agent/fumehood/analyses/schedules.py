"""Keeps the schedules of saved analyses, and runs each once for each time that it is due.

A due time is claimed in the transaction that adds its run, so no restart and no second process repeats it.
"""

import contextlib
import itertools
import json
import re
import zoneinfo
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from cronsim import CronSim, CronSimError
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from fumehood.policy.caller import Caller
from fumehood.projects.errors import NotFoundError
from fumehood.projects.library import Library
from fumehood.projects.project import Project
from fumehood.projects.projects import Projects
from fumehood.projects.tables import AnalysisRow, FileRow, RunRow, ScheduleRow, utc_now
from fumehood_sandbox.errors import UsageError

from .execution import Launch
from .parameters import Value
from .runs import Runs, Trigger, is_interrupted
from .saved import Analyses, SavedAnalysis

MAX_SCHEDULES = 20
"""How many schedules one analysis may have."""
MAX_MISSED = 31
"""How many of the times that passed while no server ran are made up. Earlier ones are skipped."""
_MAX_ATTEMPTS = 3
_MAX_CRON_CHARS = 200
_READ_ONLY_TOOLS = {"sql_query", "sql_tables", "sql_schema", "sql_check"}


@dataclass(frozen=True)
class Schedule:
    """When an analysis runs by itself."""

    id: str
    author: str
    """The member with whose present rights it runs."""
    created: datetime
    cron: str | None
    """The times as a cron line, or None to run when an input gets a new version."""
    timezone: str
    parameters: dict[str, Value]
    next_due: datetime | None
    problem: str | None
    """Why it did not run when it was last due."""


@dataclass(frozen=True)
class DueSchedule:
    """A schedule that may have work to do."""

    id: str
    author: str
    created: datetime
    project: str
    analysis: str


class Schedules:
    """The schedules of one analysis. They run its latest version."""

    def __init__(self, project: Project, analysis: str) -> None:
        self._project, self.analysis = project, Analyses(project).get(analysis)

    def all(self) -> list[Schedule]:
        """Return the schedules, the oldest first."""
        with self._project.database.reading() as session:
            return list(map(_schedule, self._rows(session)))

    def add(self, cron: str | None, timezone: str, parameters: Mapping[str, Value]) -> Schedule:
        """Add a schedule, which runs with the caller's rights."""
        project, analysis = self._project, self.analysis
        project.require("editor")
        _check_zone(timezone)
        analysis.definition.values(parameters)
        row = ScheduleRow(analysis_id=analysis.id, author=project.caller.name, timezone=timezone)
        row.parameters, row.size = dict(parameters), len(json.dumps(dict(parameters)))
        if cron is not None:
            row.cron = " ".join(cron.split())
            row.next_due = _first_time(row)
        elif not analysis.definition.inputs:
            raise UsageError(f"{analysis.name} reads no file of the library. Choose a time for it.")
        row.seen = self._versions()
        project.check_room(row.size)
        with project.changing() as session:
            if not session.get(AnalysisRow, analysis.id):
                raise _no_such_schedule()
            if len(self._rows(session)) >= MAX_SCHEDULES:
                raise UsageError(f"An analysis may have {MAX_SCHEDULES} schedules. Delete some.")
            session.add(row)
            session.flush()
            project.record("schedule", "add", analysis=analysis.id, schedule=row.id, cron=row.cron)
        return _schedule(row)

    def delete(self, id: str) -> None:
        """Delete a schedule. Its runs stay."""
        with self._project.changing() as session:
            session.delete(self._find(session, id))
            self._project.record("deletion", "schedule", schedule=id, reason="request")

    def has_work(self, id: str) -> bool:
        """Return whether `run_next` has anything to do, without taking a sandbox."""
        versions = self._versions()
        with self._project.database.reading() as session:
            row = self._find(session, id)
            return _is_due(row, versions) or bool(session.scalar(select(RunRow.id).where(_cut_short(row))))

    def run_next(self, id: str, launch: Launch | None = None) -> None:
        """Run one of the caller's schedules for its earliest due time, if it still has one."""
        project, runs, versions = self._project, Runs(self._project), self._versions()
        project.check_room(1)
        with project.changing() as session:
            row = self._find(session, id)
            if row.author != project.caller.name:
                raise _no_such_schedule()
            if not (due := self._to_repeat(session, row) or _claim(row, versions)):
                return
            trigger: Trigger = "schedule" if row.cron else "file"
            local = due.astimezone(_zone(row))
            run = runs.claim(session, self.analysis, row.parameters, trigger, row.id, local)
        with contextlib.suppress(NotFoundError):  # Someone has deleted the run meanwhile.
            runs.carry_out(run, launch=launch)

    def _to_repeat(self, session: Session, row: ScheduleRow) -> datetime | None:
        """Return the due time of a run that was cut short, if repeating it can do no harm."""
        if not (run := session.scalar(select(RunRow).where(_cut_short(row)).order_by(RunRow.due))):
            return None
        run.schedule_id = None  # It stays among the runs, and gives up its due time.
        session.flush()
        alike = select(func.count(RunRow.id)).filter_by(analysis_id=run.analysis_id, due=run.due)
        is_harmless = run.version == self.analysis.version and _only_reads(self.analysis)
        return run.due if is_harmless and session.scalars(alike).one() < _MAX_ATTEMPTS else None

    def _versions(self) -> dict[str, int]:
        """Return the latest version of each of the analysis's inputs."""
        library, versions = Library(self._project), {}
        for each in self.analysis.definition.inputs:
            with contextlib.suppress(NotFoundError):
                versions[each.name] = library.get(each.name).version
        return versions

    def _rows(self, session: Session) -> list[ScheduleRow]:
        query = select(ScheduleRow).filter_by(analysis_id=self.analysis.id).order_by(ScheduleRow.created)
        return list(session.scalars(query))

    def _find(self, session: Session, id: str) -> ScheduleRow:
        if row := next((row for row in self._rows(session) if row.id == id), None):
            return row
        raise _no_such_schedule()


def library_state(projects: Projects) -> object:
    """Return a value that changes whenever a file of any project gets a new version."""
    with projects.database.reading() as session:
        return tuple(session.execute(select(func.count(), func.max(FileRow.created))).one())


def due_schedules(projects: Projects, *, with_files: bool) -> list[DueSchedule]:
    """Return the schedules whose time has come or whose run was cut short, and optionally those on files."""
    cut_short = select(RunRow.schedule_id).where(RunRow.schedule_id.is_not(None), is_interrupted())
    wanted = (ScheduleRow.next_due <= utc_now()) | ScheduleRow.id.in_(cut_short)
    own = ScheduleRow.id, ScheduleRow.author, ScheduleRow.created
    query = select(*own, AnalysisRow.project_id, AnalysisRow.id).join(AnalysisRow)
    query = query.where(wanted | ScheduleRow.cron.is_(None) if with_files else wanted)
    with projects.database.reading() as session:
        return [DueSchedule(*each) for each in session.execute(query.order_by(ScheduleRow.created))]


def skip(projects: Projects, due: DueSchedule, reason: str) -> None:
    """Pass over all that a schedule has to do so far, and keep the reason for the members to see."""
    with projects.database.writing() as session:
        if not (row := session.get(ScheduleRow, due.id, with_for_update=True)):
            return
        for run in session.scalars(select(RunRow).where(_cut_short(row))):
            run.schedule_id = None
        row.problem = reason
        if row.cron:
            row.next_due = next(_times(row, utc_now()), None)
        audit = projects.audit(Caller(row.author))
        audit.record("schedule", action="skip", project=due.project, schedule=row.id, reason=reason)


def _is_due(row: ScheduleRow, versions: Mapping[str, int]) -> bool:
    if row.cron:
        return row.next_due is not None and row.next_due <= utc_now()
    return any(version > row.seen.get(name, 0) for name, version in versions.items())


def _claim(row: ScheduleRow, versions: Mapping[str, int]) -> datetime | None:
    """Move a schedule on from its earliest due time, and return that time."""
    if not _is_due(row, versions):
        return None
    now, row.problem = utc_now(), None
    if not row.next_due:
        row.seen = {name: max(version, row.seen.get(name, 0)) for name, version in versions.items()}
        return now
    latest = CronSim(row.cron or "", now.astimezone(_zone(row)), reverse=True)
    due = max([row.next_due, *itertools.islice(latest, MAX_MISSED - 1, MAX_MISSED)]).astimezone(UTC)
    row.next_due = next(_times(row, due), None)
    return due


def _cut_short(row: ScheduleRow) -> ColumnElement[bool]:
    return (RunRow.schedule_id == row.id) & is_interrupted()


def _only_reads(analysis: SavedAnalysis) -> bool:
    """Return whether a script names no tool but those that read a database."""
    return set(re.findall(r"\btools\b(?:\.(\w+))?", analysis.definition.script)) <= _READ_ONLY_TOOLS


def _times(row: ScheduleRow, after: datetime) -> Iterator[datetime]:
    # In the hour that a change of the clocks repeats, a later local time can be an earlier moment.
    times = CronSim(row.cron or "", after.astimezone(_zone(row)))
    return (time for local in times if (time := local.astimezone(UTC)) > after)


def _first_time(row: ScheduleRow) -> datetime:
    if row.cron and len(row.cron) <= _MAX_CRON_CHARS and len(row.cron.split()) == 5 and row.cron.isascii():
        with contextlib.suppress(CronSimError, StopIteration):
            return next(_times(row, utc_now()))
    raise UsageError(
        f"{row.cron!r:.60} names no time. Give the minute, hour, day, month and weekday, as in 0 7 1 * *."
    )


def _zone(row: ScheduleRow) -> zoneinfo.ZoneInfo:
    return zoneinfo.ZoneInfo(row.timezone)


def _check_zone(name: str) -> None:
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise UsageError(f"{name!r:.60} is not a time zone. Write one like Asia/Shanghai.") from None


def _schedule(row: ScheduleRow) -> Schedule:
    return Schedule(
        row.id, row.author, row.created, row.cron, row.timezone, row.parameters, row.next_due, row.problem
    )


def _no_such_schedule() -> NotFoundError:
    return NotFoundError("There is no such schedule. It may have been deleted.")
