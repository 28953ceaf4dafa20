"""Describes files in a child process, so that one which exhausts it costs only its own entry.

A file is stopped by the processor time that it uses, which does not depend on how busy the machine is.
"""

import contextlib
import json
import os
import select
import signal
import sys
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from ..frames import to_json

Entry = dict[str, Any]

_CPU_SECONDS = 10.0
_BYTES_PER_CPU_SECOND = 2**20
_MAX_CPU_SECONDS = 40.0
# Each file that is stopped halves the allowance of the next, so that many such files cannot add up.
_MIN_CPU_SECONDS = 1.0
_MAX_STOPPED = 20
# Only for a child that is deadlocked, and so uses no processor.
_SILENT_SECONDS = 300
_TOO_SLOW = "It takes too much work to describe. It may still load."
_TOO_LARGE = "Describing it ran out of memory, or crashed the reader."


def describe_each(describe: Callable[[str], Entry], paths: Sequence[str]) -> Generator[Entry, None, None]:
    """Yield `describe(path)` for each path. An entry that `is_passing` may come out better another time."""
    if not hasattr(os, "fork"):  # In an exported script on Windows.
        yield from map(describe, paths)
        return
    done = stopped = 0
    while done < len(paths) and stopped < _MAX_STOPPED:
        reader, writer = os.pipe()
        with warnings.catch_warnings(action="ignore"):  # Python warns of a fork beside threads.
            child = os.fork()
        if not child:
            _serve(describe, paths[done:], writer, 0.5**stopped)
        os.close(writer)
        try:
            for line in _lines(reader):
                done += 1
                yield json.loads(line)
        finally:
            os.close(reader)
            os.kill(child, signal.SIGKILL)
            ending = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if done < len(paths):
            is_slow = ending == -signal.SIGPROF
            yield {"problem": _TOO_SLOW if is_slow else _TOO_LARGE, "is_passing": stopped > 0 or not is_slow}
            done, stopped = done + 1, stopped + 1
    for _ in paths[done:]:
        yield {"problem": "It was not read, since too many files before it had failed.", "is_passing": True}


def _lines(reader: int) -> Iterator[bytes]:
    pending = b""
    while select.select([reader], [], [], _SILENT_SECONDS)[0] and (data := os.read(reader, 2**20)):
        *lines, pending = (pending + data).split(b"\n")
        yield from lines


def _serve(describe: Callable[[str], Entry], paths: Sequence[str], writer: int, share: float) -> NoReturn:
    try:
        # A library that tries an optional import must not find an input of that name.
        sys.path[:] = filter(None, sys.path)
        warnings.simplefilter("ignore")
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000", "ascii")
        with open(writer, "wb") as pipe:
            for path in paths:
                seconds = min(_CPU_SECONDS + os.path.getsize(path) / _BYTES_PER_CPU_SECOND, _MAX_CPU_SECONDS)
                signal.setitimer(signal.ITIMER_PROF, max(seconds * share, _MIN_CPU_SECONDS))
                pipe.write(to_json(describe(path)) + b"\n")
                pipe.flush()
    finally:
        os._exit(0)
