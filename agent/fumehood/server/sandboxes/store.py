"""Keeps sandboxes and their snapshots on disk, each in a folder of the same form.

A folder holds a record, the inputs, and a snapshot file of everything else. No file is ever changed in place,
so copies share theirs through hard links, and an input is written only once.
"""

import collections
import contextlib
import hashlib
import os
import secrets
import shutil
import time
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from fumehood.policy.caller import Caller
from fumehood.utils.stored_json import StoredJson, StoreError, write_private
from fumehood_sandbox.files import cleanup
from fumehood_sandbox.files.snapshots import SavedFile
from fumehood_sandbox.log import notice
from fumehood_sandbox.runtime.runner import Runner

Kind = Literal["sandbox", "snapshot"]
MIN_SIZE = 64 * 2**10
"""The least that a sleeping sandbox or a snapshot counts as, so that the quota bounds their number."""
_PREFIXES: dict[Kind, str] = {"sandbox": "sb_", "snapshot": "sn_"}
_RECORD, _STATE, _CURRENT = "record.json", "state.snapshot", "current"


class Record(BaseModel, frozen=True):
    """What the server knows of a sandbox or a snapshot without opening it."""

    version: int = 1
    owner: str
    role: str | None
    created: str
    source: str | None = None
    """The id of the sandbox or snapshot of which this is a copy."""
    is_disposable: bool = False
    """Whether a model opened it, and may have forgotten it."""
    env: dict[str, str] = {}
    backend: str = ""
    partial_limits: dict[str, str] = {}
    description: str = ""
    inputs: list[SavedFile] = []
    has_state: bool = False
    skipped: list[str] = []
    problem: str | None = None
    """Why the latest save failed, if it did."""


class Stored:
    """The folder of one sandbox or snapshot. Its methods wait for the disk, and may raise `OSError`."""

    def __init__(self, folder: Path, record: Record) -> None:
        self.folder, self.record, self.id = folder, record, folder.name
        self.kind: Kind = "snapshot" if self.id.startswith(_PREFIXES["snapshot"]) else "sandbox"
        self.state = folder / _STATE
        self.size, self.last_used = 0, time.time()
        self.is_current = False
        """Whether the folder holds all that the sandbox has done."""
        self.is_paused = False
        """Whether requests are refused rather than wake it. Whoever pauses it stores that fact."""

    @property
    def owner(self) -> Caller:
        """The caller who made it, with the role under which it was last saved."""
        return Caller(self.record.owner, self.record.role)

    def input_path(self, name: str) -> Path:
        """Return the file that holds an input. No caller's name becomes a path."""
        return self.folder / f"input-{hashlib.sha256(name.encode()).hexdigest()[:32]}"

    def has_input(self, file: SavedFile) -> bool:
        """Return whether the content of an input is here, and has its size."""
        return (path := self.input_path(file.name)).is_file() and path.stat().st_size == file.size

    def create(self) -> None:
        """Make the folder of a sandbox that is still empty. The first `update` writes its record."""
        self.folder.mkdir(mode=0o700)
        self.mark_current()

    def copy_from(self, source: "Stored") -> None:
        """Make the folder as a copy of another."""
        self.folder.mkdir(mode=0o700)
        for path in [source.state, *(source.input_path(file.name) for file in source.record.inputs)]:
            with contextlib.suppress(FileNotFoundError):  # Opening the copy reports the damage.
                _link(path, self.folder / path.name)
        if source.is_current:
            self.mark_current()
        self._write(self.record)

    def keep_inputs(self, runner: Runner) -> None:
        """Add the inputs that have been attached since the last call."""
        known = set(self.record.inputs)
        inputs = [SavedFile(name=each.name, size=each.size, path=each.origin) for each in runner.input_copies]
        for file in inputs:
            if file not in known or not self.has_input(file):
                _link(runner.staged / file.name, self.input_path(file.name))
        self.update(inputs=inputs)

    def update(self, **fields: Any) -> None:
        """Change fields of the record."""
        if (record := self.record.model_copy(update=fields)) != self.record:
            self._write(record)
        self.measure()

    def note_problem(self, problem: str) -> None:
        """Keep the reason why a save failed. If the disk is full, it lasts only as long as the server."""
        self.record = self.record.model_copy(update={"problem": problem})
        with contextlib.suppress(OSError):
            self._write(self.record)

    def measure(self) -> None:
        """Bring `size` up to date."""
        state = self.state.stat().st_size if self.state.exists() else 0
        self.size = state + sum(file.size for file in self.record.inputs)

    def mark_current(self) -> None:
        """Note that the folder holds everything. On a full disk this fails, which is the safe side."""
        if not self.is_current:
            self.is_current = True
            with contextlib.suppress(OSError):
                (self.folder / _CURRENT).touch(mode=0o600)

    def mark_behind(self) -> None:
        """Note that the sandbox is about to change. This removes a file, so it works on a full disk."""
        if self.is_current:
            (self.folder / _CURRENT).unlink(missing_ok=True)
            self.is_current = False

    def touch(self, when: float) -> None:
        """Set the time from which the retention period counts."""
        self.last_used = when
        with contextlib.suppress(OSError):
            os.utime(self.folder / _RECORD, (when, when))

    def delete(self) -> None:
        """Delete the folder. The record goes first, and the next start removes a folder that has none."""
        (self.folder / _RECORD).unlink(missing_ok=True)
        cleanup.remove_scratch(self.folder)

    def _write(self, record: Record) -> None:
        write_private(self.folder / _RECORD, record.model_dump_json(indent=1))
        self.record = record


