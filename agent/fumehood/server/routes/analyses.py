"""The routes that draft an analysis from a conversation, save it, list the saved ones, and begin a repair."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from fastapi import APIRouter
from fastapi.encoders import jsonable_encoder

from fumehood.agent.budget import Budget
from fumehood.analyses.definition import Definition, read_definition
from fumehood.analyses.drafts import Draft, Drafts
from fumehood.analyses.execution import Launch
from fumehood.analyses.repair import Repair, RepairStart
from fumehood.analyses.runs import Runs
from fumehood.analyses.saved import Analyses, SavedAnalysis
from fumehood.export import prose
from fumehood.models.client import Model
from fumehood.models.settings import Endpoint, resolve_endpoint
from fumehood.projects.project import Project
from fumehood.utils import aio
from fumehood_sandbox.errors import ModelError
from fumehood_sandbox.log import notice

from ..conversations.work import DailyTokenQuota
from ..errors import ApiError, conversation_errors
from ..page.outputs import Shape
from ..page.rendering import render_code, render_prose
from ..runs import with_sandbox
from ..services import Services
from ..translation import translate
from .common import Body, CallerDep, ConversationsDep, ProjectsDep

router = APIRouter(tags=["analyses"])
_V1, _PAGE = "/v1/projects/{project}", "/page/projects/{project}"
_DRAFTING: dict[str, Project] = {}
"""The conversations that are being drafted from, each with the project of the caller who asked."""


class NewDraft(Body):
    """What to draft an analysis from."""

    conversation: str
    """The id of a conversation of yours. It need not have begun in this project."""
    turns: list[int] | None = None
    """The turns whose figures it must reproduce, counted from 0. By default, the last answer."""
    instructions: str = ""
    """Anything further for the model, such as which values should be parameters."""


class EditedDraft(Body):
    """A draft as a person has changed it."""

    definition: dict[str, Any]
    """Its `script`, `parameters`, `inputs` and `report`, as in the draft."""


class NewAnalysis(Body):
    """The draft to save."""

    draft: str
    digest: str
    """That of the draft as you saw it. If it has changed since, nothing is saved."""
    name: str
    """The name of an analysis makes its next version."""


@dataclass
class DraftList:
    """Your drafts in a project, the newest first."""

    drafts: list[Draft]
    drafting: list[str]
    """The conversations from which a draft is still being made."""


@dataclass
class Analysis:
    """One version of a saved analysis."""

    id: str
    name: str
    version: int
    author: str
    created: datetime
    definition: Definition


@dataclass
class LastRun:
    """The latest run that you may see."""

    id: str
    status: str
    created: datetime


@dataclass
class ListedAnalysis(Analysis):
    """The latest version of a saved analysis."""

    last_run: LastRun | None


@dataclass
class AnalysisList:
    """A project's saved analyses, by name."""

    analyses: list[ListedAnalysis]


@dataclass
class AnalysisVersions:
    """The versions of a saved analysis, the latest first."""

    versions: list[Analysis]


@router.post(f"{_V1}/drafts", status_code=201)
async def create_draft(project: str, body: NewDraft, caller: CallerDep, manager: ConversationsDep) -> Draft:
    """Have the model draft an analysis, and prove it in a new sandbox. It goes on if the connection drops."""
    services = manager.services
    opened = await services.projects.open(caller, project, "editor")
    id = (await manager.load(caller, body.conversation)).id
    manager.check_idle(id, "Try again after it.")
    services.storage.check(caller)
    await aio.call(lambda: services.tokens.check(caller))

    def draft(launch: Launch) -> Draft:
        budget = Budget(opened.policy.agent, DailyTokenQuota(services, caller))
        with (
            _drafting(id, opened),
            contextlib.closing(Model(_endpoint(services), opened.policy.model)) as model,
        ):
            drafts = Drafts(opened, manager.store, launch)
            return drafts.create(id, model, budget, turns=body.turns, instructions=body.instructions)

    return await with_sandbox(services, caller, draft)


@router.get(f"{_V1}/drafts")
async def list_drafts(project: str, caller: CallerDep, projects: ProjectsDep) -> DraftList:
    """List your drafts. Nobody else sees them."""

    def read(opened: Project) -> DraftList:
        # These first, so that one which ends meanwhile is not missing from both lists.
        own = opened.id, caller.name
        drafting = [id for id, each in _DRAFTING.copy().items() if (each.id, each.caller.name) == own]
        return DraftList(Drafts(opened).all(), drafting)

    return await projects.read(caller, project, read)


@router.get(f"{_V1}/drafts/{{id}}")
async def get_draft(project: str, id: str, caller: CallerDep, projects: ProjectsDep) -> Draft:
    """Get a draft of yours, with what its proof found."""
    return await projects.read(caller, project, lambda opened: Drafts(opened).get(id))


@router.put(f"{_V1}/drafts/{{id}}")
async def edit_draft(
    project: str, id: str, body: EditedDraft, caller: CallerDep, manager: ConversationsDep
) -> Draft:
    """Change a draft, and prove it again with no model."""
    projects = manager.services.projects
    opened = await projects.open(caller, project, "editor")
    draft = await projects.call(caller, lambda _: Drafts(opened).get(id))
    definition = await projects.call(caller, lambda _: read_definition(body.definition))
    await manager.load(caller, draft.conversation)
    return await with_sandbox(
        manager.services, caller, lambda launch: Drafts(opened, manager.store, launch).edit(id, definition)
    )


