"""Stores a snapshot as its difference from a newer one. It compares bytes, and never interprets them.

A delta is a line of JSON, and then the bytes that the newer file lacks.
"""

import bisect
import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Literal

from pydantic import BaseModel, NonNegativeInt, PositiveInt

_BLOCK = 2**14
_PIECE = 2**20
_NEAR = 2**17
_MISSES_BEFORE_FULL_SEARCH = 16
_SEARCHED_PER_BYTE = 8
_TAIL = 2**16


class DeltaError(Exception):
    """A delta is damaged or of a later format, or a file that it needs is gone."""


class _Header(BaseModel, frozen=True, defer_build=True):
    """The first line of a delta."""

    version: Literal[1]
    id: str
    base: str
    """The id of the newer file."""
    runs: list[tuple[bool, NonNegativeInt, PositiveInt]]
    """The file's parts: whether each is in the newer file or else after this line, its start and its size."""


def write(old: BinaryIO, new: BinaryIO, target: BinaryIO) -> None:
    """Write the delta from which `rebuild` makes `old` again."""
    runs: list[tuple[bool, int, int]] = []
    size, own = _size(old), 0
    for index, place in enumerate(places := _find_blocks(old, new)):
        length = min(_BLOCK, size - index * _BLOCK)
        is_shared, start = (False, own) if place is None else (True, place)
        own += 0 if is_shared else length
        if runs and runs[-1][0] == is_shared and runs[-1][1] + runs[-1][2] == start:
            _, start, before = runs.pop()
            length += before
        runs.append((is_shared, start, length))
    header = _Header(version=1, id=_id_of(old), base=_id_of(new), runs=runs)
    target.write(f"{header.model_dump_json()}\n".encode())
    target.writelines(_read(old, at * _BLOCK, _BLOCK) for at, place in enumerate(places) if place is None)


def rebuild(wanted: Path, others: Iterable[Path], target: BinaryIO) -> None:
    """Write the file that `wanted` stands for. It and the `others` are each a delta or a whole snapshot."""
    with contextlib.ExitStack() as files:
        versions: dict[str, _Version] = {}
        for path in others:
            with contextlib.suppress(OSError, ValueError):
                version = _Version(files.enter_context(path.open("rb")))
                versions.setdefault(version.id, version)
        try:
            version = _Version(files.enter_context(wanted.open("rb")))
            target.writelines(version.read(0, version.size, versions))
        except (ValueError, LookupError, RecursionError):
            raise DeltaError from None


class _Version:
    """One file of the chain, whole or a delta."""

    def __init__(self, file: BinaryIO) -> None:
        if _read(file, 0, 1) == b"{":
            file.seek(0)
            header = _Header.model_validate_json(file.readline())
            self.id, self._base, self._runs, self._own = header.id, header.base, header.runs, file.tell()
        else:
            self.id, self._base, self._runs, self._own = _id_of(file), "", [(False, 0, _size(file))], 0
        self._file, self._starts = file, [0, *itertools.accumulate(run[2] for run in self._runs)]
        self.size = self._starts[-1]

    def read(self, start: int, end: int, versions: dict[str, "_Version"]) -> Iterator[bytes]:
        while start < end:
            index = bisect.bisect_right(self._starts, start) - 1
            is_shared, place, _ = self._runs[index]
            place += start - self._starts[index]
            length = min(end, self._starts[index + 1], start + _PIECE) - start
            if is_shared:
                yield from versions[self._base].read(place, place + length, versions)
            elif len(piece := _read(self._file, self._own + place, length)) == length:
                yield piece
            else:
                raise DeltaError
            start += length


def _find_blocks(old: BinaryIO, new: BinaryIO) -> list[int | None]:
    """Return where in `new` each block of `old` is, or None.

    A block most likely follows the one before it. After a miss it is searched for, ever more rarely, and a
    find is followed back. So the time is linear, and a change costs at most about twice its size.
    """
    places: list[int | None] = []
    old_size, new_size = _size(old), _size(new)
    shift = misses = 0
    allowance = _SEARCHED_PER_BYTE * max(old_size, _PIECE)

    def is_at(start: int, shift: int) -> bool:
        return start + shift >= 0 and _read(old, start, _BLOCK) == _read(new, start + shift, _BLOCK)

    for start in range(0, old_size, _BLOCK):
        misses = 0 if is_at(start, shift) else misses + 1
        if misses.bit_count() == 1:
            # What follows the last change is as far from the end as it was.
            stretches = [(at - _NEAR, at + _NEAR) for at in (start + shift, start + new_size - old_size)]
            stretches += [(0, new_size)] * (misses >= _MISSES_BEFORE_FULL_SEARCH)
            block = _read(old, start, _BLOCK)
            for low, high in stretches if allowance > 0 else ():
                allowance -= high - low
                if (found := _search(new, block, max(low, 0), high)) is not None:
                    shift, misses, back = found - start, 0, len(places) - 1
                    while back >= 0 and places[back] is None and is_at(back * _BLOCK, shift):
                        places[back] = back * _BLOCK + shift
                        back -= 1
                    break
        places.append(None if misses else start + shift)
    return places


def _search(file: BinaryIO, block: bytes, low: int, high: int) -> int | None:
    for start in range(low, high, _PIECE):
        if (found := _read(file, start, min(_PIECE, high - start) + len(block)).find(block)) >= 0:
            return start + found
    return None


def _id_of(snapshot: BinaryIO) -> str:
    """Return a digest of the file's end, which in a zip archive has the checksums of what comes before."""
    size = _size(snapshot)
    return hashlib.sha256(b"%d %b" % (size, _read(snapshot, max(size - _TAIL, 0), _TAIL))).hexdigest()


def _read(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)


def _size(file: BinaryIO) -> int:
    return file.seek(0, os.SEEK_END)
