"""The figures of a run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from .questions import Question
from .results import Outcome

_TOTALS = ("steps", "input_tokens", "output_tokens", "seconds", "sandbox_seconds")


def summarise(questions: Sequence[Question], known: Mapping[str, Outcome]) -> dict[str, Any]:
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


def describe(summary: Mapping[str, Any]) -> str:
    count, tokens = summary["questions"], summary["input_tokens"] + summary["output_tokens"]
    rows = {
        "Model": summary["model"],
        "Accuracy": share(summary["right"], count),
        **{f"  {name}": share(each["right"], each["questions"]) for name, each in summary["levels"].items()},
        "Not right": f"{summary['wrong']} wrong, {summary['unanswered']} unanswered, "
        f"{summary['errors']} failed",
        "Values": f"{share(summary['parts_right'], summary['parts'])} right",
        "Evidence": f"{summary['with_unsupported']} of {count} answers had an unsupported number",
        "Steps": f"{summary['steps'] / count:.1f} per question",
        "Tokens": f"{'about ' if summary['tokens_estimated'] else ''}{tokens / count:,.0f} per question "
        f"({summary['input_tokens']:,} in and {summary['output_tokens']:,} out in all)",
        "Time": f"{summary['seconds'] / count:.1f} s per question, "
        f"{summary['sandbox_share']:.1%} in the sandbox",
        "Results": f"{summary['results']}, with transcripts in {summary['transcripts']}",
    }
    return "\n".join(f"{label:<10} {text}" for label, text in rows.items())


def share(part: int, whole: int) -> str:
    return f"{part / whole:.1%} ({part} of {whole})"
