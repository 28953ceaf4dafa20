"""`fumehood analysis` saves a conversation as an analysis, and runs, schedules and repairs it."""

import functools
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from fumehood.analyses.drafts import Draft, Drafts
from fumehood.analyses.execution import Launch, Source
from fumehood.analyses.repair import Repair
from fumehood.analyses.runs import Run, Runs
from fumehood.analyses.saved import Analyses, SavedAnalysis
from fumehood.analyses.schedules import Schedule, Schedules
from fumehood.models.client import Model
from fumehood.models.settings import resolve_endpoint
from fumehood.policy.caller import Caller, local_user
from fumehood.projects.names import checked_name
from fumehood.projects.project import Project
from fumehood.projects.projects import Projects
from fumehood.store import ConversationStore
from fumehood_sandbox.errors import UsageError

from .. import status
from ..environment import load_policy
from ..saving import DownloadFolder, Saver
from ..terminal.keyboard import ctrl_c_calls, exit_on_termination, terminal_approver
from ..terminal.screen import Screen
from .ask import ask_question, start_conversation
from .history import format_time

_Action = Callable[[Namespace, Project, str, Screen], int]
_OPTIONS = {
    "save": ("project", "name", "draft", "instructions", "model", "base_url"),
    "run": ("set", "file", "accept", "out"),
    "schedule": ("set", "cron", "timezone", "on_change"),
    "repair": ("model", "base_url", "out"),
}
_SHOWN_RUNS, _SHOWN_CHANGES = 10, 30


def run(arguments: Namespace) -> int:
    """Carry out one action on one analysis."""
    action = arguments.action
    others = {name for names in _OPTIONS.values() for name in names} - {*_OPTIONS.get(action, ())}
    if stray := sorted(name for name in others if getattr(arguments, name)):
        raise UsageError(f"--{stray[0].replace('_', '-')} does not go with `fumehood analysis {action}`.")
    if action == "save":
        project, name = arguments.project, arguments.name
        if not (project and name):
            raise UsageError("Write: fumehood analysis save ID --project PROJECT --name NAME")
    else:
        project, _, name = arguments.target.partition("/")
        if not name:
            raise UsageError(f"Write: fumehood analysis {action} PROJECT/NAME")
    policy = load_policy(arguments).for_role(arguments.role)
    with exit_on_termination(), Screen(json=arguments.json) as screen, Projects(policy) as projects:
        return _ACTIONS[action](
            arguments, projects.open(Caller(local_user(), policy.role), project), name, screen
        )


def _save(arguments: Namespace, project: Project, name: str, screen: Screen) -> int:
    name, store = checked_name(name), ConversationStore()
    conversation = store.find(arguments.target, caller=project.caller.name)
    drafts = Drafts(project, store, Launch(approver=terminal_approver(screen)))
    if arguments.draft:
        draft = drafts.get(arguments.draft)
    else:
        endpoint = resolve_endpoint(project.policy, model=arguments.model, base_url=arguments.base_url)
        with closing(Model(endpoint, project.policy.model)) as model:
            model.load()
            screen.busy("Drafting the script, and trying it in a new sandbox")
            draft = drafts.create(conversation, model, instructions=arguments.instructions or "")
    _show_draft(screen, draft)
    saved = None
    if not draft.reproduced:
        screen.error("It cannot be saved. Try again, and say what to change with --instructions.")
    elif _is_confirmed(project, name):
        saved = drafts.save(draft.id, draft.digest, name)
        screen.result(f"Saved {project.name}/{saved.name}, version {saved.version}", style="green")
    else:
        screen.warn(f"It is not saved. To come back to it, add --draft {draft.id} to this command.")
    screen.report({"draft": to_jsonable_python(draft), "analysis": saved and _analysis_data(saved)})
    return status.DONE if saved else status.FAILED


def _show_draft(screen: Screen, draft: Draft) -> None:
    screen.settle()
    _show_definition(screen, draft.definition)
    if draft.report:
        screen.prose(draft.report, screen.work)
    for figure in draft.figures:
        verdict = "is not reproduced" if figure.found is None else "is reproduced"
        screen.line(f"The conversation's {figure.text} {verdict}.", style="dim")
    for name in draft.adds:
        screen.line(f"Saving adds {name} to the project's files.")
    for name in draft.differs:
        screen.warn(f"The project has another {name}, which runs will read.")
    for problem in draft.problems:
        screen.error(problem.message)


