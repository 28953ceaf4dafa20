"""Measures how soon a new conversation in a project gives its first result, with a small and a large library.

    python benchmarks/projects.py [--backend bubblewrap] [--size 5GB] [--rounds 8]

The time runs from `Agent(project=...)` to the result of the first cell of a first question, with a scripted
model. Each library has five CSV files, of 5 MB together or of `--size`, which must fit on the disk.
"""

import argparse
import collections
import contextlib
import itertools
import os
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

from fumehood import Agent, Policy, SandboxPool
from fumehood.agent.projects import describe_files
from fumehood.models.scripted import Reply, ScriptedServer
from fumehood.policy.caller import Caller, local_user
from fumehood.projects.library import Library
from fumehood.projects.projects import Projects
from waking import first_result

SMALL = 5 * 10**6
FILES = 5
CELL = "import glob, os\nprint(sum(map(os.path.getsize, glob.glob('*.csv'))), open('0.csv').readline())"


def fill(projects: Projects, name: str, size: int, folder: Path) -> int:
    """Make a project with a catalogued library of about this size, and return its exact size."""
    project = projects.create(Caller(local_user()), name)
    library = Library(project)
    for number in range(FILES):
        rows = (f"{row},store {row % 50},2025-0{number + 1}-15,{row % 997}.5\n" for row in range(3000))
        block, path = "".join(rows).encode(), folder / f"{number}.csv"
        with path.open("wb") as file:
            file.write(b"id,store,date,amount\n")
            file.writelines([block] * max(round(size / FILES / len(block)), 1))
        library.add(path)
        path.unlink()
    describe_files(project, library.files())
    return sum(file.size for file in library.files())


def start(policy: Policy, pool: SandboxPool | None, project: str, size: int) -> tuple[float, float]:
    """Return the seconds until the first result, and until the conversation has been saved and closed."""
    with ScriptedServer([Reply(code=CELL), Reply(text="That is all of it.")]) as server:
        began = time.perf_counter()
        model = {"model": "scripted", "base_url": server.base_url}
        with Agent(policy=policy, pool=pool, project=project, **model) as agent:
            result, ended = first_result(agent, "How large are the files?")
        closed = time.perf_counter()
    assert result.stdout.split() == [str(size), "id,store,date,amount"], result.stdout
    assert "amount" in str(server.requests[0]["messages"]), "The model was not given the catalogue."
    return ended - began, closed - began


def starting(policy: Policy, *, rounds: int = 8) -> dict[str, dict[str, float]]:
    """Return the median seconds for each library. The large one has `files.max_size` bytes."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(mock.patch.dict(os.environ, FUMEHOOD_HOME=str(folder / "home")))
        with Projects(policy) as projects:
            wanted = {"small": SMALL, "large": policy.files.max_size}
            sizes = {name: fill(projects, name, size, folder) for name, size in wanted.items()}
        os.sync()
        pool = stack.enter_context(SandboxPool(policy, size=1))
        samples = collections.defaultdict(lambda: collections.defaultdict(list))
        start(policy, None, "small", sizes["small"])  # The first pays for imports.
        # In turns, and each first in turn, so that a slow minute of the machine hits both.
        for turn, (kind, source) in itertools.product(range(rounds), [("cold", None), ("pooled", pool)]):
            for name, size in sorted(sizes.items(), reverse=bool(turn % 2)):
                pool.wait_ready()
                first, closed = start(policy, source, name, size)
                samples[f"{kind}, first result"][name].append(first)
                samples[f"{kind}, saved and closed"][name].append(closed)
    return {
        kind: {name: statistics.median(times) for name, times in each.items()}
        for kind, each in samples.items()
    }


def main() -> None:
    """Print the times and their ratios."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--size", default="5GB", help="the size of the large library")
    parser.add_argument("--rounds", type=int, default=8)
    arguments = parser.parse_args()
    files = {"max_size": arguments.size, "max_total_size": "1000GB"}
    policy = Policy(sandbox={"backend": arguments.backend}, files=files)
    for kind, seconds in starting(policy, rounds=arguments.rounds).items():
        small, large = seconds["small"], seconds["large"]
        print(
            f"{kind}: {small:.3f} s with 5MB, {large:.3f} s with {arguments.size}, ratio {large / small:.2f}"
        )


if __name__ == "__main__":
    main()
