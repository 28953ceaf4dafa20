"""`make bench`: measures fumehood and its baselines in one run, on one image. Needs Docker and bubblewrap."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import baselines
import e2b_sdk
import large
import measure
import report
import sleep
import snapshots
import waking
from fumehood import FumehoodError, Policy
from fumehood_sandbox import backends, paths

PARTS = ("speed", "e2b", "snapshots", "sleep", "large")


def step(function, *arguments):
    """Take one measurement, and print its figures as progress."""
    figures = function(*arguments)
    print(function.__name__, {name: round(value, 5) for name, value in figures.items()}, file=sys.stderr)
    return figures


def speed(policies, folder, image):
    """Measure cells, starts and files against the peers."""
    theirs = step(baselines.peers, image) | step(baselines.command_line)
    ours = {name: {} for name in policies}

    def on_each_backend(function, *inputs):
        for name, policy in policies.items():
            ours[name] |= step(function, policy, *inputs)

    limits, csv = policies["docker"].limits, folder / "large.csv"
    on_each_backend(measure.first_result)
    on_each_backend(measure.cells, baselines.ipykernel)
    on_each_backend(measure.tool_call)
    theirs |= step(baselines.containers, image, limits)
    on_each_backend(measure.cold)
    on_each_backend(measure.recovery)
    baselines.write_large_csv(csv)
    on_each_backend(measure.large_file, csv, lambda: baselines.group_by(image, limits, csv))
    on_each_backend(measure.growth, folder)
    on_each_backend(measure.crowd)
    return ours, theirs


def through_e2b(policies, image):
    """Measure E2B's SDK on each backend, and llm-sandbox."""
    ours = {name: step(e2b_sdk.first_result_and_cells, policy) for name, policy in policies.items()}
    return ours, step(baselines.peers, image)


def snapshots_and_sleep(policies, folder):
    """Measure forks, snapshots and waking on each backend."""
    ours = {}
    for name, policy in policies.items():
        ours[name] = step(snapshots.fork, policy) | step(snapshots.gigabyte, policy, folder)
        ours[name] |= step(waking.waking, policy)
    return ours


def main():
    """Measure each part, and print its tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="put the figures into docs/reference/figures.md")
    parser.add_argument("--only", choices=PARTS, action="append", help="measure only this part")
    arguments = parser.parse_args()
    policies = {name: Policy(sandbox={"backend": name}) for name in ("docker", "bubblewrap")}
    image = backends.prepare(policies["docker"])
    for part in arguments.only or PARTS:
        # On disk, as real inputs are: the temporary folder may be in memory.
        with tempfile.TemporaryDirectory(dir=paths.cache()) as temporary:
            folder = Path(temporary)
            os.environ["FUMEHOOD_HOME"] = str(folder / "home")
            if part == "speed":
                text = report.tables(*(figures := speed(policies, folder, image)))
                if arguments.write:
                    report.draw_chart(*figures)
            elif part == "e2b":
                text = report.e2b_table(*through_e2b(policies, image))
            elif part == "snapshots":
                text = report.snapshot_table(snapshots_and_sleep(policies, folder))
            elif part == "sleep":
                text = sleep.table(step(sleep.sleeping_crowd, "bubblewrap"))
            else:
                text = report.large_table(*large.join_and_sort("docker"))
        print(text, end="\n\n", flush=True)
        if arguments.write:
            report.write(part, text)


if __name__ == "__main__":
    try:
        main()
    except FumehoodError as error:
        sys.exit(str(error))