@router.delete(f"{_V1}/drafts/{{id}}", status_code=204)
async def delete_draft(project: str, id: str, caller: CallerDep, projects: ProjectsDep) -> None:
    """Discard a draft of yours."""
    await projects.change(caller, project, lambda opened: Drafts(opened).delete(id), "viewer")


@router.post(f"{_V1}/analyses", status_code=201)
async def save_analysis(
    project: str, body: NewAnalysis, caller: CallerDep, manager: ConversationsDep
) -> Analysis:
    """Save a draft that was proved, exactly as you saw it. Its `adds` go into the library."""

    def save(opened: Project) -> Analysis:
        return _analysis(Drafts(opened, manager.store).save(body.draft, body.digest, body.name))

    return await manager.services.projects.change(caller, project, save)


@router.get(f"{_V1}/analyses")
async def list_analyses(project: str, caller: CallerDep, projects: ProjectsDep) -> AnalysisList:
    """List the saved analyses, each with its latest run."""

    def listed(opened: Project, saved: SavedAnalysis) -> ListedAnalysis:
        runs = (LastRun(run.id, run.status, run.created) for run in Runs(opened).all(saved.id, limit=1).runs)
        return ListedAnalysis(**vars(_analysis(saved)), last_run=next(runs, None))

    return await projects.read(
        caller,
        project,
        lambda opened: AnalysisList([listed(opened, each) for each in Analyses(opened).all()]),
    )


@router.get(f"{_V1}/analyses/{{analysis}}")
async def get_analysis(
    project: str, analysis: str, caller: CallerDep, projects: ProjectsDep, version: int | None = None
) -> Analysis:
    """Get a saved analysis by its name or id, by default in its latest version."""
    return _analysis(await projects.read(caller, project, lambda each: Analyses(each).get(analysis, version)))


@router.get(f"{_V1}/analyses/{{analysis}}/versions")
async def list_analysis_versions(
    project: str, analysis: str, caller: CallerDep, projects: ProjectsDep
) -> AnalysisVersions:
    """List the versions of a saved analysis."""
    versions = await projects.read(caller, project, lambda opened: Analyses(opened).versions(analysis))
    return AnalysisVersions(list(map(_analysis, versions)))


@router.delete(f"{_V1}/analyses/{{analysis}}", status_code=204)
async def delete_analysis(project: str, analysis: str, caller: CallerDep, projects: ProjectsDep) -> None:
    """Delete a saved analysis with all its versions, runs and schedules."""
    await projects.change(caller, project, lambda opened: Analyses(opened).delete(analysis))


@router.post(f"{_V1}/analyses/{{analysis}}/runs/{{id}}/repair", status_code=201)
async def repair_analysis(
    project: str, analysis: str, id: str, caller: CallerDep, manager: ConversationsDep
) -> RepairStart:
    """Begin a conversation with the inputs of a run that stopped or failed. Then ask `question` in it."""
    projects = manager.services.projects
    opened = await projects.open(caller, project, "editor")
    repair = await projects.call(caller, lambda _: Repair(opened, analysis, id))
    conversation = (await manager.create(caller, opened)).id
    try:
        async with manager.changing(conversation):
            with conversation_errors():
                return await projects.call(caller, lambda _: repair.begin(manager.store, conversation))
    except ApiError:
        await manager.delete(caller, conversation)
        raise
    finally:
        await projects.measure()


@router.get(f"{_PAGE}/drafts/{{id}}", include_in_schema=False)
async def show_draft(project: str, id: str, caller: CallerDep, projects: ProjectsDep) -> Shape:
    """Return a draft with its script highlighted, its report rendered and its problems translated."""

    def render(opened: Project) -> Shape:
        draft = Drafts(opened).get(id)
        return {
            **jsonable_encoder(draft),
            "problems": [{"kind": each.kind, "message": translate(each.message)} for each in draft.problems],
            "code": render_code(draft.definition.script),
            "prose": list(render_prose(prose.parse(draft.report))),
        }

    return await projects.read(caller, project, render)


@router.get(f"{_PAGE}/analyses/{{analysis}}", include_in_schema=False)
async def show_analysis(
    project: str, analysis: str, caller: CallerDep, projects: ProjectsDep, version: int | None = None
) -> Shape:
    """Return a saved analysis with its script highlighted, and who saved each version."""

    def render(opened: Project) -> Shape:
        saved = Analyses(opened).get(analysis, version)
        versions = [
            {"version": each.version, "author": each.author, "created": each.created}
            for each in Analyses(opened).versions(saved.id)
        ]
        shape = {**vars(_analysis(saved)), "versions": versions}
        return {**jsonable_encoder(shape), "code": render_code(saved.definition.script)}

    return await projects.read(caller, project, render)


def _analysis(saved: SavedAnalysis) -> Analysis:
    return Analysis(saved.id, saved.name, saved.version, saved.author, saved.created, saved.definition)


def _endpoint(services: Services) -> Endpoint:
    try:
        return resolve_endpoint(services.policy, model=services.model, base_url=services.base_url)
    except ModelError as error:
        notice(str(error))
        advice = "Its operator must configure one; your files are kept."
        raise ApiError(503, "model", f"This server has no model to ask. {advice}") from None


@contextlib.contextmanager
def _drafting(conversation: str, project: Project) -> Iterator[None]:
    if _DRAFTING.setdefault(conversation, project) is not project:
        raise ApiError(409, "busy", "A draft is already being made from this conversation. Wait for it.")
    try:
        yield
    finally:
        del _DRAFTING[conversation]
