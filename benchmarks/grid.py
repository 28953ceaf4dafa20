"""Measures the grid at a million rows: the cost to the cell, the first opening, sorts, filters and scrolling.

    python benchmarks/grid.py [--backend bubblewrap] [--rows 1000000]

It needs the development tools, and Chromium for the scrolling.
"""

import argparse
import functools
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from conversing import DONE, Model, Talk
from fumehood.models.scripted import Reply
from serving import Server

MAKE = """\
import numpy as np, pandas as pd
random, n = np.random.default_rng(0), {rows}
df = pd.DataFrame({{
    "order": np.arange(n),
    "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 730, n), "D"),
    "region": random.choice(["North", "South", "East", "西部"], n),
    "customer": "Customer " + pd.Series(random.integers(0, n // 5, n)).astype(str),
    "units": random.integers(1, 50, n),
    "price": random.uniform(1, 500, n).round(2),
    "margin": random.normal(0.2, 0.1, n),
    "paid": random.random(n) < 0.9,
}})
df.to_csv("orders.csv", index=False)"""
VIEWS = {
    "sort by a number": {"sort": [{"column": "price"}]},
    "sort by text": {"sort": [{"column": "customer"}]},
    "filter by a number": {"filters": [{"column": "price", "operator": ">", "value": "250"}]},
    "filter by a date": {"filters": [{"column": "day", "operator": "=", "value": "2025-03"}]},
    "first search for a word": {"search": "north"},
    "first search for a number": {"search": "4217"},
    "next search": {"search": "42170"},
}
SCROLL = """async (grid) => {
    const frames = [];
    for (let last = performance.now(); frames.length < 300; ) {
        grid.scrollTop += 60;
        const now = await new Promise(requestAnimationFrame);
        frames.push((now - last) / 1000);
        last = now;
    }
    return frames.slice(1);
}"""


def report(name: str, seconds: float) -> None:
    print(f"{name:<44}{seconds * 1000:>8,.0f} ms", flush=True)


def timed(work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def over_http(talk: Talk, rows: int) -> None:
    def read(**query) -> None:
        reply = talk.client.post(f"{talk.path}/rows", json=query)
        assert reply.status_code == 200, reply.text
        assert "format" in query or reply.json()["available_rows"] == rows

    talk.run(MAKE.format(rows=rows))
    talk.run("df.head(10)")
    report("a cell that shows 10 rows", talk.run("df.head(10)")["duration"])
    with talk.stream(Reply(code="df"), DONE) as stream:
        seen = {event["type"]: (event, time.perf_counter()) for event in stream}
    report("a cell that shows all rows", seen["result"][0]["result"]["duration"])
    report("storing them, while the model works", seen["answer"][1] - seen["result"][1])
    shown = functools.partial(read, cell=4, item=0)
    report("first opening", timed(shown))
    for name, view in VIEWS.items():
        report(name, timed(functools.partial(shown, **view)))
    windows = (functools.partial(shown, offset=at, limit=200) for at in range(0, rows, rows // 20))
    report("200 rows from anywhere, median", statistics.median(map(timed, windows)))
    report("download as CSV", timed(lambda: shown(format="csv")))
    report("first opening of the CSV file", timed(lambda: read(file="orders.csv")))


def in_browser(link: str) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(locale="en-US")
        page.goto(link)
        page.locator(".sidebar nav a").first.click()
        page.get_by_role("button", name="Sort and filter").last.click()
        frames = page.get_by_role("grid").evaluate(SCROLL)
    report("a frame while scrolling, median", statistics.median(frames))
    report("a frame while scrolling, 95th percentile", statistics.quantiles(frames, n=20)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="bubblewrap")
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Model() as model,
        Server(folder, arguments.backend, model=model.section) as server,
    ):
        client = server.client("benchmark")
        over_http(Talk(client, model), arguments.rows)
        in_browser(f"{server.url}/#token={client.token}")


if __name__ == "__main__":
    main()
