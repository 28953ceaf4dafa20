"""`make soak` runs seeded faults among snapshots, and checks the state after each. It exits with 1 on a loss.

The faults are dealt into rounds. Each round has its own sandbox and seed, so it can be run again alone.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import copy
import dataclasses
import json
import random
import sys
import tempfile
import threading
import time
from pathlib import Path

from fumehood import FumehoodError, Policy, Sandbox
from fumehood_sandbox import backends
from fumehood_sandbox.errors import SnapshotError
from soak_faults import FAULTS, SETUP

ROUND = 100
SNAPSHOT_SHARE = 0.03
LIMITS = {"memory": "512MiB", "disk": "32MiB", "scratch": "32MiB", "processes": 48, "cell_timeout": "60s"}
STATUSES = {
    "stop": {"timeout", "cancelled"},
    "crash": {"crashed", "out_of_memory"},
    "error": {"error"},
}


class Failure(Exception):
    """The sandbox differs from the model, or a cell ended in a way that it should not."""


@dataclasses.dataclass
class Model:
    """What the sandbox must hold."""

    numbers: list = dataclasses.field(default_factory=list)
    marks: list = dataclasses.field(default_factory=list)
    files: dict = dataclasses.field(default_factory=dict)

    def state(self):
        """Return what `state()` must give in the sandbox."""
        generator = random.Random(0)
        draws = [generator.random() for _ in range(len(self.numbers) + 1)]
        return {**dataclasses.asdict(self), "sums": [sum(self.numbers)] * 3, "random": draws[-1]}


class Round:
    """One sandbox and its successors, taken through a series of faults."""

    def __init__(self, policy, seed, folder):
        self.policy, self.random, self.path = policy, random.Random(seed), Path(folder, "state.snapshot")
        self.model, self.saved = Model(), None
        self.counts = collections.Counter()
        self.doing = "the start"

    def run(self, count, names):
        self.box = Sandbox(self.policy)
        try:
            self.ok(SETUP)
            for step, name in enumerate(
                self.random.choices(names, [FAULTS[n].weight for n in names], k=count)
            ):
                self.doing = f"fault {step} ({name})"
                self.inject(name, self.random.randrange(1, 10**9))
                if self.random.random() < SNAPSHOT_SHARE or step == count - 1:
                    action = self.random.choice([self.snapshot, self.restore, self.fork])
                    self.doing = f"a {action.__name__} after {self.doing}"
                    action()
                    self.check()
                    self.counts[action.__name__] += 1
        finally:
            self.box.close()

    def inject(self, name, number):
        """Change the state in one cell, cause the fault in the next, and check what is left."""
        fault = FAULTS[name]
        # All draws come first, so that a round's choices do not depend on how its races end.
        pause, by_timeout = self.random.choice([0, 0, 0.002, 0.01]), self.random.random() < 0.5
        # A quarter of the stops come while the cell, or the checkpoint before it, is only starting.
        delay = self.random.uniform(*self.random.choice([(0.001, 0.03), *[(0.03, 0.2)] * 3]))
        self.ok(f"change({number})\n{fault.earlier}")
        self.model.numbers.append(number)
        self.model.files[f"kept-{number % 5}.txt"] = str(number)
        time.sleep(pause)
        code = f"marks.append({number}); write('/mnt/data/mark.txt', {number}); print('began')\n{fault.code}"
        if fault.kind == "stop" and not by_timeout:
            with interrupting(self.box, delay):
                result = self.box.run(code)
        else:
            result = self.box.run(code, timeout=delay if fault.kind == "stop" else None)
        if result.status not in STATUSES.get(fault.kind, {"ok"}) or result.state == "lost":
            raise Failure(result.for_model())
        if fault.kind == "later":
            time.sleep(0.4)
            self.box.run("timer.join()")  # On a busy machine, the death is still to come.
        if fault.kind == "snapshot":
            with interrupting(self.box, 0.3), contextlib.suppress(SnapshotError):
                self.box.snapshot(self.path.with_name("failed.snapshot"))
            self.ok("del bomb")
        if fault.tidy:
            self.ok(fault.tidy)

        # A rollback undoes the cell's changes to variables, and not those to files.
        found, has_begun = self.read_state(), result.stdout.startswith("began")
        is_certain = has_begun and fault.kind != "later"
        if result.state == "kept" and (is_certain or number in found["marks"]):
            self.model.marks.append(number)
        if has_begun:
            self.model.files["mark.txt"] = str(number)
        elif found["files"].get("mark.txt") in ("", str(number)):
            self.model.files["mark.txt"] = found["files"]["mark.txt"]
        self.check(found)
        self.counts[name, result.state] += 1

    def snapshot(self):
        self.box.snapshot(self.path)
        self.saved = copy.deepcopy(self.model)

    def restore(self):
        """Go back to the round's last snapshot."""
        if not self.saved:
            self.snapshot()
        self.box.close()
        self.box, self.model = Sandbox(self.policy, snapshot=self.path), copy.deepcopy(self.saved)

    def fork(self):
        """Go on in a fork, whose parent is changed and then closed."""
        with self.box as parent:
            self.box = parent.fork()
            parent.run("change(1)")

    def ok(self, code):
        result = self.box.run(code)
        if not result.ok or result.state == "lost":
            raise Failure(f"{code:.200}\n{result.for_model()}")
        return result

    def read_state(self):
        # Awaiting gives any task that the fault left on the event loop its turn.
        code = "await asyncio.sleep(0); found = state(), leftovers(), len(asyncio.all_tasks()) - 1"
        found, leftovers, tasks = json.loads(
            self.ok(f"{code}\nprint(json.dumps(found))").stdout.splitlines()[-1]
        )
        if leftovers or tasks:
            raise Failure(f"Something runs on: {leftovers or 'a task'}.")
        return found

    def check(self, found=None):
        """Compare the sandbox's variables and files, and the host's copies of the files, with the model."""
        found, expected = found or self.read_state(), self.model.state()
        found["downloads"] = {file.name: self.box.download(file.name).decode() for file in self.box.outputs}
        for key, value in {**expected, "downloads": self.model.files}.items():
            if found[key] != value:
                raise Failure(f"The {key} differ: {str(found[key])[-300:]} in place of {str(value)[-300:]}.")