def _show_definition(screen: Screen, definition: Any) -> None:
    for parameter in definition.parameters:
        screen.line(f"Parameter {parameter.name} ({parameter.type}), by default {parameter.default}")
    for each in definition.inputs:
        screen.line(
            f"Input {each.name}" + f", with the columns {', '.join(each.columns)}" * bool(each.columns)
        )
    screen.code(definition.script)


def _is_confirmed(project: Project, name: str) -> bool:
    is_taken = any(each.name.casefold() == name.casefold() for each in Analyses(project).all())
    what = "a new version of " * is_taken
    print(f"\nSave this as {what}{project.name}/{name}? [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.buffer.readline(100)
    if not sys.stdin.isatty():
        print(file=sys.stderr)
    return answer.strip().lower() in (b"y", b"yes")


def _run(arguments: Namespace, project: Project, name: str, screen: Screen) -> int:
    runs, saver = Runs(project), Saver(screen, DownloadFolder(arguments.out))
    launch = Launch(approver=terminal_approver(screen))
    # A name that is no file here may be another of the project's files.
    files: dict[str, Source] = {
        old: Path(new) if os.path.lexists(os.path.expanduser(new)) or os.sep in new else new
        for old, new in _pairs(arguments.file, "--file OLD=NEW").items()
    }
    parameters = _pairs(arguments.set, "--set NAME=VALUE")
    screen.busy("Running")
    with ctrl_c_calls(launch.cancel.set):
        done = runs.run(name, parameters=parameters, files=files, accept=arguments.accept, launch=launch)
    screen.settle()
    _show_run(screen, done)
    if done.status == "stopped" and all(problem.id for problem in done.problems):
        screen.line("If the data is right as it is, run it again with --accept.")
    elif done.status in ("stopped", "failed") and all(each.version for each in done.inputs):
        screen.line(f"To repair it in a conversation: fumehood analysis repair {arguments.target}")
    if project.policy.agent.store:
        saver.save_files(done.files, functools.partial(runs.open_file, name, done.id))
    screen.report(to_jsonable_python(done) | {"saved": saver.paths})
    saver.report()
    return status.of_work({"ok": None, "interrupted": "cancelled"}.get(done.status, done.status))


def _show_run(screen: Screen, done: Run) -> None:
    inputs = (f"{each.file} (SHA-256 {each.sha256[:12]})" for each in done.inputs)
    screen.line(f"Run {done.id}: {', '.join([*_settings(done.parameters), *inputs])}", style="dim")
    if done.report:
        screen.prose(done.report, screen.results)
    # With the report, so that a file or a pipe does not get the figures without the warnings.
    for warning in [*done.notices, *(f"Accepted: {each.message}" for each in done.accepted)]:
        screen.result(f"\n[{warning}]", style="yellow")
    if done.changes and (changes := done.changes.figures):
        screen.line(f"\nSince {'the last run' if done.changes.since else 'it was saved'}:")
        for each in changes[:_SHOWN_CHANGES]:
            label = ", ".join(filter(None, [each.name, each.row, each.column]))
            percent = "" if each.percent is None else f" ({each.percent:+.1f}%)"
            screen.line(f"  {label}: {_format_value(each.old)} -> {_format_value(each.new)}{percent}")
        if more := len(changes[_SHOWN_CHANGES:]) + done.changes.omitted:
            screen.line(f"  and {more:,} more")
    for problem in done.problems:
        screen.error(f"{done.status.capitalize()}: {problem.message}")


def _show(_: Namespace, project: Project, name: str, screen: Screen) -> int:
    saved, schedules = Analyses(project).get(name), Schedules(project, name).all()
    runs = Runs(project).all(name, limit=_SHOWN_RUNS).runs
    screen.line(
        f"{project.name}/{saved.name}, version {saved.version}, saved by {saved.author}", style="bold"
    )
    _show_definition(screen, saved.definition)
    screen.line(f"{saved.definition.report}\n")
    lines = list(map(_format_schedule, schedules))
    for each in runs:
        facts = ", ".join([each.status, f"by {each.author}", *_settings(each.parameters)])
        lines.append(f"Run {each.id}  {format_time(each.created.isoformat())}  {facts}")
    screen.report(_analysis_data(saved) | to_jsonable_python({"schedules": schedules, "runs": runs}), *lines)
    return status.DONE


def _schedule(arguments: Namespace, project: Project, name: str, screen: Screen) -> int:
    if bool(arguments.cron) == arguments.on_change:
        raise UsageError('Give either a time, as in --cron "0 7 1 * *", or --on-change.')
    if project.caller.role:
        raise UsageError("A schedule runs with your own rights, so it takes no --role.")
    parameters = _pairs(arguments.set, "--set NAME=VALUE")
    added = Schedules(project, name).add(arguments.cron, arguments.timezone or "UTC", parameters)
    screen.report(to_jsonable_python(added), _format_schedule(added))
    screen.line("It runs while `fumehood serve` does.", style="dim")
    return status.DONE


def _unschedule(_: Namespace, project: Project, name: str, screen: Screen) -> int:
    schedules = Schedules(project, name)
    own = [each for each in schedules.all() if each.author == project.caller.name]
    for each in own:
        schedules.delete(each.id)
    lines = [f"Deleted: {_format_schedule(each)}" for each in own] or ["You have no schedule for it."]
    screen.report({"deleted": [each.id for each in own]}, *lines)
    return status.DONE


def _repair(arguments: Namespace, project: Project, name: str, screen: Screen) -> int:
    if not (runs := Runs(project).all(name, limit=1).runs):
        raise UsageError("It has not run yet, so there is nothing to repair.")
    saver = Saver(screen, DownloadFolder(arguments.out))
    start = Repair(project, name, runs[0].id).begin()
    resuming = Namespace(**vars(arguments), files=[], db=None)
    with start_conversation(resuming, screen, start.conversation) as conversation:
        answer = ask_question(conversation, start.question, screen, saver)
    save = f"fumehood analysis save {start.conversation} --project {project.name} --name {name}"
    screen.line(f"Go on with `fumehood chat --resume {start.conversation}`, or save the repair: {save}")
    screen.report(answer.to_dict() | {"saved": saver.paths, "conversation_id": start.conversation})
    saver.report()
    return status.of_work(answer.limit)


def _delete(_: Namespace, project: Project, name: str, screen: Screen) -> int:
    Analyses(project).delete(name)
    screen.report({"deleted": name}, f"Deleted {project.name}/{name}, with its runs and schedules")
    return status.DONE


_ACTIONS: dict[str, _Action] = {
    "save": _save,
    "run": _run,
    "show": _show,
    "schedule": _schedule,
    "unschedule": _unschedule,
    "repair": _repair,
    "delete": _delete,
}


def _pairs(given: Iterable[str], form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in given:
        name, _, value = text.partition("=")
        if not (name and value) or name in pairs:
            raise UsageError(f"Write {form} once for each name, not {text!r:.200}.")
        pairs[name] = value
    return pairs


def _analysis_data(saved: SavedAnalysis) -> dict[str, Any]:
    names = ("id", "name", "version", "author", "created", "definition")
    return {name: to_jsonable_python(getattr(saved, name)) for name in names}


def _settings(parameters: dict[str, Any]) -> list[str]:
    return [f"{name}={value}" for name, value in parameters.items()]


def _format_value(value: object) -> str:
    return f"{value:,.15g}" if isinstance(value, float) else "none" if value is None else str(value)


def _format_schedule(schedule: Schedule) -> str:
    when = (
        f"at {schedule.cron} in {schedule.timezone}" if schedule.cron else "when an input gets a new version"
    )
    upcoming = [f"next on {format_time(schedule.next_due.isoformat())}"] if schedule.next_due else []
    facts = ", ".join([f"Runs {when}", f"as {schedule.author}", *_settings(schedule.parameters), *upcoming])
    return facts + (f". Skipped: {schedule.problem}" if schedule.problem else "")
