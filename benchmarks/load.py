"""`make bench-load` runs many clients on one server, with failures mixed in. It exits with 1 on a miss."""

import argparse
import collections
import concurrent.futures
import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import docker
import psutil

from fumehood import Policy, SandboxPool
from fumehood.models.scripted import Reply, ScriptedServer
from fumehood_sandbox import backends, paths
from load_client import Client
from work import TRIVIAL

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from serving import Server

WARM = 2
MIB = 2**20
FLAT = 1.05
"""The last fifth of the run may hold this many times the memory of the third."""
ADDED_CELLS = 3


def overhead(server):
    """Measure what HTTP adds to a cell. It alternates with the library, so that a slow moment hits both."""
    client = server.client("timer")
    path = f"/v1/sandboxes/{client.post('/v1/sandboxes').json()['id']}"

    def over_http(**fields):
        assert b'"ok": true' in client.post(f"{path}/run", json={"code": TRIVIAL, **fields}).content

    samples = collections.defaultdict(list)
    with SandboxPool(Policy.load(server.policy), size=0) as pool, pool.acquire() as box:
        sides = {
            "library": lambda: box.run(TRIVIAL),
            "plain": over_http,
            "streamed": lambda: over_http(stream=True),
        }
        time.sleep(5)  # For the server's pool to refill.
        for _ in range(100):
            for name, side in sides.items():
                time.sleep(0.05)
                began = time.perf_counter()
                side()
                samples[name].append(time.perf_counter() - began)
    client.delete(path)
    cell = statistics.median(samples.pop("library"))
    for name, times in samples.items():
        added = statistics.median(times) - cell
        figure = f"{added * 1e3:.2f} ms, or {added / cell:.2f} cells of {cell * 1e3:.2f} ms"
        yield f"What HTTP adds to a cell, {name}", f"{ADDED_CELLS} cells", figure, added <= ADDED_CELLS * cell


def load(server, model, count, seconds):
    """Run `count` clients against the server for `seconds`."""
    process, everyone = psutil.Process(server.process.pid), []
    everyone += [Client(server, number, everyone) for number in range(count)]
    with concurrent.futures.ThreadPoolExecutor(count) as threads:
        list(threads.map(Client.open, everyone))
        deadline, memory = time.monotonic() + seconds, []
        running = [threads.submit(client.work_until, deadline) for client in everyone]
        while time.monotonic() < deadline:
            memory.append(process.memory_info().rss / MIB)
            model.requests.clear()
            time.sleep(seconds / 300)
        for each in running:
            each.result()
        list(threads.map(Client.close, everyone))
    done = sum((client.done for client in everyone), collections.Counter())
    print("Done:", ", ".join(f"{name} {number:,}" for name, number in done.most_common()), file=sys.stderr)
    problems = [problem for client in everyone for problem in client.problems]
    for kind, text in problems[:20]:
        print(f"{kind}: {text:.500}", file=sys.stderr)
    kinds = collections.Counter(kind for kind, _ in problems)
    yield "Actions", "", f"{done.total():,} by {count} clients in {seconds} s", True
    for kind in ("Server errors", "Cross-talk", "Other wrong replies"):
        yield kind, "0", str(kinds[kind]), not kinds[kind]
    step = len(memory) // 5
    fifths = [statistics.median(memory[start * step : (start + 1) * step]) for start in range(5)]
    figure = ", ".join(f"{size:.0f}" for size in fifths) + " MiB"
    yield "The server's memory in each fifth", "flat", figure, fifths[4] <= FLAT * fifths[2]


def leaks(server, engine):
    """Check that the server has left nothing behind."""

    def containers():
        listed = engine.api.containers(all=True, filters={"label": "fumehood.sandbox"})
        return sum(f"-{server.process.pid}-" in each["Labels"]["fumehood.sandbox"] for each in listed)

    time.sleep(10)
    left = containers()
    yield "Containers once all is deleted", f"the {WARM} warm ones", str(left), left == WARM
    status = server.stop()
    left, folders = containers(), len(list((server.home / "run").iterdir()))
    yield (
        "Containers and folders after SIGTERM",
        "0",
        f"{left} and {folders}",
        not (left or folders or status),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=50)
    parser.add_argument("--seconds", type=int, default=300)
    arguments = parser.parse_args()
    backends.prepare(Policy(sandbox={"backend": "docker"}))
    with (
        tempfile.TemporaryDirectory(dir=paths.cache()) as folder,
        contextlib.closing(docker.from_env()) as engine,
        ScriptedServer(replies()) as model,
        Server(
            folder,
            "docker",
            limits={"memory": "384MiB"},
            model={"name": "scripted", "base_url": model.base_url},
            server={"warm_sandboxes": WARM, "max_sandboxes": 2 * arguments.clients + WARM},
        ) as server,
    ):
        os.environ["FUMEHOOD_HOME"] = str(Path(folder, "library"))
        rows = [
            *overhead(server),
            *load(server, model, arguments.clients, arguments.seconds),
            *leaks(server, engine),
        ]
        print("| Measure | Target | Result |\n|---|---|---|")
        for name, target, figure, is_met in rows:
            print(f"| {name} | {target} | {figure}{'' if is_met else ' (**missed**)'} |")
    return not all(is_met for *_, is_met in rows)


def replies():
    """Yield the model's replies, which questions take in any order. The cell reads its own caller's file."""
    while True:
        yield Reply(code="print(open('mine.txt').read())")
        yield Reply(text="Done.")


if __name__ == "__main__":
    sys.exit(main())
