"""The routes that run a saved analysis, and read and delete its runs."""

import dataclasses
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import Field, JsonValue, TypeAdapter

from fumehood.analyses.definition import MAX_INPUTS, MAX_PARAMETERS
from fumehood.analyses.execution import Launch
from fumehood.analyses.runs import Run, RunPage, Runs
from fumehood.analyses.saved import Analyses
from fumehood.export import prose
from fumehood.export.attachments import PICTURES, Attachment, suffix_of
from fumehood.export.text import one_line, visible
from fumehood.projects.library import Library
from fumehood.projects.project import Project
from fumehood.store.conversation import Cell

from ..page.outputs import Shape
from ..page.rendering import render_prose, render_step
from ..responses import Json, download
from ..runs import with_sandbox
from ..translation import translate
from .common import DOWNLOADED, Body, CallerDep, ProjectsDep, ServicesDep

router = APIRouter(tags=["runs"])

_RUNS = "/projects/{project}/analyses/{analysis}/runs"
_RUN = TypeAdapter(Run)
_MAX_PICTURE = 20 * 2**20
_MAX_CHARTS = 24


class FileVersion(Body):
    """One version of a file of the library."""

    name: str
    version: int | None = None
    """By default the latest."""


class RunRequest(Body):
    """What differs from the analysis's defaults in one run."""

    parameters: dict[str, JsonValue] = Field(default={}, max_length=MAX_PARAMETERS)
    """Values as people type them, such as `2025-12`, `Dec 2025` or `last-month`."""
    files: dict[str, str | FileVersion] = Field(default={}, max_length=MAX_INPUTS)
    """For an input's name, the file of the library to read in its place."""
    accept: bool | Annotated[list[str], Field(max_length=1000)] = False
    """The ids of a stopped run's problems, to run in spite of them, or true for all that have an id."""


@router.post(f"/v1{_RUNS}", status_code=201)
async def run_analysis(
    project: str, analysis: str, caller: CallerDep, services: ServicesDep, body: RunRequest | None = None
) -> Run:
    """Run an analysis with no model, and wait for it. Check `status`, since a check may have stopped it."""
    request = body or RunRequest()

    def check(opened: Project) -> Project:
        Analyses(opened).get(analysis).definition.values(request.parameters)
        return opened

    def run(launch: Launch) -> Run:
        files = {
            name: each if isinstance(each, str) else Library(opened).get(each.name, each.version)
            for name, each in request.files.items()
        }
        return Runs(opened).run(
            analysis, parameters=request.parameters, files=files, accept=request.accept, launch=launch
        )

    # A request that is refused must not cost the caller an idle sandbox.
    opened = await services.projects.read(caller, project, check)
    return await with_sandbox(services, caller, run)


@router.get(f"/v1{_RUNS}")
async def list_runs(
    project: str,
    analysis: str,
    caller: CallerDep,
    projects: ProjectsDep,
    before: str | None = None,
    limit: int = 20,
) -> RunPage:
    """List up to 100 runs, the latest first. For the next page, pass `next` as `before`."""
    return await projects.read(
        caller, project, lambda opened: Runs(opened).all(analysis, before=before, limit=limit)
    )


@router.get(f"/v1{_RUNS}/{{run}}")
async def get_run(project: str, analysis: str, run: str, caller: CallerDep, projects: ProjectsDep) -> Run:
    """Get a run, with what has changed since the last good one."""
    return await projects.read(caller, project, lambda opened: Runs(opened).get(analysis, run))


@router.delete(f"/v1{_RUNS}/{{run}}", status_code=204)
async def delete_run(project: str, analysis: str, run: str, caller: CallerDep, projects: ProjectsDep) -> None:
    """Delete a run with its files. A viewer can delete only their own."""
    await projects.change(caller, project, lambda opened: Runs(opened).delete(analysis, run), "viewer")


@router.get(f"/v1{_RUNS}/{{run}}/files/{{name:path}}", response_class=Response, responses=DOWNLOADED)
async def download_run_file(
    project: str, analysis: str, run: str, name: str, caller: CallerDep, projects: ProjectsDep
) -> Response:
    """Download a file that a run made."""
    file = await projects.read(caller, project, lambda opened: Runs(opened).open_file(analysis, run, name))
    return download(file, name)


@router.get(f"/page{_RUNS}/{{run}}", include_in_schema=False)
async def show_run(
    project: str, analysis: str, run: str, caller: CallerDep, projects: ProjectsDep
) -> Response:
    """Get a run as the page shows it."""

    def render(opened: Project) -> Response:
        found = Runs(opened).get(analysis, run)
        script = Analyses(opened).get(analysis, found.version).definition.script
        cell = Runs(opened).cell(analysis, run)
        return Json(_render(found, cell and dataclasses.replace(cell, code=script)))

    return await projects.read(caller, project, render)


def _render(run: Run, cell: Cell | None) -> Shape:
    shape: Shape = _RUN.dump_python(run, mode="json")
    for problem in (*shape["problems"], *shape["accepted"]):
        problem["message"] = visible(translate(problem["message"]))
    shape["notices"] = [visible(translate(text)) for text in run.notices]

    def describe(attachment: Attachment) -> Shape:
        file = run.files[attachment.number]
        return {"name": file.name, "size": file.size, "media": PICTURES.get(suffix_of(file.name))}

    attachments = {
        file.name: Attachment(at, one_line(file.name), file.size, b"" if file.size <= _MAX_PICTURE else None)
        for at, file in enumerate(run.files)
    }
    shape["prose"] = list(render_prose(prose.parse(run.report, find=attachments.get), describe))
    unplaced = [each for each in attachments.values() if not each.is_placed]
    charts = [each for each in unplaced if each.is_picture][:_MAX_CHARTS]
    shape["charts"] = list(map(describe, charts))
    shape["downloads"] = [describe(each) for each in unplaced if each not in charts]
    shape["step"] = step = cell and render_step(cell)
    # The grid opens only the tables of a conversation.
    for part in [step, *step["outputs"]] if step else ():
        part.pop("cell", None)
    return shape
