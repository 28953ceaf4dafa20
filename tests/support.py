"""Helpers that several test folders share."""

import json
import os
import subprocess
import sys
import textwrap
import time
import zipfile

import psutil

from fumehood.store import ConversationStore
from fumehood.tools.context import CallContext
from fumehood_sandbox.runtime.cancellation import CancellationToken


def call_tool(session, name, arguments, origin="command", approve=None, cancelled=None):
    return session.call_tool(name, arguments, CallContext(origin, approve, cancelled or CancellationToken()))


def load(name="last"):
    """Read a stored conversation, by its id or its folder."""
    return ConversationStore().load_named(name)


def eventually(condition, seconds=20):
    """Wait for something that happens by itself. The bound is generous: no test measures speed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def sandbox_on(backend, **settings):
    """The policy's [sandbox] for this backend. Only a cluster needs to be told its image."""
    image = {"image": os.environ["FUMEHOOD_TEST_IMAGE"]} if backend == "kubernetes" else {}
    return {"backend": backend, **image, **settings}


def run(box, code, **options):
    return box.run(textwrap.dedent(code), **options)


def ok(box, code, **options):
    result = run(box, code, **options)
    assert result.ok, result.for_model()
    return result


def rewrite_snapshot(source, target, **changes):
    """Copy a snapshot, with changes to its manifest."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, json.dumps(json.loads(data) | changes) if name == "manifest.json" else data)
    return target


def unconfined(code):
    """The control of a containment test: the same probe, run on the host."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout


def processes_of(scratch_name):
    """The host's view of the processes with a mount of this name: inputs, or a pod's termination message."""
    started = {}
    for process in psutil.process_iter():
        try:
            with open(f"/proc/{process.pid}/mountinfo") as mounts:
                # While Docker unpacks into a container, others see its mounts too, at longer paths.
                points = [line.split()[4] for line in mounts if scratch_name in line]
                is_inside = any(each == "/mnt/inputs" or os.path.dirname(each) == "/root" for each in points)
                if is_inside and process.status() != psutil.STATUS_ZOMBIE:
                    started[process] = process.create_time()
        except (OSError, psutil.Error):
            continue
    return sorted(started, key=started.get)  # Oldest first. Process ids wrap around, so they give no order.


def host_processes(box):
    return processes_of(box._session.runner._scratch.name)
