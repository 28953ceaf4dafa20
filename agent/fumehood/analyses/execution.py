"""Runs a definition in a new sandbox, with no model, and checks the result. It stores nothing."""

import contextlib
import dataclasses
import io
import os
from collections.abc import Callable, Collection, Generator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Literal

from pydantic import TypeAdapter, ValidationError

from fumehood.agent.projects import library_inputs
from fumehood.policy import policy_within
from fumehood.projects.errors import NotFoundError, QuotaError
from fumehood.projects.library import Library, LibraryFile
from fumehood.projects.project import Project
from fumehood.projects.provenance import Provenance, SourceFile
from fumehood.session.figures import unsaved_figures
from fumehood.session.permissions import secret_hider
from fumehood.session.session import CellRequest, Session
from fumehood.store.conversation import Cell
from fumehood.store.order import order_of
from fumehood.store.writer import sha256_of
from fumehood.tools.context import Approver, CallContext
from fumehood.tools.gate.call import GateCall, Invoke
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.files.inputs import Input, Inputs
from fumehood_sandbox.result import File, Result
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.hooks import ToolFailure

from .checks import Baseline, Problem, RunInput, find_notices, find_problems, near_match
from .definition import Definition
from .figures import Figure, as_text, fill, names_in
from .parameters import Value

Status = Literal["ok", "stopped", "failed", "interrupted"]
Source = str | LibraryFile | Path | Input
"""What stands for an input: a name in the library, one version there, a host's path, or a checked file."""
Accept = bool | Collection[str]
"""The ids of the problems to run in spite of, or True for all that have one."""

CANCELLED = Problem(kind="cancelled", message="The run was stopped before it ended.")
_MAX_PROBLEMS = 50
_FAILURES = ("script", "sandbox", "storage")
CELL = TypeAdapter(Cell)


@dataclass(frozen=True)
class Launch:
    """How a front end starts and stops the sandbox of a run."""

    options: Mapping[str, Any] = field(default_factory=dict)
    """Further arguments of `Session`."""
    cancel: CancellationToken = field(default_factory=CancellationToken)
    approver: Approver | None = None
    """Without one, whatever needs approval is denied."""


@dataclass
class Execution:
    """What came of running a definition once."""

    baseline: Baseline
    """What it read and gave, for later runs to be compared with."""
    provenance: Provenance = field(default_factory=Provenance)
    problems: list[Problem] = field(default_factory=list)
    accepted: list[Problem] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    report: str = ""
    """The filled report. There is none if there are problems."""
    files: list[File] = field(default_factory=list)
    result: Result | None = None
    cell: Cell | None = None
    """The result as it may be stored, without secrets."""

    @property
    def status(self) -> Status:
        """`stopped` if a check stopped it, and `failed` if something else went wrong."""
        kinds = {problem.kind for problem in self.problems}
        if "cancelled" in kinds:
            return "interrupted"
        return "stopped" if kinds - set(_FAILURES) else "failed" if kinds else "ok"

    @property
    def ok(self) -> bool:
        """Whether it gave a report."""
        return not self.problems

    @property
    def parameters(self) -> dict[str, Value]:
        """The values that the script got."""
        return self.baseline.parameters

    @property
    def inputs(self) -> tuple[RunInput, ...]:
        """The files that the script got."""
        return self.baseline.inputs

    @property
    def figures(self) -> dict[str, Figure]:
        """The variables that the report names, even if a check has stopped it."""
        return self.baseline.figures


