"""One server holds many sandboxes, asleep but for 20, and wakes each. It exits with 1 on a wrong value."""

import argparse
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from fumehood import Policy
from fumehood_sandbox import backends, paths

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from serving import Server

AWAKE = 20
CLIENTS = 8
MIB = 2**20
# Running this again would give other values, so only the saved state can pass.
FILL = """
import random
drawn = [random.random() for _ in range(1000)]
def total(): return sum(drawn)
with open("out.txt", "w") as out: out.write(repr(drawn[0]))
ahead = random.Random(); ahead.setstate(random.getstate())
open("in.txt").read(), open("out.txt").read(), total(), ahead.random()
"""
CHECK = 'open("in.txt").read(), open("out.txt").read(), total(), random.random()'


def sleeping_crowd(backend, count=1000):
    """Fill `count` sandboxes, and wake each in a random order. The figures are in seconds and bytes."""
    backends.prepare(Policy(sandbox={"backend": backend}))
    settings = {"max_sandboxes": AWAKE, "quotas": {"sandboxes": count + AWAKE, "rate": "999999/min"}}
    with (
        tempfile.TemporaryDirectory(dir=paths.cache()) as folder,
        Server(folder, backend, server=settings) as server,
        ThreadPoolExecutor(CLIENTS) as threads,
    ):
        client, process = server.client("owner"), psutil.Process(server.process.pid)

        def fill(number):
            path = f"/v1/sandboxes/{client.post('/v1/sandboxes').raise_for_status().json()['id']}"
            client.put(f"{path}/files/in.txt", content=f"sandbox {number}").raise_for_status()
            result = client.post(f"{path}/run", json={"code": FILL}).raise_for_status().json()
            assert result["ok"] and f"'sandbox {number}'" in result["text"], result
            return path, result["text"]

        def is_right(box):
            path, expected = box
            result = client.post(f"{path}/run", json={"code": CHECK}).json()
            if (result.get("text"), result.get("state")) == (expected, "kept"):
                return True
            print(f"{path} should give {expected}, but gave {result!s:.500}", file=sys.stderr)
            return False

        def cell_time(path):
            times = [timed(client.post, f"{path}/run", json={"code": "1"})[0] for _ in range(200)]
            return statistics.median(times)

        boxes = [fill(0)]
        figures = {"cell_alone": cell_time(boxes[0][0]), "memory_alone": process.memory_info().rss}
        figures["filling"], rest = timed(lambda: list(threads.map(fill, range(1, count))))
        boxes += rest
        listed = client.get("/v1/sandboxes").json()["sandboxes"]
        time.sleep(5)  # For the last saves in the background.
        stored = (server.home / "sandboxes").rglob("*")
        figures |= {
            "sandboxes": len(listed),
            "awake": sum(not each["asleep"] for each in listed),
            "disk": sum(path.stat().st_blocks * 512 for path in stored),
            "memory": process.memory_info().rss,
        }
        figures["cell"] = cell_time(boxes[-1][0])
        # The first few have slept longest, and wake one at a time with nothing else to do.
        singles = [timed(is_right, box) for box in boxes[:5]]
        figures["wake"] = statistics.median(seconds for seconds, _ in singles)
        rest = random.Random(0).sample(boxes[5:], len(boxes[5:]))
        figures["waking"], rights = timed(lambda: list(threads.map(is_right, rest)))
        figures["wrong"] = count - sum(rights) - sum(right for _, right in singles)
    return figures


def timed(function, *arguments, **options):
    """Return how long a call took, and its result."""
    began = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - began, result


def table(figures):
    """Return the figures as Markdown."""
    rows = {
        "Sandboxes, and those awake": f"{figures['sandboxes']:,} and {figures['awake']}",
        "Woke with wrong values": figures["wrong"],
        f"Opening and filling all, {CLIENTS} at a time": f"{figures['filling']:.0f} s",
        f"Waking all, {CLIENTS} at a time": f"{figures['waking']:.0f} s",
        "Waking one on the full server": f"{figures['wake']:.2f} s",
        "A cell, with one sandbox and with all": (
            f"{figures['cell_alone'] * 1e3:.1f} and {figures['cell'] * 1e3:.1f} ms"
        ),
        "The server's memory, with one and with all": (
            f"{figures['memory_alone'] / MIB:.0f} and {figures['memory'] / MIB:.0f} MiB"
        ),
        "Disk": f"{figures['disk'] / MIB:.1f} MiB",
    }
    return "\n".join(
        ["| Measure | Result |\n|---|---|", *(f"| {name} | {text} |" for name, text in rows.items())]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--backend", choices=["docker", "bubblewrap"], default="docker")
    arguments = parser.parse_args()
    figures = sleeping_crowd(arguments.backend, arguments.count)
    print(table(figures))
    return bool(figures["wrong"]) or figures["awake"] > AWAKE


if __name__ == "__main__":
    sys.exit(main())
