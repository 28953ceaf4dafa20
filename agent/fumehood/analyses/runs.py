"""Runs a project's saved analyses, and keeps each run with its inputs' hashes and its files."""

import contextlib
import itertools
import json
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from typing import BinaryIO, Literal

from sqlalchemy import ColumnElement, Select, delete, exists, select, update
from sqlalchemy.orm import Session, aliased

from fumehood.policy.caller import Caller
from fumehood.projects.contents import NewContent
from fumehood.projects.errors import NotFoundError, QuotaError, StorageError
from fumehood.projects.names import key_of
from fumehood.projects.project import Project
from fumehood.projects.projects import Projects
from fumehood.projects.provenance import Provenance
from fumehood.projects.tables import AnalysisRow, RunFileRow, RunRow, utc_now
from fumehood.store.conversation import Cell
from fumehood_sandbox.errors import FileDeniedError, FumehoodError, UsageError
from fumehood_sandbox.log import notice

from .changes import compare
from .checks import Baseline, Problem
from .execution import CANCELLED, CELL, Accept, Execution, Launch, Source, choose_files, execute
from .meaning import is_lasting
from .records import OUTPUT, SILENCE, Run, RunBody, RunOutputs, RunPage, read_run
from .saved import Analyses, SavedAnalysis

__all__ = ["Run", "RunPage", "Runs", "expire_runs", "is_interrupted"]

Trigger = Literal["person", "schedule", "file"]

MAX_PAGE = 100
_MAX_LASTING = 1000
_BEAT_SECONDS = 20
_NOT_KEPT = "The results of this run were not kept, since the policy sets agent.store = false."


