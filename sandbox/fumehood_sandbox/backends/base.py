"""What a backend provides: a confined Python process, and a byte stream to it."""

import math
import os
import socket
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from fumehood_sandbox.policy import Limits


@dataclass(frozen=True)
class Confinement:
    """What a backend could not enforce in full, and what the guest must do in its place."""

    partial: dict[str, str] = field(default_factory=dict)
    """From a protection's name to what holds instead."""
    rlimits: dict[str, int] = field(default_factory=dict)
    cores: list[int] = field(default_factory=list)
    in_pod: bool = False
    """The guest must close the network off, and find out which of the other limits hold."""
    fresh_until: float = math.inf
    """After this `time.monotonic()`, too little of its life is left to hand it out."""


class Lost(Exception):
    """The process has ended, and the backend knows why."""


class Process(Protocol):
    """Python, started with `payload.PYTHON_ARGUMENTS`. It ends when its stream closes."""

    confinement: Confinement

    def send(self, data: bytes) -> None:
        """Write to its stdin. Raises OSError once it has ended."""

    def receive(self) -> bytes:
        """Wait for more of its stdout. Once it has ended this is empty, or raises `Lost`."""

    def publish(self, names: list[str]) -> None:
        """Make these staged files appear in the inputs folder."""

    def last_words(self) -> str:
        """The end of its stderr."""

    def close(self) -> None:
        """End it and all that it started, and wake `send` and `receive`."""


class Backend(Protocol):
    name: str

    def prepare(self, *, rebuild: bool = False) -> str:
        """Build what is missing, and return its name."""

    def start(self, inputs: Path, limits: Limits) -> Process:
        """Start a sandbox whose inputs are staged in this folder."""

    def sweep(self) -> None:
        """Remove what dead owners left."""

    def close(self) -> None: ...


def writable_mounts(disk: int) -> dict[str, int]:
    """The disk limit, shared out. Each tmpfs has a size of its own, and together they must not pass it."""
    sixteenth = disk // 16 // 4096 * 4096
    return {"/mnt/data": 12 * sixteenth, "/tmp": 3 * sixteenth, "/dev/shm": sixteenth}


_streams: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def keep_from_forks(stream: socket.socket) -> None:
    """A forked child that held the stream open would keep the sandbox alive after its owner's death."""
    _streams.add(stream)


def _drop_streams() -> None:
    for stream in list(_streams):
        if stream.fileno() >= 0:
            os.close(stream.detach())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_streams)