def execute(
    project: Project,
    definition: Definition,
    *,
    parameters: Mapping[str, object] | None = None,
    files: Mapping[str, Source] | None = None,
    baseline: Baseline | None = None,
    accept: Accept = False,
    launch: Launch | None = None,
    keep: Callable[[str, BinaryIO], None] | None = None,
) -> Execution:
    """Run a definition with the caller's present rights. Only bad arguments and a missing sandbox raise.

    `keep` gets the name and the content of each file that a good run made. It may raise `QuotaError`.
    """
    launch, values = launch or Launch(), definition.values(parameters)
    chosen = choose_files(project, definition, files or {})
    if missing := [name for name, source in chosen.items() if source is None]:
        return _without_inputs(project, missing, values)
    sources = {name: source for name, source in chosen.items() if source}
    copies = [_attachable(project, name, source) for name, source in sources.items()]
    policy = policy_within(project.policy, project.datasets, project.databases)
    options = {**launch.options, "caller": project.caller.name, "copies": copies}
    with Session(policy, **options) as session:
        inputs = tuple(_identify(session, copy, sources[copy.name]) for copy in copies)
        script = _Script(session, definition, launch)
        execution = script.run(Baseline(parameters=values, inputs=inputs), baseline or Baseline(), accept)
        execution.provenance = Provenance.of(
            policy,
            files=[
                SourceFile(name=e.file, size=e.size, path=c.path) for e, c in zip(inputs, copies, strict=True)
            ],
            datasets=policy.datasets,
            tools=script.tools,
        )
        if execution.ok and execution.result:
            try:
                execution.files = script.deliver(execution.result, keep or (lambda *_: None))
            except QuotaError as error:
                execution.problems, execution.report = [Problem(kind="storage", message=str(error))], ""
        return execution


def choose_files(
    project: Project, definition: Definition, files: Mapping[str, Source]
) -> dict[str, LibraryFile | Input | None]:
    """Return the file for each input, or None if the library lacks it. A wrong entry of `files` raises."""
    names, library = [each.name for each in definition.inputs], Library(project)
    for name in files:
        if name not in names:
            known = f"Its inputs are: {', '.join(names):.500}." if names else "It takes none."
            raise UsageError(f"This analysis has no input {name!r:.100}. {known}")
    chosen: dict[str, LibraryFile | Input | None] = dict.fromkeys(names)
    for name in names:
        if (source := files.get(name)) is None:
            with contextlib.suppress(NotFoundError):
                chosen[name] = library.get(name)
        elif isinstance(source, Path):
            if os.path.isdir(os.path.expanduser(source)):
                raise UsageError(f"{source} is a folder. Give one file for {name}.")
            [chosen[name]] = Inputs(project.policy, project.audit.observer).select([source])
        else:
            chosen[name] = library.get(source) if isinstance(source, str) else source
    return chosen


def _without_inputs(project: Project, missing: list[str], values: dict[str, Value]) -> Execution:
    files, problems, named = {file.name: file for file in Library(project).files()}, [], []
    for name in missing:
        hint = "Add it, or choose another file for this run."
        if near := near_match(name, files):
            hint = f"Did you mean {near!r}?"
            named.append(SourceFile(name=near, size=files[near].size, path=files[near].path))
        problems.append(
            Problem(kind="missing_input", message=f"The input {name} is not in the library. {hint}")
        )
    return Execution(Baseline(parameters=values), Provenance.of(project.policy, files=named), problems)


def _attachable(project: Project, name: str, source: LibraryFile | Input) -> Input:
    [found] = [source] if isinstance(source, Input) else library_inputs(project, [source])
    return dataclasses.replace(found, name=name)


def _identify(session: Session, copy: Input, source: LibraryFile | Input) -> RunInput:
    if not (sha256 := copy.sha256):
        # The sandbox's copy is hashed, since the original may change meanwhile.
        with session.runner.open_input(copy.name) as content:
            sha256 = sha256_of(content)
    version = source.version if isinstance(source, LibraryFile) else None
    return RunInput(name=copy.name, file=source.name, version=version, size=copy.size, sha256=sha256)


