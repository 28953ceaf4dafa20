"""The `fumehood eval` command, which scores a model on a question set or compares two runs."""

import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from fumehood_sandbox.errors import FumehoodError, UsageError

from .. import options, status

if TYPE_CHECKING:
    from fumehood.evaluation.evaluator import Evaluator
    from fumehood.evaluation.questions import Question
    from fumehood.evaluation.results import ResultsFile

    from ..screen import Screen

SUMMARY = "measure a model's accuracy on a set of questions"
_MAX_JOBS = 64


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument(
        "set", metavar="SET", help="a folder with questions.jsonl and tables/; or the file of questions"
    )
    parser.add_argument(
        "--compare", metavar="FILE", help="ask nothing: SET is a file of results, to compare with this one"
    )
    parser.add_argument(
        "--labels", metavar="FILE", help="the labels, if not labels.jsonl beside the questions"
    )
    parser.add_argument("--tables", metavar="DIR", help="the tables, if not in tables/ beside the questions")
    parser.add_argument(
        "--results",
        metavar="FILE",
        help="where results are kept, and resumed from (default: fumehood-out/eval-SET-MODEL.jsonl)",
    )
    parser.add_argument(
        "--jobs",
        metavar="N",
        type=_positive_int,
        default=4,
        help="questions at once (default: 4); the built-in model takes 1",
    )
    parser.add_argument("--limit", metavar="N", type=_positive_int, help="only the first N questions")
    options.add_model(parser)
    options.add_json(parser)
    options.add_role(parser)
    options.add_policy(parser)


def run(arguments: Namespace) -> int:
    """Run the command, and return its exit status."""
    return _compare(arguments) if arguments.compare else _evaluate(arguments)


def _compare(arguments: Namespace) -> int:
    from fumehood.evaluation import summary
    from fumehood.tools.result import to_json

    from ..text import printable

    figures = summary.compare(Path(arguments.set).expanduser(), Path(arguments.compare).expanduser())
    print(to_json(figures) if arguments.json else printable(summary.format_comparison(figures)))
    return status.DONE


def _evaluate(arguments: Namespace) -> int:
    from fumehood.evaluation import questions, summary
    from fumehood.evaluation.evaluator import Evaluator, deny_files
    from fumehood.evaluation.results import ResultsFile, transcripts_folder
    from fumehood.models.settings import resolve_endpoint
    from fumehood.tools.result import to_json

    from ..environment import load_policy
    from ..screen import Screen

    if arguments.jobs > _MAX_JOBS:
        raise UsageError(f"--jobs can be at most {_MAX_JOBS}, as each job has a sandbox of its own.")
    with Screen(json=arguments.json) as screen:
        policy = load_policy(arguments)
        question_set = questions.load(arguments.set, labels=arguments.labels, tables=arguments.tables)
        chosen = question_set.questions[: arguments.limit]
        endpoint = resolve_endpoint(
            policy.for_role(arguments.role), model=arguments.model, base_url=arguments.base_url
        )
        path = (
            Path(arguments.results).expanduser()
            if arguments.results
            else _default_path(question_set.name, endpoint.model)
        )
        evaluator = Evaluator(
            deny_files(policy, [*question_set.label_files, path, transcripts_folder(path)]),
            arguments.role,
            endpoint,
            question_set.labels,
        )
        policy_id = " ".join(filter(None, [policy.fingerprint, arguments.role]))
        with ResultsFile(
            path, model=endpoint.model, questions=question_set.fingerprint(), policy=policy_id
        ) as results:
            # The built-in model writes one reply at a time, so more jobs would only wait.
            _ask(evaluator, chosen, results, 1 if endpoint.is_local else arguments.jobs, screen)
        figures = {
            "model": endpoint.model,
            "results": str(path),
            "transcripts": str(transcripts_folder(path)),
            **summary.summarise(chosen, results.outcomes),
        }
        if arguments.json:
            print(to_json(figures))
        else:
            screen.line(summary.format_summary(figures), screen.results)
        if figures["errors"]:
            screen.warn("Failed questions count as wrong. The same command asks them again.")
    return status.FAILED if figures["errors"] else status.DONE


def _ask(
    evaluator: "Evaluator", chosen: "list[Question]", results: "ResultsFile", jobs: int, screen: "Screen"
) -> None:
    from fumehood.evaluation.evaluator import pending_questions, run_evaluation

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


def _default_path(name: str, model: str) -> Path:
    from ..output_folder import DEFAULT_PARENT

    return Path(DEFAULT_PARENT, re.sub(r"[^\w.-]", "_", f"eval-{name[:30]}-{model[-50:]}.jsonl"))


def _positive_int(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text) > 0):
        raise ArgumentTypeError(f"give a whole number above 0, not {text!r}")
    return int(text)
