"""Measures how long a stored conversation takes to wake, after few turns and after many.

    python benchmarks/waking.py [--backend bubblewrap] [--turns 200] [--rounds 5]

The time runs from `Agent(resume=...)` to the result of the first new cell, with a scripted model.
"""

import argparse
import collections
import contextlib
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

from fumehood import Agent, Policy, SandboxPool
from fumehood.models.scripted import Reply, ScriptedServer

SALES = Path(__file__).parents[1] / "examples" / "sales.csv"
FEW = 2
LOAD = """\
import pandas as pd
sales = pd.read_csv("sales.csv", parse_dates=["date"])
test = sales.sample(100)
print(test.index.to_numpy().sum())
"""
CELLS = (
    "by_region_{0} = sales.groupby('region').revenue.sum().round(2)\nby_region_{0}",
    "monthly_{0} = sales.groupby(sales.date.dt.month).revenue.agg(['sum', 'mean'])\nmonthly_{0}.round(1)",
    "top_{0} = sales.nlargest({0} % 7 + 3, 'revenue')\nprint(top_{0})",
    "large_{0} = sales[sales.revenue > {0}].revenue.describe()\nlarge_{0}.to_csv('large.csv')\nlarge_{0}",
)
CHECK = "print(test.index.to_numpy().sum())"


def first_result(agent: Agent, question: str):
    """Ask a question to its end, and return the first cell's result with the time at which it came."""
    results = [(each.result, time.perf_counter()) for each in agent.stream(question) if each.type == "result"]
    assert results[0][0].ok, results[0][0].for_model()
    return results[0]


def converse(policy: Policy, turns: int) -> tuple[str, str]:
    """Hold a conversation, and return its id with the checksum of its random sample."""
    cells = [LOAD, *(CELLS[turn % len(CELLS)].format(turn) for turn in range(1, turns))]
    replies = [reply for code in cells for reply in (Reply(code=code), Reply(text="The result is above."))]
    with (
        ScriptedServer(replies) as server,
        Agent(model="scripted", base_url=server.base_url, policy=policy, files=[SALES]) as agent,
    ):
        printed = [first_result(agent, f"Go on with step {turn}.")[0].stdout for turn in range(turns)]
    return agent.conversation_id, printed[0]


def wake(policy: Policy, pool: SandboxPool | None, id: str, checksum: str) -> float:
    """Return the seconds from resuming to the first new result, which must show the same sample."""
    with ScriptedServer([Reply(code=CHECK), Reply(text="It is the same.")]) as server:
        began = time.perf_counter()
        with Agent(model="scripted", base_url=server.base_url, policy=policy, pool=pool, resume=id) as agent:
            result, ended = first_result(agent, "Is the sample the same?")
    assert result.stdout == checksum, "The conversation woke with another sample."
    return ended - began


def waking(policy: Policy, *, turns: int = 200, rounds: int = 5) -> dict[str, float]:
    """Return the median seconds to wake after 2 turns and after `turns`, without a pool and with one."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(mock.patch.dict(os.environ, FUMEHOOD_HOME=str(folder / "home")))
        held = {"wake_few": converse(policy, FEW), "wake_many": converse(policy, turns)}
        stored = folder / "home" / "conversations"
        stored.rename(folder / "originals")
        pool = stack.enter_context(SandboxPool(policy, size=1))
        samples = collections.defaultdict(list)
        # In turns, so that a slow minute of the machine hits both, and each time from the same record.
        for prefix, source in [("", None), ("pooled_", pool)] * rounds:
            shutil.copytree(folder / "originals", stored)
            for name, (id, checksum) in held.items():
                pool.wait_ready()
                samples[prefix + name].append(wake(policy, source, id, checksum))
            shutil.rmtree(stored)
    return {name: statistics.median(times) for name, times in samples.items()}


def main() -> None:
    """Print the times."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    policy = Policy(sandbox={"backend": arguments.backend})
    for name, seconds in waking(policy, turns=arguments.turns, rounds=arguments.rounds).items():
        print(f"{name}: {seconds:.3f} s")


if __name__ == "__main__":
    main()
