"""Keeps the events of one piece of work, so that any number of clients can read them at their own pace."""

import asyncio
import contextlib
import secrets
import tempfile
import threading
import weakref
from dataclasses import dataclass
from typing import IO, Any

from fumehood.tools.result import to_json
from fumehood_sandbox import paths

from .errors import ApiError

MEMORY_BYTES = 2**18
"""A log that grows past this moves to a file that has no name, and so ends with the process."""


@dataclass(frozen=True)
class LoggedEvent:
    """An event, as it is sent."""

    id: str
    """The name of the log and the position after this event, where a client that has it goes on."""
    type: str
    json: str


class EventLog:
    """The events so far, a line each. Only `add` is safe on other threads than the event loop's."""

    def __init__(self) -> None:
        self._name, self._loop = secrets.token_hex(6), asyncio.get_running_loop()
        self._changed, self._lock = asyncio.Event(), threading.Lock()
        self._file: IO[bytes] | None = None
        self._tail = bytearray()
        self.size = 0
        self.has_ended = False
        self.refusal: ApiError | None = None
        """The error that ended the work before its first event."""

    def add(self, event: dict[str, Any]) -> None:
        """Append an event, unless the log has ended. It never waits for a reader."""
        line = f"{event['type']} {to_json(event)}\n".encode()
        with self._lock:
            if self.has_ended:
                return
            self._tail += line
            self.size += len(line)
            if len(self._tail) > MEMORY_BYTES:
                self._move_to_file()
            self._loop.call_soon_threadsafe(self._wake_readers)

    def end(self, last: dict[str, Any] | ApiError | None = None) -> None:
        """Append any last event. An error becomes an `error` event, or the `refusal` of an empty log."""
        if isinstance(last, dict):
            self.add(last)
        elif last and self.size:
            self.add(last.to_event())
        else:
            self.refusal = last
        with self._lock:
            self.has_ended = True
        self._wake_readers()

    def position_after(self, id: str) -> int | None:
        """Return where to go on after the event with this id, or None if it is not of this log."""
        name, _, digits = id.partition("-")
        if name != self._name or not (digits.isascii() and digits.isdigit() and len(digits) < 20):
            return None
        position = int(digits)
        return position if 0 < position <= self.size and self._read(position - 1, 1) == b"\n" else None

    async def position_of(self, number: int) -> int:
        """Return the position of the event with this number, from 0, or else the end of the log."""
        position = 0
        while number and position < self.size:
            events = (await self.read(position))[0][:number]
            number, position = number - len(events), self.position_after(events[-1].id) or self.size
        return position

    async def wait(self, position: int = 0) -> bool:
        """Wait for an event at this position, and return False if the log ends without one."""
        while position >= self.size and not self.has_ended:
            await self._changed.wait()
        return position < self.size

    async def read(self, position: int) -> tuple[list[LoggedEvent], int]:
        """Return one or more events from a position that has one, and the position after them."""
        data = bytearray(piece := self._read(position, MEMORY_BYTES))
        await asyncio.sleep(0)  # A reader who is far behind must not hold up the server.
        while b"\n" not in piece:
            data += (piece := self._read(position + len(data), MEMORY_BYTES))
        events = []
        for line in data.split(b"\n")[:-1]:
            position += len(line) + 1
            events.append(LoggedEvent(f"{self._name}-{position}", *line.decode().split(" ", 1)))
        return events, position

    def _read(self, position: int, most: int) -> bytes:
        with self._lock:
            in_file = self.size - len(self._tail)
            if not self._file or position >= in_file:
                return bytes(self._tail[position - in_file : position - in_file + most])
            self._file.seek(position)
            return self._file.read(min(most, in_file - position))

    def _move_to_file(self) -> None:
        # With a full disk they stay in memory, where the policy's caps on steps and output bound them.
        with contextlib.suppress(OSError):
            if not self._file:
                self._file = tempfile.TemporaryFile(buffering=0, dir=paths.home())  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.seek(self.size - len(self._tail))
            del self._tail[: self._file.write(self._tail)]

    def _wake_readers(self) -> None:
        self._changed.set()
        self._changed.clear()
