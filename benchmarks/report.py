"""Formats the figures of `make bench` as Markdown tables and a chart."""

import os
import platform
import re
from pathlib import Path

from fumehood import Sandbox

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "figures.md"

# The work, our figure, what it is compared with, and that figure.
COMPARISONS = [
    ("Acquire, attach a CSV, first pandas result", "first_result", "the faster peer, open", "peer"),
    ("Trivial cell, 50 ms apart", "apart", "ipykernel", "kernel_apart"),
    ("The same with 1 GB of arrays", "apart_1gb", "ipykernel", "kernel_apart_1gb"),
    ("Trivial cells back to back", "back_to_back", "ipykernel", "kernel_back_to_back"),
    ("What a tool call adds to a cell", "tool_call", "a trivial cell", "plain_cell"),
    ("Cold `Sandbox()` to first pandas result", "cold", "`docker run`", "docker_run_pandas"),
    ("Group-by on a 1 GB CSV", "group_by", "a plain container", "plain_group_by"),
    ("Attaching that CSV", "attach", "`cp`", "cp"),
    ("`close()`", "close", "`docker run true`", "docker_run_true"),
    ("`fumehood --help`", "help", "`python -c pass`", "python"),
]
# The same, with the ratio not to pass.
SNAPSHOTS = [
    (
        "A fork with small state, to its first result",
        "fork",
        "a pooled first result",
        "fork_first_result",
        10,
    ),
    ("Saving 1 GB of DataFrames", "save", "`cp`", "snapshot_cp", 3),
    ("Restoring them", "restore", "`cp`", "snapshot_cp", 3),
    ("Waking after 200 turns, in a new sandbox", "wake_many", "after 2", "wake_few", 1.5),
    ("The same in a warm one", "pooled_wake_many", "after 2", "pooled_wake_few", 1.5),
]
GROWTH = [
    ("Attach 100 files, or 1,000", "attach_100", "attach_1000"),
    ("Trivial cell beside those files", "cell_beside_100", "cell_beside_1000"),
    ("Write and collect 100 outputs, or 1,000", "outputs_100", "outputs_1000"),
    ("Print 10 MB, or 100 MB", "print_10", "print_100"),
    ("300 cells, or 3,000", "cells_300", "cells_3000"),
]
CHART = """
import matplotlib.pyplot as plt
figure, panels = plt.subplots(1, 2, figsize=(10, 2.5), layout="constrained")
for axes, (title, bars) in zip(panels, PANELS.items()):
    colours = ["#0b7285" if name.startswith("fumehood") else "#adb5bd" for name in bars]
    drawn = axes.barh(list(bars), [seconds * 1000 for seconds in bars.values()], color=colours)
    axes.bar_label(drawn, fmt=lambda ms: f"{ms:,.0f}" if ms > 100 else f"{ms:.3g}", padding=3)
    axes.invert_yaxis(); axes.margins(x=0.15); axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(title, loc="left"); axes.set_xlabel("median, ms")
figure.savefig("chart.png", dpi=110)
"""


def tables(ours, theirs):
    """Return the figures as Markdown. `ours` has those of each backend, and `theirs` the baselines."""
    theirs = theirs | {"peer": min(theirs["llm-sandbox"], theirs["AutoGen"])}
    rows = [["Work", "Compared with", *ours]]
    for work, key, other, other_key in COMPARISONS:
        cells = [
            _compare(figures.get(key) or theirs[key], theirs.get(other_key) or figures[other_key])
            for figures in ours.values()
        ]
        baseline = theirs.get(other_key) or ours["docker"][other_key]
        rows.append([work, f"{other}: {_time(baseline)}", *cells])
    for work, format_figure in [
        ("Growth of host memory while attaching", lambda f: f"{f['attach_mib']:.1f} MiB"),
        ("A crash and its rollback, with 1 GB and a million objects", lambda f: _time(f["recovery"])),
        ("100 sandboxes at once: idle memory of each", lambda f: f"{f['crowd_mib']:.0f} MiB"),
        ("Wrong results among their 1,000 cells", lambda f: str(f["crowd_wrong"])),
    ]:
        rows.append([work, "", *map(format_figure, ours.values())])
    scaling = [["Ten times the work", *ours]] + [
        [work, *(f"{_time(f[few])}, {_time(f[many])} ({f[many] / f[few]:.1f}×)" for f in ours.values())]
        for work, few, many in GROWTH
    ]
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Linux {platform.release().split('-')[0]}"
    machine += f", Python {platform.python_version()} on the host"
    return f"{_table(rows)}\n\n{_table(scaling)}\n\nMeasured on {machine}."


def snapshot_table(ours):
    """Return the figures of forks, snapshots and waking as Markdown. `ours` has those of each backend."""
    rows = [["Work", "Compared with", "Target", *ours]]
    for work, key, other, other_key, target in SNAPSHOTS:
        cells = [
            f"{_time(f[key])} vs. {_time(f[other_key])}, {f[key] / f[other_key]:.2f}×" for f in ours.values()
        ]
        rows.append([work, other, f"{target}×", *cells])
    return _table(rows)


def e2b_table(ours, theirs):
    """Return the figures of E2B's SDK as Markdown. `ours` has those of each backend."""
    peer = theirs["llm-sandbox"]
    first = [f"{_time(f['first_result'])}, {peer / f['first_result']:.3g}× sooner" for f in ours.values()]
    added = [
        f"{_time(f['sdk_cell'])} vs. {_time(f['cell'])}, adds {f['sdk_cell'] / f['cell'] - 1:.2f}"
        for f in ours.values()
    ]
    return _table(
        [
            ["Work", "Compared with", "Target", *ours],
            [
                "`create()`, write a CSV, first pandas result",
                f"llm-sandbox, open: {_time(peer)}",
                "10× sooner",
                *first,
            ],
            ["Trivial cell", "the same in `Sandbox`", "adds 3 cells", *added],
        ]
    )


def large_table(inside, outside):
    """Return the times of the join and sort as Markdown."""
    row = ["Join and sort 10 GB", _time(inside), _time(outside), f"{inside / outside:.2f}×", "1.5×"]
    return _table([["Work", "In Docker, with 2 GiB", "On the host", "Ratio", "Target"], row])


def write(part, text):
    """Replace one part's tables on the page of figures."""
    marked = f"<!-- {part} -->\n{text}\n<!-- end -->"
    PAGE.write_text(
        re.sub(rf"(?s)<!-- {part} -->.*?<!-- end -->", lambda _: marked, PAGE.read_text("utf-8")), "utf-8"
    )


def draw_chart(ours, theirs):
    """Replace the chart on the page of figures."""
    panels = {
        "Attach a CSV and get a pandas result": {
            f"fumehood, {name}": f["first_result"] for name, f in ours.items()
        }
        | {name: theirs[name] for name in ("AutoGen", "llm-sandbox")},
        "A trivial cell": {f"fumehood, {name}": f["apart"] for name, f in ours.items()}
        | {"ipykernel, no sandbox": ours["docker"]["kernel_apart"]},
    }
    with Sandbox() as box:
        box.run(f"PANELS = {panels!r}\n{CHART}")
        PAGE.with_suffix(".png").write_bytes(box.download("chart.png"))


def _compare(figure, baseline):
    ratio = figure / baseline
    return f"{_time(figure)}, " + (f"{1 / ratio:.3g}× faster" if ratio < 0.9 else f"{ratio:.3g}× the time")


def _time(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def _table(rows):
    head, *body = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([head, "|" + "---|" * len(rows[0]), *body])
