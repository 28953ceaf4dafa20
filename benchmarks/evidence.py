"""Measures the evidence check on model-written answers: `evidence.py [--split development]`.

Each case's cells run in a real sandbox. Its answer is checked untouched, with each marked number altered in
turn, and with each marked label swapped in turn. Never develop the rules on the held-out answers.
"""

import argparse
import random
import re
import sys
import tomllib
from collections import Counter
from decimal import Decimal
from pathlib import Path

from fumehood import Sandbox
from fumehood.evidence import Source, trace

ANSWERS = Path(__file__).with_name("answers")
MARK = re.compile(r"<(n|l\d)>(.*?)</\1>")
DIGITS = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
MIN_ALTERED, MIN_SWAPPED, MAX_FALSE_ALARMS = 0.99, 0.90, 0.02


def conversations(split):
    """Yield each case of a split with its name and the sources that its cells give."""
    for path in sorted((ANSWERS / split).glob("*.toml")):
        data = tomllib.loads(path.read_text(encoding="utf-8"))
        with Sandbox() as box:
            run(box, data["setup"])
            for number, case in enumerate(data["case"], 1):
                run(box, "%reset -f")
                sources = [
                    Source.from_cell(f"cell {n}", code, box.run(code)) for n, code in enumerate(case["cells"])
                ]
                yield f"{path.stem} {number}", case, sources


def run(box, code):
    """Run a cell that must work."""
    if not (result := box.run(code)).ok:
        sys.exit(result.for_model())


def rewritten(answer, changes):
    """Return an answer without its marks, and the span of each mark. `changes` has new texts by mark."""
    text, spans, at = "", [], 0
    for index, mark in enumerate(MARK.finditer(answer)):
        text, new, at = text + answer[at : mark.start()], changes.get(index, mark[2]), mark.end()
        spans.append(range(len(text), len(text) + len(new)))
        text += new
    return text + answer[at:], spans


def altered(written, rng):
    """Return a number changed by 5 to 40%, and by at least one in its last digit, in the same format."""
    found = DIGITS.search(written)
    old = Decimal(found[0].replace(",", ""))
    step, sign = Decimal(1).scaleb(old.as_tuple().exponent), rng.choice([-1, 1]) if old else 1
    new = old + sign * max((old * Decimal(rng.uniform(0.05, 0.4))).quantize(step), step)
    return written[: found.start()] + format(new, ",f" if "," in found[0] else "f") + written[found.end() :]


def swapped(marks, index, siblings, rng):
    """Return changes that put a sibling in a label's place, and the label wherever that sibling stood."""
    kind, old = marks[index]
    new = rng.choice([each for each in siblings if each.casefold() != old.casefold()])
    others = [at for at, mark in enumerate(marks) if mark[0] == kind and mark[1].casefold() == new.casefold()]
    return {index: new} | ({min(others, key=lambda at: abs(at - index)): old} if others else {})


def trials(name, case, sources):
    """Yield the kind of each trial, whether the check flagged it, and the text."""
    rng, marks = random.Random(name), MARK.findall(case["answer"])

    def check(changes):
        text, spans = rewritten(case["answer"], changes)
        return text, spans, [claim for claim in trace(text, [case["question"]], sources) if not claim.source]

    text, _, alarms = check({})
    yield "untouched", bool(alarms), f"{[claim.text for claim in alarms]} in {text}"
    for index, (kind, old) in enumerate(marks):
        if kind == "n" and DIGITS.search(old):
            text, spans, flagged = check({index: (new := altered(old, rng))})
            is_flagged = any(
                claim.start in spans[index] or claim.end - 1 in spans[index] for claim in flagged
            )
            yield "altered", is_flagged, f"{old} to {new} in {text}"
        elif kind != "n":
            changes = swapped(marks, index, case["labels"][int(kind[1]) - 1], rng)
            text, _, flagged = check(changes)
            yield (
                "swapped",
                bool({claim.text for claim in flagged} - {claim.text for claim in alarms}),
                f"{old} to {changes[index]} in {text}",
            )


def main():
    """Print the rates by language, and return 1 if one misses its target."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["held-out", "development"], default="held-out")
    parser.add_argument("--mistakes", action="store_true", help="print each miss and false alarm")
    arguments = parser.parse_args()
    tried, flagged = Counter(), Counter()
    for name, case, sources in conversations(arguments.split):
        language = "Chinese" if re.search("[\u4e00-\u9fff]", case["question"]) else "English"
        for kind, is_flagged, text in trials(name, case, sources):
            tried.update([(kind, language), (kind, "All")])
            flagged.update([(kind, language), (kind, "All")] * is_flagged)
            if arguments.mistakes and is_flagged == (kind == "untouched"):
                print(f"{name}, {kind}: {text}\n")
    print("| Flagged | English | Chinese | All |\n|---|---|---|---|")
    titles = {"altered": "Altered numbers", "swapped": "Swapped labels", "untouched": "Untouched answers"}
    for kind, title in titles.items():
        keys = [(kind, language) for language in ("English", "Chinese", "All")]
        shares = (f"{flagged[key]:,} of {tried[key]:,} ({flagged[key] / tried[key]:.1%})" for key in keys)
        print(f"| {title} | {' | '.join(shares)} |")
    altered_rate, swapped_rate, alarm_rate = (flagged[kind, "All"] / tried[kind, "All"] for kind in titles)
    return int(altered_rate < MIN_ALTERED or swapped_rate < MIN_SWAPPED or alarm_rate > MAX_FALSE_ALARMS)


if __name__ == "__main__":
    sys.exit(main())
