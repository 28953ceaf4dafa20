"""The tools that let an MCP client use a project. None changes one, since the client is a model."""

from dataclasses import replace
from typing import Any

from mcp import types
from pydantic import Field

from fumehood.agent import prompt
from fumehood.agent.projects import library_inputs
from fumehood.analyses.execution import Launch
from fumehood.analyses.runs import Run, Runs
from fumehood.analyses.saved import Analyses, SavedAnalysis
from fumehood.projects.library import Library
from fumehood.projects.names import key_of
from fumehood.projects.notes import Note, Notes
from fumehood.projects.notes.ranking import relevant
from fumehood.projects.project import Project
from fumehood.tools.gate import Gate
from fumehood.utils import aio
from fumehood_sandbox.guest.layout import WORK
from fumehood_sandbox.result import File, list_files

from .call import McpCall, McpCallError
from .sandbox_tools import McpTool, SandboxTool

_MAX_NAMED = 50


class _ProjectTool(McpTool):
    """A tool that works on one project."""

    project: str | None = None
    """Its name. Leave it out if there is only one."""

    async def open(self, call: McpCall) -> Project:
        offered = await call.host.projects()
        found = [each for each in offered if not self.project or key_of(self.project) == key_of(each.name)]
        if len(found) != 1:
            raise McpCallError(f"Give project as one of: {', '.join(each.name for each in offered)}.")
        return found[0]


class OpenProject(_ProjectTool, SandboxTool):
    """Puts a project's files in a sandbox, and tells of its notes and analyses."""

    question: str = Field(default="", max_length=5000)
    """What the user wants to know. Of many notes, it chooses those to return."""

    async def run(self, call: McpCall) -> None:
        project = await self.open(call)
        library = await aio.call(Library(project).files)
        session = (await call.sandbox(self.sandbox)).session
        taken = {file.name for file in (*session.runner.inputs, *session.runner.outputs)}
        if new := [file for file in library if file.name not in taken]:
            async with call.host.reserve_storage(0):
                copies = await aio.call(lambda: library_inputs(project, new))
                await aio.call(
                    lambda: session.runner.attach(session.input_rules.select_copies(copies, taken))
                )
        files = list_files([File(file.name, file.size) for file in library]) or "no files"
        lines = [f"[ok] The project {project.name} has, read-only in {WORK}: {files}"]
        hashes = session.runner.input_hashes
        if other := [file.name for file in library if hashes.get(file.name) != file.sha256]:
            lines.append(
                f"[note] This sandbox may have other versions of {', '.join(other)}. A new one has not."
            )
        for kind, chosen in (("datasets", project.datasets), ("databases", project.databases)):
            if names := [name for name in chosen if name in getattr(session.policy, kind)]:
                lines.append(f"Its {kind}: {', '.join(names)}")
        call.say("\n".join(lines))
        notes = await aio.call(Notes(project).all)
        self._tell_notes(call, notes, [file.name for file in library])
        if analyses := await aio.call(Analyses(project).all):
            call.say("\n".join(["Saved analyses:", *(_describe(each, call.withholds) for each in analyses)]))

    def _tell_notes(self, call: McpCall, notes: list[Note], files: list[str]) -> None:
        notes = [note for note in notes if not (call.withholds and note.body.has_values)]
        texts = {note.id: prompt.project_note(note.title, note.text, (), note.missing) for note in notes}
        room, chosen = call.max_chars - len(prompt.NOTES_HEADING), []
        is_few = sum(len(text) + 1 for text in texts.values()) <= room
        for note in notes if is_few else relevant(notes, self.question, files, (), strict=False):
            if len(texts[note.id]) < room:
                room -= len(texts[note.id]) + 1
                chosen.append(texts[note.id])
        if chosen:
            call.say("\n".join([prompt.NOTES_HEADING, *chosen]))
        if left := len(notes) - len(chosen):
            call.say(f"[note] It has {left:,} more notes. Call again with each new question, to get its own.")


class RunSavedAnalysis(_ProjectTool):
    """Runs a saved analysis on the project's latest files."""

    analysis: str
    parameters: dict[str, Any] = Field(default_factory=dict)
    """Values by name, such as {"month": "2025-12"}."""

    async def run(self, call: McpCall) -> None:
        runs = Runs(await self.open(call))

        def work(launch: Launch) -> Run:
            with call.context.cancel.on_cancel(launch.cancel.set):
                approving = replace(launch, approver=call.context.approver)
                return runs.run(self.analysis, parameters=self.parameters, launch=approving)

        run = await call.host.with_sandbox(work)
        call.failed = run.status != "ok"
        call.lines.append(f"[{run.status}] Run {run.id} is kept in the project, where the user can see it.")
        if call.withholds:
            call.lines += [f"Problem: {kind}" for kind in dict.fromkeys(each.kind for each in run.problems)]
            return
        settings = ", ".join(f"{name}={value}" for name, value in run.parameters.items())
        problems = (each.message for each in (*run.problems, *run.accepted))
        call.say("\n".join(filter(None, [settings, *problems, *run.notices, run.report])))


def _describe(analysis: SavedAnalysis, withholds: bool) -> str:
    """Return an analysis's name and parameters. Their defaults may be values from the data."""
    parameters = (
        f"{each.name}: {each.type}" + ("" if withholds else f" = {each.default}")
        for each in analysis.definition.parameters
    )
    return f"- {analysis.name} ({', '.join(parameters)})"


TOOLS: dict[str, type[McpTool]] = {"open_project": OpenProject, "run_saved_analysis": RunSavedAnalysis}


def list_tools(projects: list[Project], gate: Gate) -> list[types.Tool]:
    """Return these tools as a client sees them. An operator's tool of the same name keeps that name."""
    names = gate.redactor.text(", ".join(each.name for each in projects[:_MAX_NAMED]))
    descriptions = {
        "open_project": "Put a project's files in a sandbox, and get its team's notes and saved analyses. "
        f"Call it before any work on a project's data, and follow the notes. The projects: {names}.",
        "run_saved_analysis": "Run an analysis that a project has saved, and get its report.",
    }
    return [
        types.Tool(name=name, description=descriptions[name], input_schema=tool.json_schema())
        for name, tool in TOOLS.items()
        if name not in gate.definitions
    ]
