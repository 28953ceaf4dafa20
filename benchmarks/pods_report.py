"""Writes the figures from pods.py, and the sizes that follow from them, into the docs."""

import math
import os
import platform
import re
from pathlib import Path

from report import _table, _time

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "figures.md"
SIZES = (10, 1_000, 100_000)
# The page states these assumptions.
# Kubernetes is designed for 110 pods on a node, 10 for each core, and 3,000 in a namespace.
PER_SERVER, PER_NODE, LIFE_SECONDS, CELL_SECONDS = 1_000, 100, 15 * 60, 30
PARTS = {
    "pods": "The pod",
    "node": "The node's shim, containerd and kubelet",
    "api": "The API server",
    "control": "etcd, scheduler and controllers",
    "server": "fumehood's server",
}


def write(pod, container, costs, *, opened, version, load):
    machine = (
        f"Measured on {os.cpu_count()} cores, {platform.machine()}, which ran the server and the whole "
        f"cluster, Kubernetes {version}.\nThe load average at the start was {load:.1f}."
    )
    blocks = {
        "figures": "\n\n".join(
            [_speed(pod, container), _costs(costs, opened), _counts(costs, opened), machine]
        ),
        "sizes": _sizes(costs, opened),
    }
    text = PAGE.read_text("utf-8")
    for name, block in blocks.items():
        before, _, rest = text.partition(f"<!-- {name} -->\n")
        text = f"{before}<!-- {name} -->\n{block}\n{rest[re.search('<!-- end -->', rest).start() :]}"
    PAGE.write_text(text, "utf-8")
    return "\n\n".join(blocks.values())


def _speed(pod, container):
    rows = [["Median", "Pod", "Docker container", "Ratio"]]
    for work, key in [
        ("From the pool: attach a CSV, first pandas result", "first_result"),
        ("Trivial cell, 50 ms apart", "cell"),
        ("Cold `Sandbox()` to first pandas result", "cold"),
        ("`close()`", "close"),
    ]:
        ratio = pod[key] / container[key]
        rows.append([work, _time(pod[key]), _time(container[key]), f"{ratio:.2f}×"])
    return _table(rows)


def _idle(costs, opened, part):
    """Return the cores that one idle sandbox costs this part."""
    return max(costs["idle"][f"{part}_cpu"] - costs["quiet"][f"{part}_cpu"], 0) / opened


def _costs(costs, opened):
    rows = [["Each sandbox costs", "Memory", "CPU to start", "CPU while idle", "CPU for a trivial cell"]]
    for part, name in PARTS.items():
        memory = f"{max(costs['start'][f'{part}_mib'], 0):.1f} MiB"
        start, cell = (_time(max(costs[step][f"{part}_cpu"], 0)) for step in ("start", "cell"))
        rows.append([name, memory, start, f"{_idle(costs, opened, part) * 1000:.2f} ms/s", cell])
    return _table(rows)


def _counts(costs, opened):
    start, life = costs["start"], costs["life"]
    return _table(
        [
            ["Count", "Measured"],
            ["The server's threads for each sandbox", f"{start['threads']:.1f}"],
            ["The server's descriptors for each sandbox", f"{start['descriptors']:.1f}"],
            ["The server's memory with one sandbox", f"{costs['base']['server_mib']:.0f} MiB"],
            ["API calls from a sandbox's start to its end, by the server", f"{life['own_calls']:.0f}"],
            ["The same, with the cluster's own on pods, events and quotas", f"{life['all_calls']:.0f}"],
            ["API calls by the server for a cell", f"{costs['cell']['own_calls']:.0f}"],
            [
                f"Starts a minute, opening {opened}, {os.cpu_count()} at a time",
                f"{60 / start['seconds']:.0f}",
            ],
        ]
    )


def _sizes(costs, opened):
    start = costs["start"]

    def cores(count, *parts):
        each = sum(
            _idle(costs, opened, part)
            + start[f"{part}_cpu"] / LIFE_SECONDS
            + costs["cell"][f"{part}_cpu"] / CELL_SECONDS
            for part in parts
        )
        return _rounded(count * each)

    def gib(mebibytes):
        return f"{_rounded(max(mebibytes, 0) / 1024)} GiB"

    def column(count):
        held = min(count, PER_SERVER)
        return {
            "Concurrent sandboxes": f"{count:,}" + (" (extrapolated)" if count > opened else ""),
            "Nodes, at least": f"{math.ceil(count / PER_NODE):,}",
            "Memory on the nodes, before any data": gib(count * (start["pods_mib"] + start["node_mib"])),
            "Cores on the nodes, before any analysis": cores(count, "pods", "node"),
            "Servers": f"{math.ceil(count / PER_SERVER):,}",
            "Memory of each server": gib(costs["base"]["server_mib"] + held * start["server_mib"]),
            "Cores of each server": cores(held, "server"),
            "Threads of each server": _rounded(costs["base"]["threads"] + held * start["threads"]),
            "Descriptors of each server": _rounded(
                costs["base"]["descriptors"] + held * start["descriptors"]
            ),
            "Starts a second": _rounded(count / LIFE_SECONDS),
            "API calls a second": _rounded(count / LIFE_SECONDS * costs["life"]["all_calls"]),
            "Exec streams": f"{2 * count:,}",
            "Added memory of the API servers": gib(count * start["api_mib"]),
        }

    columns = list(map(column, SIZES))
    return _table([[name, *(each[name] for each in columns)] for name in columns[0]])


def _rounded(number):
    return f"{float(f'{number:.2g}'):,g}"