@contextlib.contextmanager
def interrupting(box, delay):
    """Interrupt after `delay`, and again every second in case no cell was running yet."""
    done = threading.Event()

    def interrupt():
        seconds = delay
        while not done.wait(seconds):
            box.interrupt()
            seconds = 1

    thread = threading.Thread(target=interrupt)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def run_round(policy, arguments, number):
    """Run one round, and return its counts."""
    count = min(ROUND, arguments.count - number * ROUND)
    with tempfile.TemporaryDirectory() as folder:
        current = Round(policy, f"{arguments.seed}/{number}", folder)
        try:
            current.run(count, arguments.fault or list(FAULTS))
        except (Failure, FumehoodError) as error:
            current.counts["failure"] += 1
            options = [f"--seed {arguments.seed} --count {arguments.count} --round {number}"]
            options += [
                f"--backend {arguments.backend}",
                *(f"--fault '{name}'" for name in arguments.fault or ()),
            ]
            print(
                f'FAILED at {current.doing}: {error}\nRun it again: make soak ARGS="{" ".join(options)}"',
                flush=True,
            )
    print(".", end="", file=sys.stderr, flush=True)
    return current.counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000, help="how many faults")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--backend", choices=["auto", "docker", "bubblewrap"], default="auto")
    parser.add_argument("--parallel", type=int, default=6, help="how many sandboxes run at once")
    parser.add_argument("--round", type=int, help=f"run only this round of {ROUND} faults, counted from 0")
    parser.add_argument(
        "--fault", action="append", choices=FAULTS, metavar="NAME", help="use only these kinds"
    )
    arguments = parser.parse_args()
    rounds = range(-(-arguments.count // ROUND))
    if not rounds or arguments.parallel < 1 or arguments.round not in (None, *rounds):
        parser.error("--count and --parallel must be above zero, and --round below the number of rounds")
    policy = Policy(sandbox={"backend": arguments.backend}, limits=LIMITS)
    backends.prepare(policy)
    began = time.monotonic()
    with concurrent.futures.ThreadPoolExecutor(arguments.parallel) as threads:
        chosen = rounds if arguments.round is None else [arguments.round]
        counts = sum(threads.map(lambda n: run_round(policy, arguments, n), chosen), collections.Counter())
    rows = {name: (counts[name, "kept"], counts[name, "rolled_back"]) for name in FAULTS}
    rows = {name: row for name, row in rows.items() if any(row)}
    print("\n| Fault | Kept | Rolled back |\n|---|---|---|")
    for name, (kept, rolled_back) in rows.items():
        print(f"| {name} | {kept:,} | {rolled_back:,} |")
    print(
        f"\n{sum(map(sum, rows.values())):,} faults of {len(rows)} kinds passed, "
        f"among {counts['snapshot']} snapshots, {counts['restore']} restores and {counts['fork']} forks. "
        f"Failures: {counts['failure']}. Seed {arguments.seed}, {time.monotonic() - began:.0f} s."
    )
    return int(bool(counts["failure"]))


if __name__ == "__main__":
    sys.exit(main())
