"""Computes and formats the figures of one run, and the comparison of two."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fumehood_sandbox.errors import UsageError

from . import results
from .questions import Question
from .results import QuestionOutcome

_TOTALS = ("steps", "input_tokens", "output_tokens", "seconds", "sandbox_seconds")
_MAX_ANSWER_CHARS = 60


def summarise(questions: Sequence[Question], known: Mapping[str, QuestionOutcome]) -> dict[str, Any]:
    """Return a run's accuracy, token use and times, with each question's outcome."""
    outcomes = [known[question.id] for question in questions]
    verdicts = Counter(outcome.verdict for outcome in outcomes)
    parts = [is_right for outcome in outcomes for is_right in outcome.parts.values()]
    totals = {key: round(sum(getattr(outcome, key) for outcome in outcomes), 3) for key in _TOTALS}
    levels: dict[str, dict[str, int]] = {}
    for question in questions:
        if question.level:
            level = levels.setdefault(question.level, {"questions": 0, "right": 0})
            level["questions"] += 1
            level["right"] += known[question.id].verdict == "right"
    return {
        "questions": len(outcomes),
        "accuracy": verdicts["right"] / len(outcomes),
        **{verdict: verdicts[verdict] for verdict in ("right", "wrong", "unanswered")},
        "errors": verdicts["error"],
        "parts": len(parts),
        "parts_right": sum(parts),
        "levels": levels,
        "with_unsupported": sum(bool(outcome.unsupported) for outcome in outcomes),
        **totals,
        "tokens_estimated": any(outcome.tokens_estimated for outcome in outcomes),
        "sandbox_share": totals["sandbox_seconds"] / totals["seconds"] if totals["seconds"] else 0.0,
        "outcomes": [{"verdict": outcome.verdict, **outcome.model_dump()} for outcome in outcomes],
    }


def format_summary(summary: Mapping[str, Any]) -> str:
    """Return a run's figures as lines for the terminal."""
    count, tokens = summary["questions"], summary["input_tokens"] + summary["output_tokens"]
    rows = {
        "Model": summary["model"],
        "Accuracy": format_share(summary["right"], count),
        **{
            f"  {name}": format_share(each["right"], each["questions"])
            for name, each in summary["levels"].items()
        },
        "Not right": f"{summary['wrong']} wrong, {summary['unanswered']} unanswered, "
        f"{summary['errors']} failed",
        "Values": f"{format_share(summary['parts_right'], summary['parts'])} right",
        "Evidence": f"{summary['with_unsupported']} of {count} answers had an unsupported number",
        "Steps": f"{summary['steps'] / count:.1f} per question",
        "Tokens": f"{'about ' if summary['tokens_estimated'] else ''}{tokens / count:,.0f} per question "
        f"({summary['input_tokens']:,} in and {summary['output_tokens']:,} out in all)",
        "Time": f"{summary['seconds'] / count:.1f} s per question, "
        f"{summary['sandbox_share']:.1%} in the sandbox",
        "Results": f"{summary['results']}, with transcripts in {summary['transcripts']}",
    }
    return "\n".join(f"{label:<10} {text}" for label, text in rows.items())


def format_share(part: int, whole: int) -> str:
    """Return a share in the form `50.0% (1 of 2)`."""
    return f"{part / whole:.1%} ({part} of {whole})"


def compare(first: Path, second: Path) -> dict[str, Any]:
    """Return the figures of two results files, over the questions that both hold."""
    (header, before), (other_header, after) = results.read(first), results.read(second)
    if header.get("questions") != other_header.get("questions"):
        raise UsageError(f"{first} and {second} are for different questions, labels or tables.")
    if not (shared := [id for id in before if id in after]):
        raise UsageError(f"{first} and {second} have no question in common. Finish both runs.")
    questions = [_compare_outcomes(before[id], after[id]) for id in shared]
    changes = Counter(each["change"] for each in questions)
    return {
        "first": _run_totals(first, header, [before[id] for id in shared]),
        "second": _run_totals(second, other_header, [after[id] for id in shared]),
        "better": changes["better"],
        "worse": changes["worse"],
        "chance": _sign_test(changes["better"], changes["worse"]),
        "left_out": len(before.keys() ^ after.keys()),
        "questions": questions,
    }


def format_comparison(comparison: Mapping[str, Any]) -> str:
    """Return the result of `compare` as lines for the terminal."""
    count = len(comparison["questions"])
    lines = [
        f"id {each['id']}: {_format_outcome(each['first'])} -> {_format_outcome(each['second'])}"
        + ("" if each["change"] == "same" else f"  [{each['change']}]")
        for each in comparison["questions"]
    ]
    lines.append("")
    for name in ("first", "second"):
        run = comparison[name]
        lines.append(
            f"{name.title():<7} {format_share(run['right'], count)}, "
            f"{run['seconds'] / count:.1f} s per question: {run['model']}"
            f"{' with notes' * bool(run.get('notes'))} in {run['results']}"
        )
    lines.append(
        f"The second is better on {comparison['better']} and worse on {comparison['worse']}. Two equally "
        f"good runs would differ at least this much {comparison['chance']:.1%} of the time."
    )
    if comparison["left_out"]:
        lines.append(f"Questions that only one run has are left out: {comparison['left_out']}.")
    return "\n".join(lines)


def _compare_outcomes(before: QuestionOutcome, after: QuestionOutcome) -> dict[str, Any]:
    was_right, is_right = before.verdict == "right", after.verdict == "right"
    change = "same" if was_right == is_right else "better" if is_right else "worse"
    first, second = (
        {"verdict": each.verdict, **each.model_dump(include={"given", "seconds", "transcript"})}
        for each in (before, after)
    )
    return {"id": before.id, "change": change, "first": first, "second": second}


def _format_outcome(outcome: Mapping[str, Any]) -> str:
    given = ", ".join(outcome["given"].values())
    return f"{outcome['verdict']} ({given:.{_MAX_ANSWER_CHARS}})" if given else str(outcome["verdict"])


def _run_totals(path: Path, header: Mapping[str, Any], outcomes: list[QuestionOutcome]) -> dict[str, Any]:
    return {
        "results": str(path),
        "model": header.get("model"),
        **({"notes": header["notes"]} if "notes" in header else {}),
        "right": sum(outcome.verdict == "right" for outcome in outcomes),
        "seconds": round(sum(outcome.seconds for outcome in outcomes), 3),
    }


def _sign_test(better: int, worse: int) -> float:
    """Return the two-sided p-value of McNemar's exact test."""
    changed = better + worse
    tail = sum(math.comb(changed, count) for count in range(min(better, worse) + 1))
    return min(2 * tail / (1 << changed), 1.0)
