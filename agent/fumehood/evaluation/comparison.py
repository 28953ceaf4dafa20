"""Compares two runs, question by question."""

import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fumehood_sandbox.errors import UsageError

from . import results
from .results import Outcome
from .summary import share

_SHOWN_CHARS = 60


def compare(first: Path, second: Path) -> dict[str, Any]:
    """Return the figures of two results files, over the questions that both hold."""
    (header, before), (other_header, after) = results.read(first), results.read(second)
    if header.get("questions") != other_header.get("questions"):
        raise UsageError(f"{first} and {second} are for different questions, labels or tables.")
    if not (shared := [id for id in before if id in after]):
        raise UsageError(f"{first} and {second} have no question in common. Finish both runs.")
    questions = [
        {
            "id": id,
            "change": _change(before[id], after[id]),
            "first": _of(before[id]),
            "second": _of(after[id]),
        }
        for id in shared
    ]
    changes = Counter(each["change"] for each in questions)
    return {
        "first": _totals(first, header, [before[id] for id in shared]),
        "second": _totals(second, other_header, [after[id] for id in shared]),
        "better": changes["better"],
        "worse": changes["worse"],
        "chance": _sign_test(changes["better"], changes["worse"]),
        "left_out": len(before.keys() ^ after.keys()),
        "questions": questions,
    }


def describe(comparison: Mapping[str, Any]) -> str:
    count = len(comparison["questions"])
    lines = [
        f"id {each['id']}: {_told(each['first'])} -> {_told(each['second'])}"
        + ("" if each["change"] == "same" else f"  [{each['change']}]")
        for each in comparison["questions"]
    ]
    lines.append("")
    for name in ("first", "second"):
        run = comparison[name]
        lines.append(
            f"{name.title():<7} {share(run['right'], count)}, {run['seconds'] / count:.1f} s per question: "
            f"{run['model']} in {run['results']}"
        )
    lines.append(
        f"The second is better on {comparison['better']} and worse on {comparison['worse']}. Two equally "
        f"good runs would differ at least this much {comparison['chance']:.1%} of the time."
    )
    if comparison["left_out"]:
        lines.append(f"Questions that only one run has are left out: {comparison['left_out']}.")
    return "\n".join(lines)


def _change(before: Outcome, after: Outcome) -> str:
    was_right, is_right = before.verdict == "right", after.verdict == "right"
    return "same" if was_right == is_right else "better" if is_right else "worse"


def _of(outcome: Outcome) -> dict[str, Any]:
    return {"verdict": outcome.verdict, **outcome.model_dump(include={"given", "seconds", "transcript"})}


def _told(outcome: Mapping[str, Any]) -> str:
    given = ", ".join(outcome["given"].values())
    return f"{outcome['verdict']} ({given:.{_SHOWN_CHARS}})" if given else str(outcome["verdict"])


def _totals(path: Path, header: Mapping[str, Any], outcomes: list[Outcome]) -> dict[str, Any]:
    return {
        "results": str(path),
        "model": header.get("model"),
        "right": sum(outcome.verdict == "right" for outcome in outcomes),
        "seconds": round(sum(outcome.seconds for outcome in outcomes), 3),
    }


def _sign_test(better: int, worse: int) -> float:
    """Return the two-sided p-value of McNemar's exact test."""
    changed = better + worse
    tail = sum(math.comb(changed, count) for count in range(min(better, worse) + 1))
    return min(2 * tail / (1 << changed), 1.0)
