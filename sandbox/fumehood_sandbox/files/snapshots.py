"""Reads and writes the snapshot file: a zip archive of a manifest, files, and the guest's state.

The state is the guest's own pickle, which the host only ever copies. Members are named by number, so no name
from a snapshot becomes a path.
"""

import contextlib
import functools
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from pydantic import BaseModel, NonNegativeInt

from fumehood_sandbox.errors import SnapshotError, UsageError

from .inputs import Input, PathLike

VERSION = 1
STATE = "state"
PIECE = 2**20
"""The bytes that are copied at a time."""
_MANIFEST = "manifest.json"
_MAX_MANIFEST = 64 * 2**20
# What zipfile and pydantic raise for bytes that are not as they were written.
_DAMAGE = (zipfile.BadZipFile, EOFError, KeyError, ValueError, RuntimeError)


@dataclass(frozen=True)
class Snapshot:
    """A sandbox's saved variables and files. Pass it, or its path, as the `snapshot` of a new sandbox."""

    path: Path
    size: int
    """The size of the file, in bytes."""
    skipped: list[str]
    """The names of the variables that could not be kept."""

    def __fspath__(self) -> str:
        return str(self.path)


class SavedFile(BaseModel, frozen=True, defer_build=True):
    """An input or an output in a snapshot."""

    name: str
    size: NonNegativeInt
    path: str | None = None
    """Where on the host an input came from, for the file rules."""


class _Versioned(BaseModel, frozen=True, defer_build=True):
    """The part of the manifest that every format has."""

    version: int = VERSION


class Manifest(_Versioned, frozen=True):
    """What a snapshot holds, and who made it with what."""

    created: str
    owner: str
    role: str | None
    permissions: dict[str, Any]
    """What the policy allowed into the sandbox, for the session to compare with its own."""
    labels: dict[str, Any]
    """The notes of whoever stores the snapshot."""
    python: str
    libraries: dict[str, str]
    cells: NonNegativeInt
    inputs: list[SavedFile]
    has_inputs: bool
    """Whether the inputs' content is here. If not, whoever restores the snapshot attaches them."""
    outputs: list[SavedFile]
    skipped: dict[str, str]
    """Why each variable that is missing could not be kept."""
    state: Literal["kept", "rolled_back", "lost"]
    notes: list[str]
    """With `state`, what the next cell's result has yet to report."""
    env: dict[str, str] = {}
    """The environment variables that the caller gave to the sandbox."""
    contexts: dict[str, tuple[str, str]] = {}
    """The language and the first folder of each context that the caller created, by its id."""


class SnapshotWriter:
    """Adds the members of a snapshot. It calls `check` with the size so far, which may raise."""

    def __init__(self, archive: zipfile.ZipFile, check: Callable[[int], None]) -> None:
        self._archive, self._check = archive, check
        self._size = 0

    @contextlib.contextmanager
    def member(self, name: str) -> Iterator[Callable[[bytes], None]]:
        """Provide a function that appends to a new member."""
        with self._archive.open(name, "w", force_zip64=True) as member:

            def write(data: bytes) -> None:
                self._size += len(data)
                self._check(self._size)
                member.write(data)

            yield write

    def add_file(self, kind: Literal["inputs", "outputs"], number: int, content: IO[bytes]) -> None:
        """Add the content of the manifest's input or output with this index."""
        with self.member(f"{kind}/{number}") as write:
            while data := content.read(PIECE):
                write(data)

    def add_manifest(self, manifest: Manifest) -> None:
        """Add the manifest."""
        with self.member(_MANIFEST) as write:
            write(manifest.model_dump_json(indent=1).encode())


@contextlib.contextmanager
def writing(path: Path, check: Callable[[int], None]) -> Iterator[SnapshotWriter]:
    """Provide a writer. The file appears whole when the block ends, or else an older one stays as it was."""
    try:
        if path.exists() and not path.is_file():
            raise SnapshotError(f"{path} is a folder or a device. Give the snapshot a file's name.")
        descriptor, draft = tempfile.mkstemp(".part", f"{path.name}.", path.parent)
        try:
            with open(descriptor, "wb") as file, zipfile.ZipFile(file, "w") as archive:
                yield SnapshotWriter(archive, check)
            check(os.path.getsize(draft))
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise SnapshotError(
            f"Cannot write the snapshot {path.name}: {error.strerror}. Check its folder, and the free space."
        ) from None


class SnapshotReader:
    """An open snapshot. Its members raise `SnapshotError` when they turn out to be damaged."""

    def __init__(self, path: PathLike) -> None:
        self.path = checked_path(path)
        if not self.path.is_file():
            raise SnapshotError(f"There is no snapshot {self.path.name}. Check the path.")
        with self._damage_reported(), contextlib.ExitStack() as undo:
            self._archive = undo.enter_context(zipfile.ZipFile(self.path))
            # Compressed members could unpack to any size.
            if any(member.compress_type != zipfile.ZIP_STORED for member in self._archive.infolist()):
                raise ValueError
            self.manifest = self._read_manifest()
            self.state_size = self._archive.getinfo(STATE).file_size
            inputs = self.manifest.inputs if self.manifest.has_inputs else []
            for kind, files in (("inputs", inputs), ("outputs", self.manifest.outputs)):
                for number, file in enumerate(files):
                    if self._archive.getinfo(f"{kind}/{number}").file_size != file.size:
                        raise ValueError
            undo.pop_all()

    @property
    def inputs(self) -> list[Input]:
        """The inputs whose content is here. They have yet to pass the file rules."""
        return [
            Input(file.name, file.size, functools.partial(self.read, f"inputs/{number}"), origin=file.path)
            for number, file in enumerate(self.manifest.inputs if self.manifest.has_inputs else [])
        ]

    def read(self, name: str) -> Iterator[bytes]:
        """Yield a member in pieces. Its checksum is tested ahead of the last."""
        with self._damage_reported(), self._archive.open(name) as member:
            while data := member.read(PIECE):
                yield data

    def close(self) -> None:
        """Close the file."""
        self._archive.close()

    def _read_manifest(self) -> Manifest:
        with self._archive.open(_MANIFEST) as member:
            text = member.read(_MAX_MANIFEST)
        if (version := _Versioned.model_validate_json(text).version) > VERSION:
            raise SnapshotError(
                f"The snapshot {self.path.name} has format {version}, from a later fumehood. "
                "Upgrade fumehood to open it."
            )
        return Manifest.model_validate_json(text)

    @contextlib.contextmanager
    def _damage_reported(self) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            raise SnapshotError(f"You may not read the snapshot {self.path.name}. Check its owner.") from None
        except (OSError, *_DAMAGE):
            raise SnapshotError(
                f"{self.path.name} is damaged, or is not a snapshot. Use another, or run the code again."
            ) from None


def read_manifest(path: PathLike) -> Manifest:
    """Return a snapshot's manifest, without reading the rest."""
    with contextlib.closing(SnapshotReader(path)) as reader:
        return reader.manifest


def checked_path(path: PathLike) -> Path:
    """Return the absolute path of a snapshot, or raise `UsageError` for what is no path."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise UsageError(f"A snapshot needs the path of a file, not {path!r:.60}.")
    return Path(os.path.expanduser(path)).absolute()
