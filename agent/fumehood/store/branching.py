"""Copies a conversation's first turns into a new one. Files are shared as hard links, where the disk can."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fumehood_sandbox.errors import FileError

from . import reader
from .conversation import CONTENTS, TITLE, Conversation
from .writer import ConversationWriter, link


def copy_turns(source: Conversation, writer: ConversationWriter, turns: int, with_waiting: bool) -> None:
    """Fill a new record with the first `turns` turns, and their files.

    `with_waiting` also takes the inputs that were attached for the next turn.
    """
    writer.copy(_entries_of(source.folder, turns, with_waiting))
    writer.add("branch", conversation=source.id, turns=turns)
    if writer.is_broken:
        return
    for sha256 in reader.read_conversation(writer.folder).contents:
        with contextlib.suppress(FileError), source.open_content(sha256, sha256) as content:
            link(Path(content.name), writer.folder / CONTENTS / sha256)
    if source.title:
        link(source.folder / TITLE, writer.folder / TITLE)


def _entries_of(folder: Path, turns: int, with_waiting: bool) -> Iterator[dict[str, Any]]:
    """Yield the lines that belong to those turns. Some were written after a later turn had begun."""
    begun = last_cell = 0
    has_input: dict[str, bool] = {}
    for entry in reader.read_entries(folder):
        begun += entry["kind"] == "question"
        match entry["kind"]:
            case "conversation":
                is_kept = False
            case "session" | "branch":
                is_kept = True  # A later session may have narrowed the role.
            case "input":
                is_kept = has_input[entry["name"]] = entry.get("turn", 0) < turns + with_waiting
                if entry.get("path"):
                    entry["path"] = os.path.normpath(folder / entry["path"])
            case "hash" | "removal":
                is_kept = has_input.get(entry["name"], False)
            case "columns":
                is_kept = begun < turns
            case "check":
                is_kept = entry["turn"] < turns
            case "cell":
                last_cell = entry["number"] if (is_kept := begun <= turns) else last_cell
            case "table":
                is_kept = entry["cell"] <= last_cell
            case _:
                is_kept = begun <= turns
        if is_kept:
            yield entry
