"""The interface of a backend, and the helpers that the backends share."""

import math
import os
import socket
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from fumehood_sandbox.files.datasets import Dataset
from fumehood_sandbox.policy import Limits

NOBODY = 65534
CPU_PERIOD = 100_000
STDERR_TAIL = 4000


@dataclass(frozen=True)
class Confinement:
    """The limits that a backend could not enforce in full, and what the guest must do instead."""

    partial: dict[str, str] = field(default_factory=dict)
    """The protections that are only partial, each with a description of what holds."""
    rlimits: dict[str, int] = field(default_factory=dict)
    cores: list[int] = field(default_factory=list)
    cgroup: dict[str, int] = field(default_factory=dict)
    """The limits that the guest must look for in its cgroup, and report as partial if they are not there."""
    in_pod: bool = False
    """Whether the guest must block the network itself, and find out which other limits hold."""
    fresh_until: float = math.inf
    """The `time.monotonic()` after which the sandbox is too near its deadline for a pool to hand out."""


class ProcessLost(Exception):
    """The sandbox's process has ended, and the message says why."""


class Process(Protocol):
    """A confined Python, started with `payload.PYTHON_ARGUMENTS`. It ends when its stream closes."""

    confinement: Confinement

    def send(self, data: bytes) -> None:
        """Write to the process's stdin. Raise OSError if it has ended."""

    def receive(self) -> bytes:
        """Wait for more of the process's stdout. Once it has ended, return b"" or raise `ProcessLost`."""

    def publish(self, names: list[str]) -> None:
        """Make these staged files appear in the inputs folder."""

    def stderr_tail(self) -> str:
        """Return the end of the process's stderr."""

    def close(self) -> None:
        """End the process and all that it started, and wake any waiting `send` or `receive`."""


class Backend(Protocol):
    """Starts sandboxes in one way, such as in containers or in pods."""

    name: str

    def prepare(self, *, rebuild: bool = False) -> str:
        """Build the image or environment if it is missing, and return its name."""

    def start(self, inputs: Path, limits: Limits, datasets: Sequence[Dataset] = ()) -> Process:
        """Start a sandbox whose inputs are staged in this folder, and cover what each dataset withholds."""

    def sweep(self) -> None:
        """Remove the sandboxes whose owners have died."""

    def close(self) -> None:
        """Close the connection to the engine or cluster."""


def writable_mounts(disk: int) -> dict[str, int]:
    """Divide the disk limit between the writable folders, each of which is a tmpfs of its own size."""
    sixteenth = disk // 16 // 4096 * 4096
    return {"/mnt/data": 12 * sixteenth, "/tmp": 3 * sixteenth, "/dev/shm": sixteenth}


def root_cause(error: BaseException) -> BaseException:
    """Return the first exception in the chain that led to `error`."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error


_streams: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def close_in_forks(stream: socket.socket) -> None:
    """Close the stream in every forked child, which would keep the sandbox alive after its owner died."""
    _streams.add(stream)


def _drop_streams() -> None:
    for stream in list(_streams):
        if stream.fileno() >= 0:
            os.close(stream.detach())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_streams)
