"""Reads, filters and verifies an audit log in constant memory, while others may be writing to it."""

import codecs
import contextlib
import hashlib
import json
import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NoReturn, Self

from fumehood_sandbox.errors import FileError, UsageError

from . import chain, locking

Record = dict[str, Any]
_BLOCK = 2**16
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_MAX_TORN_LINES = 100


class LogReader:
    """Reads a log up to the size that it had when it was opened."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise FileError(f"The audit log {path} is not a file. Check the path.")
            self._file = path.open("rb")
        except OSError as error:
            raise FileError(f"Cannot read the audit log {path}: {error.strerror}. Check the path.") from None
        descriptor = self._file.fileno()
        self._size = os.fstat(descriptor).st_size
        with contextlib.suppress(OSError):  # A copy may be on a file system without locks.
            locking.lock(descriptor)  # So that a write in progress is not taken for a torn one.
            self._size = os.fstat(descriptor).st_size
            locking.unlock(descriptor)
        os.lseek(descriptor, 0, os.SEEK_SET)

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def lines(self, start: int = 0) -> Iterator[bytes]:
        """Yield lines without their endings. One that is too long for a record becomes a placeholder."""
        at = self._file.seek(start)
        while line := self._file.readline(min(chain.MAX_LINE, self._size - at)):
            at += len(line)
            if len(line) < chain.MAX_LINE:
                yield _strip_line(line)
                continue
            while line and not line.endswith(b"\n"):
                at += len(line := self._file.readline(min(_BLOCK, self._size - at)))
            yield b"[too long]"

    def start_of_last(self, count: int, is_wanted: Callable[[bytes], bool]) -> int:
        """Return the offset of the last `count` wanted lines, reading backwards only as far as that."""
        at, partial = self._size, b""
        while at:
            end, at = at, max(at - _BLOCK, 0)
            self._file.seek(at)
            block = self._file.read(end - at) + partial[: chain.MAX_LINE]
            start = at + len(block) + 1
            partial, *whole = block.split(b"\n")
            for line in reversed(whole):
                start -= len(line) + 1
                count -= is_wanted(_strip_line(line))
                if not count:
                    return start
        return 0


def _parse(line: bytes) -> Record | None:
    """Return the record in a line, or None if it holds none."""
    try:
        record = _from_json(line.decode())
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or not all(isinstance(record.get(key), str) for key in ("time", "kind")):
        return None
    return record if type(record.get("v")) is int else None


def _check_version(record: Record, path: Path) -> None:
    if record["v"] > chain.VERSION:
        raise FileError(f"{path} holds records of format {record['v']}. Upgrade fumehood to read them.")


def _strip_line(line: bytes) -> bytes:
    return line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


_from_json = json.JSONDecoder(parse_constant=_refuse).decode


@dataclass
class RecordFilter:
    """Selects records by their fields and their time."""

    fields: Mapping[str, Sequence[str]]
    """Each of these fields must have one of its values."""
    since: str | None = None
    until: str | None = None
    last: int | None = None
    unreadable: int = 0
    """How many of the lines that were read are neither records nor interrupted writes."""

    def select(self, log: LogReader) -> Iterator[Record]:
        """Yield the matching records, oldest first."""
        start = log.start_of_last(self.last, lambda line: self._matches(_parse(line))) if self.last else 0
        for line in log.lines(start):
            if not line.strip():
                continue
            if not (record := _parse(line)):
                self.unreadable += bool(chain.seal_of(line)) or not chain.could_be_torn(line)
                continue
            _check_version(record, log.path)
            if self._matches(record):
                yield record

    def _matches(self, record: Record | None) -> bool:
        if record is None:
            return False
        if record.get("what") == "tool":  # A denial names its tool as the subject.
            record = record | {"tool": record.get("subject")}
        return (
            (self.since is None or record["time"] >= self.since)
            and (self.until is None or record["time"] < self.until)
            and all(record.get(name) in values for name, values in self.fields.items())
        )


def parse_time(text: str) -> str:
    """Convert a date, a time or an age to the time format of records, which sorts as text."""
    with contextlib.suppress(ValueError, OverflowError, OSError):
        if unit := _SECONDS.get(text[-1:].lower()):
            when = datetime.now(UTC) - timedelta(seconds=abs(float(text[:-1])) * unit)
        else:
            when = datetime.fromisoformat(text)
        return when.astimezone(UTC).isoformat(timespec="milliseconds")
    raise UsageError(
        f"{text!r} is not a time. Write a date (2026-03-01), a time (2026-03-01T14:30, local unless it "
        "ends in Z or an offset), or an age (30m, 12h, 7d)."
    )


@dataclass
class Verification:
    """The result of checking a log's hash chain."""

    records: int = 0
    """How many records are intact, up to the first problem."""
    head: str = chain.NO_HASH
    """The hash of the last intact record."""
    torn: int = 0
    """How many lines were left unfinished by interrupted writes."""
    torn_lines: list[int] = field(default_factory=list)
    """The numbers of the first hundred such lines."""
    saved_head_line: int | None = None
    bad_line: int | None = None
    problem: str | None = None

    def fail(self, line: int, problem: str) -> Self:
        """Record the first problem, and return the verification."""
        self.bad_line, self.problem = line, problem
        return self


class _TornLines:
    """A run of unfinished lines. The record after them must hold their hash."""

    def __init__(self, first_line: int) -> None:
        self.first_line, self.count, self.digest = first_line, 0, hashlib.sha256()

    def add(self, line: bytes) -> None:
        """Add the next unfinished line."""
        self.digest.update(b"\n" + line if self.count else line)
        self.count += 1

    def accept(self, found: Verification) -> None:
        """Count these lines as an interrupted write, and not as tampering."""
        found.torn += self.count
        room = _MAX_TORN_LINES - len(found.torn_lines)
        found.torn_lines += range(self.first_line, self.first_line + min(self.count, room))


def verify(log: LogReader, saved_head: str | None = None) -> Verification:
    """Check a log's hash chain, and that it still holds `saved_head` if one is given."""
    found = Verification(saved_head_line=0 if saved_head == chain.NO_HASH else None)
    torn: _TornLines | None = None
    for number, line in enumerate(log.lines(), 1):
        seal = chain.seal_of(line)
        record = _parse(line)
        if not seal and not record and chain.could_be_torn(line):
            torn = torn or _TornLines(number)
            torn.add(line)
            continue
        if not seal or not record:
            return found.fail(number, "it is not a record as fumehood writes them, in UTF-8")
        if chain.hash_of(line) != seal.hash:
            return found.fail(number, "its content does not match its hash, so it was changed")
        _check_version(record, log.path)
        if torn and (record["kind"] != "torn" or record.get("sha256") != torn.digest.hexdigest()):
            return found.fail(torn.first_line, "it is cut short, and not as an interrupted write left it")
        if not torn and record["kind"] == "torn":
            return found.fail(number, "the unfinished line that it accounts for was removed")
        if seal.prev != found.head:
            why = (
                "records were removed, added, moved or rewritten" if found.records else "the start is missing"
            )
            return found.fail(number, f"it does not follow what is before it, so {why}")
        if torn:
            torn.accept(found)
        found.records, found.head, torn = found.records + 1, seal.hash, None
        if seal.hash == saved_head:
            found.saved_head_line = number
    if torn:
        torn.accept(found)
    if saved_head and found.saved_head_line is None:
        found.problem = (
            "no record has the saved head, so the log was cut short or rewritten, or is another file"
        )
    return found
