"""The routes that add, list and delete the schedules of a saved analysis."""

from dataclasses import dataclass, replace

from fastapi import APIRouter
from pydantic import Field

from fumehood.analyses.parameters import Value
from fumehood.analyses.schedules import Schedule, Schedules

from ..translation import translate
from .common import Body, CallerDep, ProjectsDep

router = APIRouter(prefix="/v1/projects/{project}/analyses/{analysis}/schedules", tags=["analyses"])


class NewSchedule(Body):
    """When to run, and with which parameters."""

    cron: str | None
    """Minute, hour, day, month and weekday, as in `0 7 1 * *`. Null: when an input gets a new version."""
    timezone: str = "UTC"
    """The zone of those times, and of values such as `last-month`."""
    parameters: dict[str, Value] = Field(default_factory=dict)


@dataclass
class ScheduleList:
    """An analysis's schedules."""

    schedules: list[Schedule]


@router.post("", status_code=201)
async def add_schedule(
    project: str, analysis: str, body: NewSchedule, caller: CallerDep, projects: ProjectsDep
) -> Schedule:
    """Have the analysis run by itself, with the rights that you have at the time of each run."""
    return await projects.change(
        caller,
        project,
        lambda opened: Schedules(opened, analysis).add(body.cron, body.timezone, body.parameters),
    )


@router.get("")
async def list_schedules(
    project: str, analysis: str, caller: CallerDep, projects: ProjectsDep
) -> ScheduleList:
    """List the analysis's schedules."""
    found = await projects.read(caller, project, lambda opened: Schedules(opened, analysis).all())
    return ScheduleList([replace(each, problem=each.problem and translate(each.problem)) for each in found])


@router.delete("/{id}", status_code=204)
async def delete_schedule(
    project: str, analysis: str, id: str, caller: CallerDep, projects: ProjectsDep
) -> None:
    """Delete a schedule. Its runs stay."""
    await projects.change(caller, project, lambda opened: Schedules(opened, analysis).delete(id))
