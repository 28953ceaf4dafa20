"""Measures how often knowledge_search finds a question's gold span, and how its time grows.

DIR holds corpora/*.md and questions_df.csv, from github.com/brandonstarxel/chunking_evaluation.
All corpora go into one collection, with the default settings. Every call passes the gate.
"""

import argparse
import contextlib
import csv
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fumehood import Policy
from fumehood.session.session import Session
from fumehood.tools.context import CallContext

HERE = Path(__file__).parent
TARGET = 94.5
TIMED_QUESTIONS = 50


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", metavar="DIR", type=Path, required=True)
    parser.add_argument("--hybrid", action="store_true", help="also with a real model, which it downloads")
    arguments = parser.parse_args()
    corpora = arguments.data / "corpora"
    with open(arguments.data / "questions_df.csv", encoding="utf-8-sig", newline="") as file:
        questions = list(csv.DictReader(file))

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FUMEHOOD_HOME"] = str(Path(scratch, "home"))
        with collection("keywords", corpora) as call:
            share = report_accuracy(call, questions)
            report_speed(call, questions)
        for copy in range(10):
            shutil.copytree(corpora, Path(scratch, "tenfold", str(copy)), copy_function=shutil.copyfile)
        with collection("keywords-tenfold", Path(scratch, "tenfold")) as call:
            report_speed(call, questions)
        if arguments.hybrid:
            with real_model() as embeddings, collection("hybrid", corpora, embeddings=embeddings) as call:
                report_accuracy(call, questions)
                report_speed(call, questions)
    return 0 if share >= TARGET else f"By keywords alone, {share:.1f}% is below the target of {TARGET}%."


@contextlib.contextmanager
def collection(name, folder, **settings):
    policy = Policy(tools={"allow": ["knowledge_*"]}, knowledge={"collection": name, **settings})
    with Session(policy) as session:

        def call(tool, **arguments):
            result = session.call_tool(tool, arguments, CallContext("command"))
            return result.result if result.ok else sys.exit(result.error)

        began = time.perf_counter()
        loaded = call("knowledge_load", sources=str(folder))
        if loaded["failed"]:
            sys.exit(str(loaded["failed"]))
        took = time.perf_counter() - began
        size = Path(os.environ["FUMEHOOD_HOME"], "knowledge", f"{name}.db").stat().st_size / 2**20
        counts = f"{len(loaded['loaded'])} documents, {loaded['passages']:,} passages"
        print(f"{name}: {counts}, {size:.0f} MiB, loaded in {took:.1f} s", flush=True)
        yield call


def report_accuracy(call, questions):
    touched = whole = 0
    for question in questions:
        pairs = [
            (passage, span)
            for passage in call("knowledge_search", query=question["question"], limit=5)
            for span in json.loads(question["references"])
            if Path(passage["source"]).stem == question["corpus_id"]
        ]
        touched += any(
            hit["start"] < span["end_index"] and span["start_index"] < hit["end"] for hit, span in pairs
        )
        whole += any(span["content"].strip() in hit["text"] for hit, span in pairs)
    for what, count in (("overlaps a gold span", touched), ("holds a whole gold span", whole)):
        print(f"  the top 5 {what}: {count} of {len(questions)}, {count / len(questions):.1%}", flush=True)
    return 100 * touched / len(questions)


def report_speed(call, questions):
    times = []
    for question in questions[:: max(len(questions) // TIMED_QUESTIONS, 1)]:
        began = time.perf_counter()
        call("knowledge_search", query=question["question"])
        times.append(1000 * (time.perf_counter() - began))
    print(f"  a search: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms", flush=True)


@contextlib.contextmanager
def real_model():
    environment = HERE.parent / ".cache" / "retrieval-venv"
    python = environment / ("Scripts" if os.name == "nt" else "bin") / "python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    install = ["install", "--quiet", "--disable-pip-version-check", "-r", HERE / "retrieval.txt"]
    subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
    command = [python, HERE / "retrieval_server.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        port = server.stdout.readline().strip() or sys.exit("The embedding model did not start.")
        yield {"base_url": f"http://127.0.0.1:{port}/v1", "model": "all-MiniLM-L6-v2"}


if __name__ == "__main__":
    sys.exit(main())