class SandboxStore:
    """An index of the folders under `root`, by owner. Once it is loaded, use it only on the event loop."""

    def __init__(self, root: Path, retention: float) -> None:
        self.root, self.retention = root, retention
        self.counts = collections.Counter[Kind]()
        self._owned = collections.defaultdict[str, dict[str, Stored]](dict)
        self._bytes = _Totals()
        self._disposable = _Totals()

    def load(self) -> None:
        """Read every record, and remove what a killed server left unfinished."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = []
        for folder in self.root.glob("s[bn]_*/"):
            try:
                if stored := _load(folder):
                    found.append(stored)
                else:
                    cleanup.remove_scratch(folder)
            except (StoreError, OSError) as error:
                notice(str(error))
                if folder.stat().st_mtime < time.time() - self.retention:
                    cleanup.remove_scratch(folder)
        for stored in sorted(found, key=lambda each: each.last_used):
            self.add(stored)

    def new(self, kind: Kind, record: Record) -> Stored:
        """Return an entry with a new id. It has no folder yet."""
        return Stored(self.root / f"{_PREFIXES[kind]}{secrets.token_hex(12)}", record)

    def add(self, stored: Stored) -> None:
        """Put an entry into the index."""
        self._owned[stored.record.owner][stored.id] = stored
        self.counts[stored.kind] += 1
        self.recount(stored)

    def remove(self, stored: Stored) -> None:
        """Take an entry out of the index."""
        if self._owned[stored.record.owner].pop(stored.id, None):
            self.counts[stored.kind] -= 1
            self.recount(stored)

    def recount(self, stored: Stored, *, is_awake: bool = False) -> None:
        """Bring the totals up to date with an entry. One that is awake is left out of them."""
        is_counted = not is_awake and stored.id in self._owned[stored.record.owner]
        size = max(stored.size, MIN_SIZE) * is_counted
        self._bytes.set(stored, size)
        self._disposable.set(stored, size * stored.record.is_disposable)

    def get(self, owner: str, id: str) -> Stored | None:
        """Return the owner's entry of this id. Another's gives None, so ids cannot be probed."""
        return self._owned[owner].get(id)

    def of(self, owner: str, kind: Kind) -> list[Stored]:
        """Return the owner's sandboxes or snapshots, oldest first."""
        found = (each for each in self._owned[owner].values() if each.kind == kind)
        return sorted(found, key=lambda each: each.record.created)

    def size_of(self, owner: str) -> int:
        """Return what the owner's snapshots and sleeping sandboxes count as."""
        return self._bytes.sums[owner]

    def surplus(self, owner: str, quota: int, wanted: Container[str]) -> Stored | None:
        """Return the disposable sandbox that has slept longest, if such take over half of the quota."""
        sleeping = self._disposable.sizes[owner]
        if self._disposable.sums[owner] <= (quota if len(sleeping) == 1 else quota // 2):
            return None
        return next((each for each in sleeping if each.id not in wanted), None)

    def everything(self) -> Iterator[Stored]:
        """Yield the entries of all owners."""
        for owned in list(self._owned.values()):
            yield from list(owned.values())


class _Totals:
    """Keeps a sum of sizes for each owner, so that no request has to add them up."""

    def __init__(self) -> None:
        self.sums = collections.Counter[str]()
        self.sizes = collections.defaultdict[str, dict[Stored, int]](dict)
        """What each entry adds to the sum, in the order in which they were set."""

    def set(self, stored: Stored, size: int) -> None:
        owner = stored.record.owner
        self.sums[owner] += size - self.sizes[owner].pop(stored, 0)
        if size:
            self.sizes[owner][stored] = size


def _load(folder: Path) -> Stored | None:
    remedy = "Restore it from a backup, or delete its folder."
    if not (record := StoredJson(folder / _RECORD, Record, version=1, remedy=remedy).read()):
        return None
    for draft in folder.glob("*/"):
        cleanup.remove_scratch(draft)
    for draft in folder.glob("*.part"):
        draft.unlink()
    stored = Stored(folder, record)
    stored.last_used, stored.is_current = (folder / _RECORD).stat().st_mtime, (folder / _CURRENT).exists()
    stored.measure()
    return stored


def _link(source: Path, target: Path) -> None:
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:  # Another file system, or one without hard links.
        shutil.copyfile(source, target)
