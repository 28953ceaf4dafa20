"""`fumehood eval` scores a model on a set of questions, or compares two runs."""

import hashlib
import re
import sys
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from fumehood.evaluation import questions, summary
from fumehood.evaluation.evaluator import Evaluator, deny_files, pending_questions, run_evaluation
from fumehood.evaluation.questions import Question
from fumehood.evaluation.results import ResultsFile, transcripts_folder
from fumehood.models.settings import resolve_endpoint
from fumehood.policy import Policy
from fumehood.policy.caller import Caller, local_user
from fumehood_sandbox.errors import FumehoodError, UsageError

from .. import status
from ..environment import load_policy
from ..saving import DEFAULT_PARENT
from ..terminal.screen import Screen

_MAX_JOBS = 64


def run(arguments: Namespace) -> int:
    """Ask the questions and print the scores, or compare two results files."""
    if arguments.compare:
        figures = summary.compare(Path(arguments.set).expanduser(), Path(arguments.compare).expanduser())
        Screen(json=arguments.json).report(figures, summary.format_comparison(figures))
        return status.DONE
    if arguments.jobs > _MAX_JOBS:
        raise UsageError(f"--jobs can be at most {_MAX_JOBS}, as each job has a sandbox of its own.")
    with Screen(json=arguments.json) as screen:
        policy = load_policy(arguments)
        question_set = questions.load(arguments.set, labels=arguments.labels, tables=arguments.tables)
        chosen = question_set.questions[: arguments.limit]
        endpoint = resolve_endpoint(
            policy.for_role(arguments.role), model=arguments.model, base_url=arguments.base_url
        )
        project, notes = (None, None) if arguments.project is None else _project_and_notes(policy, arguments)
        stem = f"eval-{question_set.name[:30]}-{endpoint.model[-50:]}" + (
            f"-notes-{notes[:8]}" if notes else ""
        )
        name = re.sub(r"[^\w.-]", "_", f"{stem}.jsonl")
        path = Path(arguments.results).expanduser() if arguments.results else Path(DEFAULT_PARENT, name)
        evaluator = Evaluator(
            deny_files(policy, [*question_set.label_files, path, transcripts_folder(path)]),
            arguments.role,
            endpoint,
            question_set.labels,
            project,
        )
        policy_id = " ".join(filter(None, [policy.fingerprint, arguments.role]))
        with ResultsFile(
            path, model=endpoint.model, questions=question_set.fingerprint(), policy=policy_id, notes=notes
        ) as results:
            # The built-in model writes one reply at a time, so more jobs would only wait.
            _ask_pending(evaluator, chosen, results, 1 if endpoint.is_local else arguments.jobs, screen)
        figures = {
            "model": endpoint.model,
            "results": str(path),
            "transcripts": str(transcripts_folder(path)),
            **summary.summarise(chosen, results.outcomes),
        }
        screen.report(figures, summary.format_summary(figures))
        if figures["errors"]:
            screen.warn("Failed questions count as wrong. The same command asks them again.")
    return status.FAILED if figures["errors"] else status.DONE


def _project_and_notes(policy: Policy, arguments: Namespace) -> tuple[str, str]:
    """Return the project's id and a digest of its notes, so that runs with other notes never mix."""
    from fumehood.projects.notes import Notes
    from fumehood.projects.projects import Projects

    with Projects(policy) as projects:
        project = projects.open(Caller(local_user(), policy.for_role(arguments.role).role), arguments.project)
        notes = [(note.title, note.text, note.kind) for note in Notes(project).all()]
    return project.id, hashlib.sha256(ascii(notes).encode()).hexdigest()


def _ask_pending(
    evaluator: Evaluator, chosen: list[Question], results: ResultsFile, jobs: int, screen: Screen
) -> None:
    pending = pending_questions(chosen, results)
    done, total = len(chosen) - len(pending), len(chosen)
    if done:
        screen.line(f"{done} of {total} questions are already done in {results.path}.", sys.stderr)
    try:
        screen.busy(f"{done} of {total} done")
        with closing(run_evaluation(evaluator, pending, results, jobs)) as outcomes:
            for outcome in outcomes:
                done += 1
                details = outcome.error or f"steps: {outcome.steps}, {outcome.seconds:.1f} s"
                screen.settle()
                screen.line(f"[{done}/{total}] id {outcome.id}: {outcome.verdict} ({details})", sys.stderr)
                screen.busy(f"{done} of {total} done")
    except (FumehoodError, KeyboardInterrupt):
        screen.settle()
        left = len(pending_questions(chosen, results))
        screen.warn(
            f"Stopped with {left} of {total} questions to go, and no score. Run the same command to resume."
        )
        raise
    screen.settle()
