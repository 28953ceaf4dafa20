"""Where conversations are kept: a folder each, found by id, and locked while one process writes to it."""

import contextlib
import itertools
import json
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from fumehood_sandbox import paths
from fumehood_sandbox.errors import UsageError

VERSION = 1
RECORD = "record.jsonl"
CONTENTS = "contents"
LAST = "last"
_ID = re.compile(r"[0-9a-f]{12}")
_START_OF_ID = re.compile(r"[0-9a-f]{4,12}")


class RecordError(UsageError):
    """A conversation is missing, in use, damaged, or from a later release."""


class InUseError(RecordError):
    """Another agent or process holds the conversation."""


def root() -> Path:
    return paths.home().absolute() / "conversations"


def new_id() -> str:
    return secrets.token_hex(6)


def is_id(text: str) -> bool:
    return bool(_ID.fullmatch(text))


def folders() -> list[Path]:
    """The most recently written first."""
    times = {}
    for record in root().glob(f"*/{RECORD}"):
        with contextlib.suppress(FileNotFoundError):
            if _ID.fullmatch(record.parent.name):
                times[record.parent] = record.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)


def find(name: str, *, caller: str | None = None) -> Path:
    """By id, the start of one, or `last`; never by path. With `caller`, no other's conversation exists."""
    if not isinstance(name, str):
        raise RecordError(f"A conversation's id is text, not {type(name).__name__}.")
    wanted = name.strip().lower()
    found: Iterator[Path] = iter(())
    if wanted == LAST:
        found = iter(folders())
    elif _ID.fullmatch(wanted):
        found = filter(lambda folder: (folder / RECORD).is_file(), [root() / wanted])
    elif _START_OF_ID.fullmatch(wanted):
        found = (record.parent for record in root().glob(f"{wanted}*/{RECORD}"))
    own = (folder for folder in found if caller is None or _caller_of(folder) == caller)
    matches = list(itertools.islice(own, 1 if wanted == LAST else 2))
    if len(matches) > 1:
        raise RecordError(f"Several conversations begin with {wanted}. Give more of the id.")
    if not matches and wanted == LAST:
        raise RecordError("No conversation is stored yet. `fumehood ask` and `fumehood chat` store theirs.")
    if not matches:
        whose = "" if caller is None else f" of {caller}"
        raise RecordError(f"There is no conversation {name!r:.200}{whose}. `fumehood history` lists them.")
    return matches[0]


def entries(folder: Path) -> Iterator[dict[str, Any]]:
    """The record's lines, of which the first describes it. A last line that a kill cut short is left out."""
    path, number = folder / RECORD, 0
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    entry = json.loads(line)
                except (ValueError, RecursionError):
                    if not line.endswith(b"\n") and number > 1:
                        return
                    entry = None
                if number == 1:
                    _check_version(path, entry)
                if not isinstance(entry, dict):
                    raise damage(folder, number)
                yield entry
    except OSError as error:
        raise RecordError(f"Cannot read {path}: {error.strerror}.") from None
    if not number:
        _check_version(path, None)


def damage(folder: Path, line: int) -> RecordError:
    return RecordError(
        f"Line {line} of {folder / RECORD} is damaged. Restore it, or delete the conversation."
    )


def lock(folder: Path) -> filelock.BaseFileLock:
    """Held until it is released, or its process dies."""
    held = filelock.FileLock(folder / "lock", mode=0o600, thread_local=False)
    try:
        held.acquire(timeout=0)
    except filelock.Timeout:
        raise InUseError(f"The conversation {folder.name} is open elsewhere. Close it there first.") from None
    except OSError as error:
        raise RecordError(f"Cannot write to {folder}: {error.strerror}.") from None
    return held


def delete(folder: Path, announce: Callable[[], None] = lambda: None) -> None:
    """`announce` is called once nothing else holds it, and can still prevent the deletion by raising."""
    held = lock(folder)
    try:
        announce()
        # The record goes last, so that a deletion which is cut short can be seen, and repeated.
        if (folder / CONTENTS).exists():
            shutil.rmtree(folder / CONTENTS)
        (folder / RECORD).unlink(missing_ok=True)
    finally:
        held.release()
    shutil.rmtree(folder, ignore_errors=True)


def _caller_of(folder: Path) -> object:
    # Of any version, so that a later one is refused for what it is.
    with contextlib.suppress(OSError, ValueError, AttributeError), (folder / RECORD).open("rb") as file:
        return json.loads(file.readline()).get("caller")
    return None


def _check_version(path: Path, first: object) -> None:
    version = (
        first.get("version") if isinstance(first, dict) and first.get("kind") == "conversation" else None
    )
    if type(version) is not int:
        raise RecordError(f"{path} is not the record of a conversation. `fumehood history` lists those.")
    if version > VERSION:
        raise RecordError(
            f"{path} has format version {version}, and this fumehood reads up to {VERSION}. Upgrade fumehood."
        )
