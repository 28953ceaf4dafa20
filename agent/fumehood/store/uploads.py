"""Files that were sent to a conversation, stored before any question needs them."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from fumehood_sandbox.result import File

from .conversation import Conversation
from .folders import CONTENTS, RecordError
from .reader import load
from .writer import Journal


class NotStoredError(RecordError):
    """The disk failed."""


def keep(journal: Journal, file: File, content: Path, turn: int) -> None:
    """One line holds the name and the hash, so a kill leaves the whole file or none."""
    with content.open("rb") as source:
        sha256 = journal.keep(source)
    journal.add("input", **asdict(file), sha256=sha256, path=None, turn=turn)
    if journal.is_broken:
        raise NotStoredError(f"{file.name} could not be stored.")


def add(conversation: Conversation, file: File, content: Path) -> None:
    """To a conversation that no agent holds. It takes the place of an input of that name."""
    with _changing(conversation) as journal:
        keep(journal, file, content, len(conversation.turns))


def remove(conversation: Conversation, name: str) -> None:
    """An upload that no question has had, from a conversation that no agent holds."""
    with _changing(conversation) as journal:
        journal.add("removal", name=name)
        if journal.is_broken:
            raise NotStoredError(f"{name} could not be removed.")


@contextlib.contextmanager
def _changing(conversation: Conversation) -> Iterator[Journal]:
    with contextlib.closing(Journal(conversation.folder)) as journal:
        journal.lock()
        journal.open()
        yield journal
        if conversation.inputs:
            _discard_unused(conversation, load(conversation.folder))


def _discard_unused(before: Conversation, after: Conversation) -> None:
    """Free the room of an upload that was replaced or removed before any question had it."""
    needed = {each.sha256 for each in after.inputs}
    needed |= {file.sha256 for turn in after.turns for file in turn.versions}
    needed |= {call.reply for cell in after.cells for call in cell.calls}
    for sha256 in filter(None, {each.sha256 for each in before.inputs} - needed):
        (after.folder / CONTENTS / sha256).unlink(missing_ok=True)
