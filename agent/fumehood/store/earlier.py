"""Keeps a conversation's earlier snapshots, so that a branch gets the variables as they were.

Each is a file `earlier/N`, for the state after N turns. It holds only its `delta` from the snapshot that
replaced it, so it needs the newer ones, and the oldest can always go.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from fumehood_sandbox.errors import SnapshotError
from fumehood_sandbox.files.snapshots import read_manifest

from . import delta
from .conversation import EARLIER, SNAPSHOT
from .reader import read_labels
from .writer import link, replacing

MAX_SNAPSHOTS = 100
MAX_BYTES = 2**30
"""What the earlier snapshots of one conversation may take together."""


class EarlierSnapshots:
    """The earlier snapshots in one conversation's folder. Losing one costs only a replay."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._latest = folder / EARLIER, folder / SNAPSHOT

    @property
    def size(self) -> int:
        """The bytes that they take."""
        return sum(path.stat().st_size for path in self._paths().values())

    @contextlib.contextmanager
    def keeping_latest(self) -> Iterator[None]:
        """Keep the latest snapshot as an earlier one, if the block replaces it."""
        kept = None
        with contextlib.suppress(OSError):
            if (turns := _turns_of(self._latest)) is not None:
                # Whole at first, so that a branch finds it at every moment.
                link(self._latest, self._folder / str(turns))
                kept = self._folder / str(turns)
        try:
            yield
        except BaseException:
            if kept:
                kept.unlink(missing_ok=True)
            raise
        if kept:
            with contextlib.suppress(OSError), kept.open("rb") as old, self._latest.open("rb") as new:  # noqa: SIM117
                with replacing(kept) as file:
                    delta.write(old, new, file)

    def trim(self, room: Callable[[], int] | None) -> None:
        """Delete the oldest until the rest are within the limits, and leave as much `room` as they take."""
        paths, size = list(self._paths().values()), self.size
        while paths and (len(paths) > MAX_SNAPSHOTS or size > MAX_BYTES or (room and size >= room())):
            size -= paths[0].stat().st_size
            paths.pop(0).unlink()

    def copy_to(self, folder: Path, turns: int) -> None:
        """Give another conversation the snapshots of the first `turns` turns, the newest as its latest.

        This conversation may be saving meanwhile, so the files are linked first and then read.
        """
        other = EarlierSnapshots(folder)
        for source, target in [(self._latest, other._latest)] + [
            (path, other._folder / path.name) for path in self._paths().values()
        ]:
            with contextlib.suppress(OSError):
                link(source, target)
        other._go_back(turns)

    def clear(self) -> None:
        """Delete them all, and the latest too."""
        for folder in (self._folder, self._latest.parent):
            shutil.rmtree(folder, ignore_errors=True)

    def _go_back(self, turns: int) -> None:
        paths, latest = self._paths(), _turns_of(self._latest)
        if latest is None or latest > turns:
            wanted = max((each for each in paths if each <= turns), default=None)
            try:
                if wanted is None:
                    raise delta.DeltaError
                with replacing(self._latest) as file:
                    delta.rebuild(paths[wanted], [self._latest, *paths.values()], file)
            except (OSError, delta.DeltaError):
                self.clear()
                return
            latest = wanted
        for each, path in paths.items():
            if each >= latest:
                path.unlink()

    def _paths(self) -> dict[int, Path]:
        """Return the files by their counts of turns, the oldest first."""
        names = os.listdir(self._folder) if self._folder.is_dir() else []
        return {turns: self._folder / str(turns) for turns in sorted(map(int, filter(str.isdecimal, names)))}


def _turns_of(snapshot: Path) -> int | None:
    with contextlib.suppress(SnapshotError):
        if labels := read_labels(read_manifest(snapshot).labels):
            return labels.turns
    return None
