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
from fumehood.evaluation import comparison, questions, results, scoring, transcripts
from fumehood.evaluation.evaluator import Examiner
from fumehood.evaluation.summary import share
from fumehood.models import local
from fumehood.models.settings import resolve_endpoint

BASELINES = {"bare": baselines.bare_loop, "smolagents": baselines.code_agent}
LOOPS = ("fumehood", *BASELINES)
# As many replies as the others get: three cells, then an answer. Time is measured, not limited.
POLICY = Policy(
    model={"options": baselines.OPTIONS, "timeout": "20m"},
    agent={"max_steps": baselines.TRIES + 1, "max_time": "1h"},
)
POINTS_AHEAD, TIMES_AS_LONG = 15, 2


def parse():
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


def chosen(whole, arguments):
    """The second and the fourth of every five questions are for the report. Never tune on those."""
    return [
        question
        for place, question in enumerate(whole.questions)
        if (place % 5 in (1, 3)) == (arguments.split == "report")
        and question.id in (arguments.ids or [question.id])
    ]


def client_for(endpoint):
    if not endpoint.is_local:
        return openai.OpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key or "none", timeout=None)
    engine = local.start(endpoint.model, POLICY.model)
    http = httpx2.Client(transport=httpx2.HTTPTransport(uds=engine.socket))
    return openai.OpenAI(base_url=engine.base_url, api_key=engine.key, http_client=http, timeout=None)


def ask_baseline(loop, client, model, question, row, label):
    began = time.monotonic()
    with Sandbox(POLICY, files=question.files) as box:
        messages = loop(client, model, box, row, question)
        seconds = round(time.monotonic() - began, 3)
    given = scoring.values_in(answer := messages[-1]["content"])
    parts = scoring.score(given, label)
    outcome = results.Outcome(id=question.id, answer=answer, given=given, parts=parts, seconds=seconds)
    return outcome, transcripts.of_sections((each["role"], each["content"]) for each in messages)


def run(arguments, whole, folder):
    endpoint = resolve_endpoint(POLICY, model=arguments.model, base_url=arguments.base_url)
    client = client_for(endpoint)
    lines = (arguments.data / "questions.jsonl").read_text("utf-8").splitlines()
    rows = {str(row["id"]): row for row in map(json.loads, lines)}
    header = {"model": endpoint.model, "questions": whole.fingerprint(), "policy": POLICY.fingerprint}
    with ExitStack() as stack:
        files = {
            name: stack.enter_context(results.Results(folder / f"{name}.jsonl", **header))
            for name in arguments.only
        }
        # The loops take turns, so that a slow spell of the machine falls on all of them.
        for question in chosen(whole, arguments):
            for name, file in files.items():
                if is_done(question, file.outcomes):
                    continue
                if name == "fumehood":
                    [examined] = Examiner(POLICY, None, endpoint, whole.labels).outcomes([question], jobs=1)
                else:
                    known = rows[question.id], whole.labels[question.id]
                    examined = ask_baseline(BASELINES[name], client, endpoint.model, question, *known)
                file.add(*examined)
                print(
                    f"id {question.id}, {name}: {examined[0].verdict}, {examined[0].seconds:.0f} s",
                    flush=True,
                )


def is_done(question, outcomes):
    return question.id in outcomes and not outcomes[question.id].error


def count_done(path, wanted):
    outcomes = results.read(path)[1] if path.exists() and path.stat().st_size else {}
    return sum(is_done(question, outcomes) for question in wanted)


def report(folder, names):
    """Print the figures, and return whether the targets are met."""
    is_met = True
    for name in [name for name in names if name in BASELINES] if "fumehood" in names else []:
        figures = comparison.compare(folder / f"{name}.jsonl", folder / "fumehood.jsonl")
        theirs, ours, count = figures["first"], figures["second"], len(figures["questions"])
        lead, ratio = 100 * (ours["right"] - theirs["right"]) / count, ours["seconds"] / theirs["seconds"]
        print(
            f"fumehood {share(ours['right'], count)}, {name} {share(theirs['right'], count)}: "
            f"{lead:+.0f} points (p = {figures['chance']:.3f}), in {ratio:.2f} times its time"
        )
        is_met &= lead >= POINTS_AHEAD and ratio <= TIMES_AS_LONG if name == "bare" else lead > 0
    return is_met


def main():
    arguments = parse()
    whole, folder = questions.load(str(arguments.data)), arguments.out / arguments.split
    wanted, log = chosen(whole, arguments), folder / "log.txt"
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
