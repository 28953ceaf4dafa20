"""Measures how long a question waits for its profile, and how large the profile is.

    python benchmarks/catalog.py [--rounds 3]

The wait runs from asking to the answer of a scripted model, which replies at once.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from fumehood import Agent
from fumehood.models.context import END_OF_PROFILE, estimate_tokens
from fumehood.models.scripted import Reply, ScriptedServer

TOPICS = ("sales", "refunds", "stock", "payroll", "tickets", "visits", "库存", "订单")
REGIONS = ("North", "South")
QUESTION = "What do the refunds of branch 7 hold?"


def make_folder(folder: Path, count: int, shapes: int) -> Path:
    """Write `count` small CSV files, which have `shapes` different sets of columns."""
    chance = random.Random(0)
    for number in range(count):
        shape = number % shapes
        topic = TOPICS[shape % len(TOPICS)]
        path = (
            folder
            / topic
            / f"part {shape % 24 // len(TOPICS)}"
            / f"branch_{number // len(TOPICS)}_{shape}.csv"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = (
            f"2025-01-{day:02},{chance.choice(REGIONS)},{chance.randrange(99)},{chance.random():.3f}\n"
            for day in range(1, 29)
        )
        path.write_text(f"day,region,{topic}_count,rate_{shape}\n{''.join(rows)}", "utf-8")
    return folder


def ask(folder: Path) -> tuple[float, str]:
    """Return the wait of a new conversation's first question, and its profile."""
    with (
        ScriptedServer([Reply(text="Tables.")] * 3) as server,
        Agent(model="scripted", base_url=server.base_url, files=[folder]) as agent,
    ):
        began = time.perf_counter()
        agent.ask(QUESTION)
        seconds = time.perf_counter() - began
        sent = server.requests[0]["messages"][-1]["content"]
    return seconds, sent[sent.index("[Profile") : sent.index(END_OF_PROFILE) + len(END_OF_PROFILE)]


def main() -> None:
    """Print a table of the waits, with an empty cache and then with a full one."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print("| Files | Shapes | First wait | Second wait | Ratio | Tokens |\n|---|---|---|---|---|---|")
    for count, shapes in ((136, 24), (3000, 24), (3000, 3000)):
        with tempfile.TemporaryDirectory() as scratch:
            folder, waits = make_folder(Path(scratch, "data"), count, shapes), []
            for turn in range(rounds):
                os.environ["FUMEHOOD_HOME"] = str(Path(scratch, f"home-{turn}"))
                (first, profile), (second, again) = ask(folder), ask(folder)
                if profile != again:
                    raise SystemExit("The cache changed the profile.")
                waits.append((first, second, second / first))
        first, second, ratio = map(statistics.median, zip(*waits, strict=True))
        figures = f"{first:.2f} s | {second:.2f} s | {ratio:.3f} | {estimate_tokens(profile):,}"
        print(f"| {count:,} | {shapes:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
