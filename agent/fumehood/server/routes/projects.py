"""The routes that create, list, rename and delete projects, and manage their members."""

from dataclasses import dataclass
from datetime import datetime

from fastapi import APIRouter

from fumehood.projects import members
from fumehood.projects.members import Member
from fumehood.projects.project import Level, Project

from ..auth.people import caller_named
from .common import Body, CallerDep, ProjectsDep

router = APIRouter(prefix="/v1/projects", tags=["projects"])


class ProjectName(Body):
    """A project's name."""

    name: str
    """At most 80 characters, with no slash. No two projects of a server have the same."""


class Membership(Body):
    """What a member may do."""

    level: Level
    """A viewer reads, asks and runs. An editor also changes files, notes and analyses. An owner does all."""


@dataclass
class ProjectSummary:
    """A project, without its contents. Its id or its name goes in the paths."""

    id: str
    name: str
    created: datetime
    level: Level
    """Your level in it."""


@dataclass
class ProjectList:
    """The caller's projects."""

    projects: list[ProjectSummary]


@dataclass
class MemberList:
    """A project's members."""

    members: list[Member]


def _summary(project: Project) -> ProjectSummary:
    return ProjectSummary(project.id, project.name, project.created, project.level)


@router.post("", status_code=201)
async def create_project(body: ProjectName, caller: CallerDep, projects: ProjectsDep) -> ProjectSummary:
    """Make a project, of which you are the owner."""
    return _summary(await projects.call(caller, lambda every: every.create(caller, body.name)))


@router.get("")
async def list_projects(caller: CallerDep, projects: ProjectsDep) -> ProjectList:
    """List the projects of which you are a member, by name."""
    return ProjectList(list(map(_summary, await projects.call(caller, lambda every: every.of(caller)))))


@router.get("/{project}")
async def get_project(project: str, caller: CallerDep, projects: ProjectsDep) -> ProjectSummary:
    """Get a project's name, and your level in it."""
    return await projects.read(caller, project, _summary)


@router.patch("/{project}")
async def rename_project(
    project: str, body: ProjectName, caller: CallerDep, projects: ProjectsDep
) -> ProjectSummary:
    """Give a project another name. Only an owner can."""

    def rename(opened: Project) -> ProjectSummary:
        projects.all.rename(opened, body.name)
        return _summary(projects.all.open(caller, opened.id))

    return await projects.change(caller, project, rename, "owner")


@router.delete("/{project}", status_code=204)
async def delete_project(project: str, caller: CallerDep, projects: ProjectsDep) -> None:
    """Delete a project with its files, notes, analyses and runs. Members keep their own conversations."""
    await projects.change(caller, project, projects.all.delete, "owner")


@router.get("/{project}/members")
async def list_members(project: str, caller: CallerDep, projects: ProjectsDep) -> MemberList:
    """List a project's members."""
    return MemberList(await projects.read(caller, project, members.members_of))


@router.put("/{project}/members/{person:path}")
async def set_member(
    project: str, person: str, body: Membership, caller: CallerDep, projects: ProjectsDep
) -> Member:
    """Add a person, such as `ann`, `key:ann` or `user:ann`, or change their level. Only an owner can."""

    def set_level(opened: Project) -> Member:
        is_member = any(member.name == person for member in members.members_of(opened))
        name = person if is_member else caller_named(projects.all.policy, person)
        return members.set_member(opened, name, body.level)

    return await projects.change(caller, project, set_level, "owner")


@router.delete("/{project}/members/{person:path}", status_code=204)
async def remove_member(project: str, person: str, caller: CallerDep, projects: ProjectsDep) -> None:
    """Remove a member, by the name in the list. An owner can remove anyone, and anyone can leave."""
    await projects.change(caller, project, lambda opened: members.remove_member(opened, person), "viewer")