class _Script:
    """Runs a definition's script as one cell, between the two steps of `guest.analysis`."""

    def __init__(self, session: Session, definition: Definition, launch: Launch) -> None:
        self._session, self._definition, self._launch = session, definition, launch
        self._hide = secret_hider(session.gate)
        self.tools: dict[str, None] = {}
        """The tools that it has called, in order."""

    def run(self, given: Baseline, baseline: Baseline, accept: Accept) -> Execution:
        """Run the script with the parameters of `given`, and judge it against `baseline`."""
        definition, launch, execution = self._definition, self._launch, Execution(given)
        unusable: dict[str, str] = {}
        try:
            self._step(
                "begin",
                script=definition.script,
                parameters=given.parameters,
                months=[each.name for each in definition.parameters if each.type == "month"],
                inputs={each.name: each.columns for each in definition.inputs},
            )
            request = CellRequest(definition.script, checkpoint=False, middleware=self._note_call)
            result = self._session.run(request, CallContext("program", launch.approver, launch.cancel))
            execution.result, execution.cell = result, self._stored(result)
            if result.status in ("ok", "error") and result.state == "kept":
                found = self._cleaned(self._step("finish", names=definition.figures if result.ok else []))
                unusable = TypeAdapter(dict[str, str]).validate_python(found.pop("unusable"))
                # The sandbox has no say in which parameters and inputs it had.
                execution.baseline = Baseline.model_validate(found | given.model_dump(exclude_unset=True))
            elif result.ok:
                raise ToolFailure("The sandbox lost its variables.")
            problems = find_problems(definition, baseline, execution.baseline, execution.cell.result)
        except ToolFailure as failure:
            problems = [
                Problem(kind="script", message=f"The script failed: {self._cleaned(str(failure)):.1000}")
            ]
        except (ValidationError, RecursionError, AttributeError, KeyError, OverflowError):
            problems = [Problem(kind="script", message="The sandbox gave a malformed answer.")]
        problems += [Problem(kind="script", message=_unusable(*each)) for each in unusable.items()]
        for problem in [CANCELLED] if launch.cancel.is_set() else problems:
            is_accepted = problem.id and (accept if isinstance(accept, bool) else problem.id in accept)
            (execution.accepted if is_accepted else execution.problems).append(problem)
        del execution.problems[_MAX_PROBLEMS:]
        if execution.ok:
            self._report(execution, baseline)
        return execution

    def deliver(self, result: Result, keep: Callable[[str, BinaryIO], None]) -> list[File]:
        """Hand over the files that the script wrote, and the charts that it only showed."""
        files = list(self._session.runner.outputs)
        for file in files:
            with self._session.runner.open_stored_output(file.name) as content:
                keep(file.name, content)
        taken, number = {file.name.lower() for file in files}, 1
        for suffix, chart in unsaved_figures(self._definition.script, result):
            while (name := f"figure-{number}{suffix}") in taken:
                number += 1
            number += 1
            keep(name, io.BytesIO(chart))
            files.append(File(name, len(chart)))
        return files

    def _report(self, execution: Execution, baseline: Baseline) -> None:
        definition = self._definition
        try:
            report = fill(definition.report, {**execution.figures, **execution.parameters})
        except (ValueError, KeyError) as error:
            execution.problems.append(Problem(kind="script", message=str(error)))
            return
        # A report is copied and sent on, so it must say by itself which month it is for.
        named = names_in(definition.report)
        unsaid = [
            f"{as_text(each.label or each.name)}: {as_text(execution.parameters[each.name])}"
            for each in definition.parameters
            if each.name not in named
        ]
        execution.report = "\n\n".join(filter(None, [report, " · ".join(unsaid)]))
        execution.notices = find_notices(baseline, execution.baseline)

    def _step(self, step: str, **arguments: object) -> Any:
        return self._session.runner.perform("analysis", {"step": step, **arguments}, self._launch.cancel)

    def _note_call(self, call: GateCall, invoke: Invoke) -> Generator[bytes, None, None]:
        try:
            yield from invoke(call)
        finally:
            if call.outcome != "denied" and call.tool in self._session.gate.definitions:
                self.tools[call.tool] = None

    def _stored(self, result: Result) -> Cell:
        fields = {name: getattr(result, name) for name in ("stdout", "stderr", "text", "displays", "notes")}
        fields["error"] = result.error and dataclasses.asdict(result.error)
        facts = {"id": "", "number": 1, "status": result.status, "duration": result.duration}
        order = self._cleaned(order_of(result, self._hide), hide=False)
        return CELL.validate_python({**self._cleaned(fields), **facts, "code": "", "order": order})

    def _cleaned(self, data: Any, *, hide: bool = True) -> Any:
        """Return JSON data without secrets, and without the characters that a database refuses."""
        if isinstance(data, str):
            return (
                (self._hide(data) if hide else data).encode(errors="replace").decode().replace("\0", "\ufffd")
            )
        if isinstance(data, Mapping):
            return {
                self._cleaned(key, hide=False): self._cleaned(each, hide=hide) for key, each in data.items()
            }
        return [self._cleaned(each, hide=hide) for each in data] if isinstance(data, list | tuple) else data


def _unusable(name: str, kind: str) -> str:
    if not kind:
        return f"The report names {name:.100}, which the script does not set."
    return (
        f"The report cannot show {name:.100}, of the type {kind:.100}. "
        "Make it a number, a text, a date, or a table of at most 30 columns."
    )
