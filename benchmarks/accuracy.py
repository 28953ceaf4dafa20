"""`make bench-accuracy`: asks one model DABench's questions through fumehood, a bare loop and smolagents.

It runs in the background. The same command shows how far it is, goes on after a stop, and prints the figures.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import filelock
import httpx2
import openai

import accuracy_baselines as baselines
from fumehood import FumehoodError, Policy, Sandbox
from fumehood.evaluation import questions, results, scoring
from fumehood.evaluation.evaluator import Evaluator, format_transcript
from fumehood.evaluation.summary import compare, format_share
from fumehood.models import local
from fumehood.models.settings import resolve_endpoint

BASELINES = {"bare": baselines.bare_loop, "smolagents": baselines.code_agent}
LOOPS = ("fumehood", *BASELINES)
# fumehood gets as many replies as the baselines: three cells, then an answer. Time is measured, not limited.
POLICY = Policy(
    model={"options": baselines.OPTIONS, "timeout": "20m"},
    agent={"max_steps": baselines.TRIES + 1, "max_time": "1h"},
)
MIN_LEAD_POINTS, MAX_TIME_RATIO = 15, 2


def parse_arguments():
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="DABench's folder")
    parser.add_argument("--model", default="local")
    parser.add_argument("--base-url")
    parser.add_argument("--split", choices=["report", "tune"], default="report")
    parser.add_argument("--only", choices=LOOPS, nargs="+", default=LOOPS)
    parser.add_argument("--ids", nargs="+", help="only these questions of the split")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / ".cache/accuracy")
    parser.add_argument("--foreground", action="store_true")
    return parser.parse_args()


def select_questions(whole, arguments):
    """Return the split's questions. Never tune on the report's: the second and fourth of every five."""
    return [
        question
        for place, question in enumerate(whole.questions)
        if (place % 5 in (1, 3)) == (arguments.split == "report")
        and question.id in (arguments.ids or [question.id])
    ]


def client_for(endpoint):
    """Return a plain `openai` client for the endpoint, for the baselines to use."""
    if not endpoint.is_local:
        return openai.OpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key or "none", timeout=None)
    engine = local.start(endpoint.model, POLICY.model)
    http = httpx2.Client(transport=httpx2.HTTPTransport(uds=engine.socket))
    return openai.OpenAI(base_url=engine.base_url, api_key=engine.key, http_client=http, timeout=None)


def ask_baseline(loop, client, model, question, row, label):
    """Ask one question through a baseline loop, and return its outcome and transcript."""
    began = time.monotonic()
    with Sandbox(POLICY, files=question.files) as box:
        messages = loop(client, model, box, row, question)
        seconds = round(time.monotonic() - began, 3)
    given = scoring.values_in(answer := messages[-1]["content"])
    parts = scoring.score(given, label)
    outcome = results.QuestionOutcome(
        id=question.id, answer=answer, given=given, parts=parts, seconds=seconds
    )
    return outcome, format_transcript((each["role"], each["content"]) for each in messages)


def run(arguments, whole, folder):
    """Ask every question that is not yet done through each loop."""
    endpoint = resolve_endpoint(POLICY, model=arguments.model, base_url=arguments.base_url)
    client = client_for(endpoint)
    lines = (arguments.data / "questions.jsonl").read_text("utf-8").splitlines()
    rows = {str(row["id"]): row for row in map(json.loads, lines)}
    header = {"model": endpoint.model, "questions": whole.fingerprint(), "policy": POLICY.fingerprint}
    with ExitStack() as stack:
        files = {
            name: stack.enter_context(results.ResultsFile(folder / f"{name}.jsonl", **header))
            for name in arguments.only
        }
        # The loops take turns, so that a slow spell of the machine falls on all of them.
        for question in select_questions(whole, arguments):
            for name, file in files.items():
                if is_done(question, file.outcomes):
                    continue
                if name == "fumehood":
                    [evaluated] = Evaluator(POLICY, None, endpoint, whole.labels).outcomes([question], jobs=1)
                else:
                    known = rows[question.id], whole.labels[question.id]
                    evaluated = ask_baseline(BASELINES[name], client, endpoint.model, question, *known)
                file.add(*evaluated)
                print(
                    f"id {question.id}, {name}: {evaluated[0].verdict}, {evaluated[0].seconds:.0f} s",
                    flush=True,
                )


def is_done(question, outcomes):
    """Return whether a question has an outcome other than an error."""
    return question.id in outcomes and not outcomes[question.id].error


def count_done(path, wanted):
    """Return how many of the wanted questions are done in a results file."""
    outcomes = results.read(path)[1] if path.exists() and path.stat().st_size else {}
    return sum(is_done(question, outcomes) for question in wanted)


def report(folder, names):
    """Print the figures, and return whether the targets are met."""
    is_met = True
    for name in [name for name in names if name in BASELINES] if "fumehood" in names else []:
        figures = compare(folder / f"{name}.jsonl", folder / "fumehood.jsonl")
        theirs, ours, count = figures["first"], figures["second"], len(figures["questions"])
        lead, ratio = 100 * (ours["right"] - theirs["right"]) / count, ours["seconds"] / theirs["seconds"]
        print(
            f"fumehood {format_share(ours['right'], count)}, {name} {format_share(theirs['right'], count)}: "
            f"{lead:+.0f} points (p = {figures['chance']:.3f}), in {ratio:.2f} times its time"
        )
        is_met &= lead >= MIN_LEAD_POINTS and ratio <= MAX_TIME_RATIO if name == "bare" else lead > 0
    return is_met


def main():
    """Start the run, show its progress, or print its figures if it has finished."""
    arguments = parse_arguments()
    whole, folder = questions.load(str(arguments.data)), arguments.out / arguments.split
    wanted, log = select_questions(whole, arguments), folder / "log.txt"
    folder.mkdir(parents=True, exist_ok=True)
    done = sum(count_done(folder / f"{name}.jsonl", wanted) for name in arguments.only)
    progress = f"{done} of {len(wanted) * len(arguments.only)} answers are in. Follow {log}"
    if done < len(wanted) * len(arguments.only):
        try:
            with filelock.FileLock(folder / "lock", timeout=0):
                if arguments.foreground:
                    run(arguments, whole, folder)
        except filelock.Timeout:
            return print(f"It is still running. {progress}")
        if not arguments.foreground:
            command = [sys.executable, *sys.argv, "--foreground"]
            with log.open("a") as output, open(os.devnull) as nothing:
                streams = {"stdin": nothing, "stdout": output, "stderr": output}
                process = subprocess.Popen(command, start_new_session=True, **streams)
            return print(f"Started as process {process.pid}. {progress}")
    print(f"The results and transcripts are in {folder}")
    return 0 if report(folder, arguments.only) else "A target is missed."


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (FumehoodError, openai.OpenAIError) as error:
        sys.exit(str(error))
