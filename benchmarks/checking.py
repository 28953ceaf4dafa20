"""`make bench-checking`: measures how often a second attempt's disagreement marks a wrong answer, on DABench.

Each result is written as it comes. The same command goes on after a stop, and `--report` only reads.
"""

import argparse
import json
import math
import os
import random
import sys
import time
from collections import Counter
from pathlib import Path

import filelock

from fumehood import Agent, FumehoodError, Policy
from fumehood.agent.second_attempt import _SAME_CODE
from fumehood.evaluation import questions, scoring
from fumehood.models.probing import check_endpoint
from fumehood.models.settings import resolve_endpoint
from fumehood_sandbox.errors import ModelError

# As in accuracy.py: temperature 0, and three cells and an answer for each attempt.
POLICY = Policy(
    model={"options": {"temperature": 0, "max_tokens": 450}, "timeout": "20m"},
    agent={"max_steps": 4, "max_time": "1h"},
)
VERDICTS = {False: "Disagrees", True: "Agrees", None: "Could not compare"}
Z = 1.96


def parse_arguments():
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="DABench's folder")
    parser.add_argument("--model", default="local")
    parser.add_argument("--base-url")
    parser.add_argument("--seed", type=int, default=1, help="chooses the questions and their order")
    parser.add_argument("--count", type=int, default=40, help="a larger count extends the same run")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / ".cache/checking")
    parser.add_argument("--report", action="store_true", help="print the figures so far, and ask nothing")
    return parser.parse_args()


def choose(whole, seed, count):
    """Return the first questions of a shuffled order, so that any part of a run is a fair sample."""
    return random.Random(seed).sample(whole.questions, len(whole.questions))[: max(count, 0)]


def read(path):
    """Return the whole lines of a results file. A kill may have left a part of one after them."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def grade(text, label):
    """Return `right`, `wrong`, or `unanswered` if the text gives none of the values that were asked for."""
    given = scoring.values_in(text)
    parts = scoring.score(given, label)
    return "unanswered" if given.keys().isdisjoint(parts) else "right" if all(parts.values()) else "wrong"


def attempt(question, label, endpoint):
    """Answer a question and check the answer, and return the result as JSON data."""
    result, began = {"id": question.id, "first": "", "first_is": "unanswered"}, time.monotonic()
    address = {"model": endpoint.model, "base_url": endpoint.base_url, "api_key": endpoint.api_key}
    try:
        with Agent(**address, policy=POLICY, files=question.files, store=False) as agent:
            answer = agent.ask(question.text)
            result |= {"first": answer.text, "first_is": grade(answer.text, label), "limit": answer.limit}
            result |= {"tokens": answer.usage.total_tokens, "seconds": round(time.monotonic() - began, 1)}
            began, check = time.monotonic(), agent.check()
    except ModelError as error:
        # This raises if the endpoint itself is down, so that an outage is never counted.
        check_endpoint(endpoint, POLICY)
        return result | {"error": str(error)}
    result |= {"check": check.to_dict(), "second_is": grade(check.answer, label)}
    return result | {
        "check_tokens": check.usage.total_tokens,
        "check_seconds": round(time.monotonic() - began, 1),
    }


def run(arguments, whole, path):
    """Ask and check each chosen question that has no result yet."""
    endpoint = resolve_endpoint(POLICY, model=arguments.model, base_url=arguments.base_url)
    header = {"version": 1, "model": endpoint.model, "questions": whole.fingerprint()}
    first, *done = read(path) or [header]
    if first != header:
        sys.exit(f"{path} is of another model or other questions. Name another folder with --out.")
    with path.open("a+b") as file:
        file.truncate(path.read_bytes().rfind(b"\n") + 1 if done else 0)
        for question in choose(whole, arguments.seed, arguments.count):
            if all(each["id"] != question.id for each in done):
                result = attempt(question, whole.labels[question.id], endpoint)
                lines = [result] if done else [header, result]
                file.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())
                file.flush()
                os.fsync(file.fileno())
                done.append(result)
                print(f"id {question.id}: {result['first_is']}, {verdict(result).lower()}", file=sys.stderr)


def verdict(result):
    """Return what the check said. One that failed could not compare."""
    return VERDICTS[result.get("check", {}).get("agrees")]


def share(part, whole):
    """Return a share with its 95% Wilson interval."""
    if not whole:
        return "0 of 0"
    middle = (part + Z**2 / 2) / (whole + Z**2)
    half = Z * math.sqrt(part * (whole - part) / whole + Z**2 / 4) / (whole + Z**2)
    return f"{part} of {whole} ({part / whole:.0%}; {max(middle - half, 0):.0%} to {middle + half:.0%})"


def report(results):
    """Print the table, and the rates over the answers that could be compared."""
    counts = Counter((verdict(each), each["first_is"]) for each in results)
    print(
        "| The check | First answer wrong | First answer right | No answer in the format |\n|---|---|---|---|"
    )
    for name in VERDICTS.values():
        print(
            f"| {name} | {' | '.join(str(counts[name, each]) for each in ('wrong', 'right', 'unanswered'))} |"
        )
    (marked, alarms), (missed, confirmed) = (
        (counts[VERDICTS[agrees], "wrong"], counts[VERDICTS[agrees], "right"]) for agrees in (False, True)
    )
    rates = {
        "Wrong, where the check disagrees": (marked, marked + alarms),
        "Wrong, where the check agrees": (missed, missed + confirmed),
        "Wrong answers that it marks, of those compared": (marked, marked + missed),
        "Right answers that it marks, of those compared": (alarms, alarms + confirmed),
        "Could not compare": (sum(verdict(each) == VERDICTS[None] for each in results), len(results)),
    }
    print("\n| Rate | With its 95% interval |\n|---|---|")
    for name, (part, whole) in rates.items():
        print(f"| {name} | {share(part, whole)} |")
    if checked := [each for each in results if "check" in each]:
        mean = {
            key: sum(each[key] for each in checked) / len(checked)
            for key in ("tokens", "seconds", "check_tokens", "check_seconds")
        }
        print(
            f"\nAn answer took {mean['tokens']:,.0f} tokens and {mean['seconds']:.0f} s on average, "
            f"and its check {mean['check_tokens']:,.0f} tokens and {mean['check_seconds']:.0f} s."
        )
        repeated = Counter(
            each["first_is"] for each in checked if _SAME_CODE[0] in each["check"]["differences"]
        )
        print(
            f"Of those that agree, {repeated['wrong']} wrong and {repeated['right']} right ran the same code."
        )
        for grading in ("first_is", "second_is"):
            right = sum(each[grading] == "right" for each in checked)
            print(f"The {grading.removesuffix('_is')} attempt was right in {share(right, len(checked))}.")
    if failed := len(results) - len(checked):
        print(f"The model failed on {failed} of the questions.")


def main():
    """Finish the run unless only its report is wanted, and print the figures."""
    arguments = parse_arguments()
    whole, path = questions.load(str(arguments.data)), arguments.out / f"seed-{arguments.seed}.jsonl"
    if not arguments.report:
        arguments.out.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(path.with_suffix(".lock"), timeout=0):
                run(arguments, whole, path)
        except filelock.Timeout:
            return f"Another run is writing {path}. Add --report to see how far it is."
    wanted = {question.id for question in choose(whole, arguments.seed, arguments.count)}
    results = [each for each in read(path)[1:] if each["id"] in wanted]
    print(f"{len(results)} of {len(wanted)} questions are done. Both answers of each are in {path}\n")
    return report(results)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except FumehoodError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on from here.")