class Runs:
    """The runs of a project's analyses. Those from sources that the caller may not read count as missing."""

    def __init__(self, project: Project) -> None:
        self._project, self._analyses = project, Analyses(project)

    def run(
        self,
        analysis: str,
        *,
        parameters: Mapping[str, object] | None = None,
        files: Mapping[str, Source] | None = None,
        accept: Accept = False,
        launch: Launch | None = None,
    ) -> Run:
        """Run the latest version of an analysis, and return the run, which may have stopped or failed."""
        saved = self._analyses.get(analysis)
        chosen = choose_files(self._project, saved.definition, files or {})
        self._project.check_room(1)
        with self._project.changing("viewer") as session:
            id = self.claim(session, saved, parameters)
        return self.carry_out(id, files={k: v for k, v in chosen.items() if v}, accept=accept, launch=launch)

    def claim(
        self,
        session: Session,
        analysis: SavedAnalysis,
        parameters: Mapping[str, object] | None,
        trigger: Trigger = "person",
        schedule_id: str | None = None,
        due: datetime | None = None,
    ) -> str:
        """Add a running row in the caller's transaction, and return its id for `carry_out`.

        `last-month` and the like count from `due`, in the time zone that it has.
        """
        try:
            body = RunBody(parameters=analysis.definition.values(parameters, due))
        except UsageError as error:
            if trigger == "person":
                raise
            # A new version may not fit an old schedule, and nobody is there to read an error.
            body = RunBody(parameters={}, problems=(Problem(kind="script", message=str(error)),))
        if not session.get(AnalysisRow, analysis.id):
            raise _gone()
        row = RunRow(
            analysis_id=analysis.id,
            version=analysis.version,
            author=self._project.caller.name,
            trigger=trigger,
            status="running",
            ended=utc_now(),  # While it runs, this is when its process was last known to be alive.
            schedule_id=schedule_id,
            due=due,
            size=len(body.model_dump_json()),
            body=body.model_dump(mode="json"),
            provenance=analysis.provenance.model_dump(mode="json"),
        )
        session.add(row)
        session.flush()
        self._project.record(
            "run", "start", analysis=analysis.id, version=row.version, run=row.id, trigger=trigger
        )
        return row.id

    def carry_out(
        self,
        id: str,
        *,
        files: Mapping[str, Source] | None = None,
        accept: Accept = False,
        launch: Launch | None = None,
    ) -> Run:
        """Do the work of a claimed run, and end its row whatever happens."""
        with self._project.database.reading() as session:
            row = session.get(RunRow, id)
            if not row or row.status != "running" or row.author != self._project.caller.name:
                raise _gone()
            good = _latest_first(row.analysis_id).filter_by(version=row.version, status="ok")
            last, name = session.scalar(good.limit(1)), session.get_one(AnalysisRow, row.analysis_id).name
        lasting = RunBody.model_validate(last.body).lasting if last else ()
        body = RunBody.model_validate(row.body)
        execution = Execution(Baseline(parameters=body.parameters), problems=list(body.problems))
        if not execution.ok:
            self._end(row, execution, body, {})
            return read_run(name, row, body)
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._beating(id))
            outputs = RunOutputs(self._project, stack)
            try:
                saved = self._analyses.get(row.analysis_id, row.version)
                execution = execute(
                    self._project,
                    saved.definition,
                    parameters=execution.parameters,
                    files=files,
                    baseline=saved.baseline,
                    accept=accept is True or {*lasting, *(accept or ())},
                    launch=launch,
                    keep=outputs.add,
                )
                if not execution.ok:
                    outputs.clear()
                outputs.add_cell(execution)
                body = self._body(execution, lasting)
                self._project.check_room(outputs.size + len(body.model_dump_json()))
                self._end(row, execution, body, outputs.contents)
            except BaseException as error:
                is_cancelled = not isinstance(error, Exception) or (launch and launch.cancel.is_set())
                execution.problems = [CANCELLED if is_cancelled else _problem_of(error)]
                self._end(row, execution, body := self._body(execution, ()), {})
                if not isinstance(error, FumehoodError):
                    raise
                return read_run(name, row, body)
        return self._with_changes(saved, row, body)

    def all(self, analysis: str, *, before: str | None = None, limit: int = 20) -> RunPage:
        """Return a page of an analysis's runs, which begins after the run `before`."""
        if not 0 < limit <= MAX_PAGE:
            raise UsageError(f"A page may have 1 to {MAX_PAGE} runs.")
        saved = self._analyses.get(analysis)
        with self._project.database.reading() as session:
            start = self._find(session, saved, before) if before is not None else None
            ids = self._visible(session, _latest_first(saved.id, start), limit + 1)
            rows = list(session.scalars(_latest_first(saved.id).where(RunRow.id.in_(ids[:limit]))))
        runs = [
            replace(read_run(saved.name, row, RunBody.model_validate(row.body)), report="") for row in rows
        ]
        return RunPage(runs, ids[limit - 1] if len(ids) > limit else None)

    def get(self, analysis: str, id: str) -> Run:
        """Return a run, with what has changed since the last good one that the caller may see."""
        saved = self._analyses.get(analysis)
        with self._project.database.reading() as session:
            row = self._find(session, saved, id)
        return self._with_changes(saved, row, RunBody.model_validate(row.body))

    def open_file(self, analysis: str, id: str, name: str) -> BinaryIO:
        """Open a file that a run made. This counts as a download."""
        if name == OUTPUT or not (sha256 := self._contents_of(analysis, id).get(name)):
            raise NotFoundError(f"This run made no file {name!r:.100}.")
        self._project.record("download", "run", run=key_of(id), name=name)
        return self._project.contents.open(sha256, name)

    def cell(self, analysis: str, id: str) -> Cell | None:
        """Return what a good run printed and showed, or the error of a script that failed."""
        if not (sha256 := self._contents_of(analysis, id).get(OUTPUT)):
            return None
        with self._project.contents.open(sha256, id) as content:
            return CELL.validate_python(json.load(content))

    def delete(self, analysis: str, id: str) -> None:
        """Delete a run with its files. A viewer may delete only their own."""
        project, saved = self._project, self._analyses.get(analysis)
        with project.changing("viewer") as session:
            row = self._find(session, saved, id)
            if row.author != project.caller.name:
                project.require("editor")
            session.execute(delete(RunRow).filter_by(id=row.id))
            project.record("deletion", "run", analysis=saved.id, run=row.id, reason="request")
        project.contents.collect()

    def _body(self, execution: Execution, lasting: tuple[str, ...]) -> RunBody:
        body = RunBody(
            parameters=execution.parameters,
            inputs=execution.inputs,
            problems=tuple(execution.problems),
            accepted=tuple(execution.accepted),
        )
        if not execution.ok:
            return body
        if self._project.level != "viewer":
            lasting += tuple(str(each.id) for each in execution.accepted if is_lasting(each))
        results = {"figures": execution.figures, "report": execution.report, "files": tuple(execution.files)}
        lasting = tuple(dict.fromkeys(lasting))[-_MAX_LASTING:]
        return body.model_copy(update={**results, "notices": tuple(execution.notices), "lasting": lasting})

    def _end(self, row: RunRow, execution: Execution, body: RunBody, contents: dict[str, NewContent]) -> None:
        """Store the outcome. It needs no level, since the row must end even if its author has left."""
        project = self._project
        if not project.policy.agent.store:
            body = RunBody(
                parameters=body.parameters, inputs=body.inputs, lasting=body.lasting, notices=(_NOT_KEPT,)
            )
        row.status, row.ended, row.body = execution.status, utc_now(), body.model_dump(mode="json")
        row.size = len(body.model_dump_json()) + sum(each.size for each in contents.values())
        provenance = Provenance.model_validate(row.provenance) | execution.provenance
        row.provenance = provenance.model_dump(mode="json")
        with project.contents.keeping(contents.values()), project.database.writing() as session:
            if not session.get(RunRow, row.id, with_for_update=True):
                raise _gone()
            fields = {name: getattr(row, name) for name in ("status", "ended", "body", "size", "provenance")}
            session.execute(update(RunRow).filter_by(id=row.id).values(fields))
            session.add_all(RunFileRow(run_id=row.id, name=k, sha256=v.sha256) for k, v in contents.items())
            project.record(
                "run",
                "end",
                analysis=row.analysis_id,
                run=row.id,
                status=row.status,
                inputs=[{"name": each.file, "sha256": each.sha256} for each in execution.inputs],
                problems=[each.kind for each in execution.problems],
                accepted=[each.id for each in execution.accepted],
            )

    @contextlib.contextmanager
    def _beating(self, id: str) -> Iterator[None]:
        """Touch a running row during this block, so that any process can tell that it is not abandoned."""
        done, touch = threading.Event(), update(RunRow).filter_by(id=id, status="running")

        def beat() -> None:
            while not done.wait(_BEAT_SECONDS):
                with contextlib.suppress(StorageError), self._project.database.writing() as session:
                    session.execute(touch.values(ended=utc_now()))

        threading.Thread(target=beat, name="fumehood-run", daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _with_changes(self, saved: SavedAnalysis, row: RunRow, body: RunBody) -> Run:
        run = read_run(saved.name, row, body)
        if run.status != "ok" or not run.figures:
            return run
        with self._project.database.reading() as session:
            ids = self._visible(session, _latest_first(saved.id, row).filter_by(status="ok"), 1)
            last = session.get(RunRow, ids[0]) if ids else None
        now = Baseline(parameters=body.parameters, inputs=body.inputs, figures=body.figures)
        if last and last.body["figures"]:
            changes = compare(Baseline.model_validate(last.body), now, last.id, (last.version, row.version))
        else:
            own = saved if saved.version == row.version else self._analyses.get(saved.id, row.version)
            changes = compare(own.baseline, now, None, (row.version, row.version))
        return replace(run, changes=changes, notices=[*run.notices, *filter(None, [changes.notice])])

    def _visible(self, session: Session, query: Select[RunRow], most: int) -> list[str]:
        """Return the ids of the first runs of a query that the caller may see."""
        with session.execute(query.with_only_columns(RunRow.id, RunRow.provenance)) as rows:
            return list(itertools.islice((id for id, each in rows if self._project.may_see(each)), most))

    def _find(self, session: Session, saved: SavedAnalysis, id: str) -> RunRow:
        row = session.get(RunRow, key_of(id))
        if not (row and row.analysis_id == saved.id and self._project.may_see(row.provenance)):
            raise NotFoundError(f"{saved.name} has no run {id!r:.100}. It may have been deleted, or expired.")
        return row

    def _contents_of(self, analysis: str, id: str) -> dict[str, str]:
        saved = self._analyses.get(analysis)
        with self._project.database.reading() as session:
            query = select(RunFileRow).filter_by(run_id=self._find(session, saved, id).id)
            return {each.name: each.sha256 for each in session.scalars(query)}


def expire_runs(projects: Projects, oldest: datetime) -> int:
    """Delete and count the runs that ended before `oldest`. Each analysis keeps its latest good one."""
    if not projects.database.exists:
        return 0
    later = aliased(RunRow)
    is_replaced = exists().where(
        later.analysis_id == RunRow.analysis_id, later.status == "ok", later.created > RunRow.created
    )
    is_abandoned = RunRow.ended < utc_now() - SILENCE
    query = select(RunRow.id, RunRow.author, RunRow.analysis_id, AnalysisRow.project_id).join(AnalysisRow)
    query = query.where(
        RunRow.ended < oldest,
        (RunRow.status != "ok") | is_replaced,
        (RunRow.status != "running") | is_abandoned,
    )
    count = 0
    while True:
        with projects.database.writing() as session:
            for id, author, analysis, project in (rows := session.execute(query.limit(MAX_PAGE)).all()):
                session.execute(delete(RunRow).filter_by(id=id))
                details = {"project": project, "analysis": analysis, "run": id, "reason": "retention"}
                projects.audit(Caller(author)).record("deletion", action="run", **details)
        count += len(rows)
        if len(rows) < MAX_PAGE:
            break
    if count:
        projects.contents.collect()
    return count


def is_interrupted() -> ColumnElement[bool]:
    """Return the condition that a run was cancelled, or has lost its process."""
    is_abandoned = (RunRow.status == "running") & (RunRow.ended < utc_now() - SILENCE)
    return (RunRow.status == "interrupted") | is_abandoned


def _latest_first(analysis_id: str, before: RunRow | None = None) -> Select[RunRow]:
    query = (
        select(RunRow).filter_by(analysis_id=analysis_id).order_by(RunRow.created.desc(), RunRow.id.desc())
    )
    if not before:
        return query
    is_tied = (RunRow.created == before.created) & (RunRow.id < before.id)
    return query.where((RunRow.created < before.created) | is_tied)


def _problem_of(error: BaseException) -> Problem:
    """Return what every member may read of an error. One that may describe the host goes only to the log."""
    if isinstance(error, QuotaError):
        return Problem(kind="storage", message=str(error))
    if isinstance(error, NotFoundError | FileDeniedError):
        return Problem(kind="missing_input", message=str(error))
    notice(f"A run failed: {error}")
    if isinstance(error, StorageError):
        return Problem(kind="storage", message="The run could not be stored. The log tells the operator why.")
    return Problem(kind="sandbox", message="No sandbox could run it. The log tells the operator why.")


def _gone() -> NotFoundError:
    return NotFoundError("The run or its analysis was deleted meanwhile.")
