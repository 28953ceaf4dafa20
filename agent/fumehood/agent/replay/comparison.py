"""What differs between a cell as recorded and as it has run again."""

import difflib
import itertools
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

from fumehood.store.conversation import Cell, Conversation, StoredFile
from fumehood.store.writer import sha256_of
from fumehood_sandbox.errors import FileError
from fumehood_sandbox.result import Result, head_and_tail

# These differ between any two runs: a cell's number in the sandbox, and an object's address.
_INCIDENTAL = re.compile(r"(?<=<cell )\d+(?=>)|(?<= at 0x)[0-9a-f]{6,}(?=>)")
_STAMPED = (".pdf", ".svg")
_ARCHIVES = (".xlsx", ".xlsm", ".docx", ".pptx", ".ods", ".zip", ".npz")
_STAMPED_MEMBERS = ("docProps/core.xml", "meta.xml")
_COMPARED_LINES = 200
_SHOWN_LINES = 20
_SHOWN_CHARS = 300


@dataclass(frozen=True)
class Difference:
    what: str
    """`status`, `error`, `stdout`, `stderr`, `value`, `displays`, `charts` or `file`."""
    detail: str


class Comparison:
    def __init__(
        self, conversation: Conversation, open_output: Callable[[str], BinaryIO], hide: Callable[[str], str]
    ) -> None:
        self._conversation, self._open_output, self._hide = conversation, open_output, hide
        self.uncompared: dict[str, None] = {}
        """Files that hold the time of their making."""

    def of(self, old: Cell, new: Result) -> list[Difference]:
        found = []
        if old.status != new.status:
            found.append(Difference("status", f"it was {old.status}, and is now {new.status}"))
        texts = zip(_texts(old).items(), _texts(new).values(), strict=True)
        for (what, before), after in texts:
            before, after = _INCIDENTAL.sub("", before), _INCIDENTAL.sub("", self._hide(after))
            if before != after:
                found.append(Difference(what, _changed_lines(before, after)))
        before_charts, after_charts = _charts(old.displays), _charts(new.displays)
        if len(before_charts) != len(after_charts):
            found.append(Difference("charts", f"it showed {len(before_charts)}, and now {len(after_charts)}"))
        elif before_charts != after_charts:
            found.append(Difference("charts", "a picture is not the same"))
        return found + [Difference("file", detail) for detail in self._files(old, new)]

    def _files(self, old: Cell, new: Result) -> Iterator[str]:
        recorded = {file.name: file for file in old.files}
        for file in new.files:
            if not (before := recorded.pop(file.name, None)):
                yield f"{file.name} is new"
            elif not self._is_same(before):
                yield f"{file.name} has other content"
        yield from (f"{name} was not written" for name in recorded)

    def _is_same(self, before: StoredFile) -> bool:
        with self._open_output(before.name) as content:
            if sha256_of(content) == before.sha256:
                return True
            if before.name.lower().endswith(_STAMPED):
                self.uncompared[before.name] = None
                return True
            if not before.name.lower().endswith(_ARCHIVES):
                return False
            try:
                with self._conversation.open(before) as stored:
                    return _members(stored) == _members(content)
            except (FileError, zipfile.BadZipFile, ValueError, NotImplementedError, OSError):
                return False


def _members(archive: BinaryIO) -> dict[str, tuple[int, int]]:
    """From its directory alone: nothing untrusted is unpacked."""
    with zipfile.ZipFile(archive) as opened:
        members = opened.infolist()
    return {
        each.filename: (each.CRC, each.file_size) for each in members if each.filename not in _STAMPED_MEMBERS
    }


def _texts(cell: Cell | Result) -> dict[str, str]:
    shown = (
        str(each.get("text/markdown") or each.get("text/plain", ""))
        for each in cell.displays
        if not _charts([each])
    )
    return {
        "error": f"{cell.error.name}: {cell.error.message}" if cell.error else "",
        "stdout": cell.stdout,
        "stderr": cell.stderr,
        "value": cell.text or "",
        "displays": "\n".join(text for text in shown if text != cell.text),
    }


def _charts(displays: Iterable[Mapping[str, Any]]) -> list[object]:
    pictures = ((kind, each[kind]) for each in displays for kind in each if kind.startswith("image/"))
    return [kind if "svg" in kind else content for kind, content in pictures]


def _changed_lines(before: str, after: str) -> str:
    old, new = before.splitlines(), after.splitlines()
    start = next((at for at, pair in enumerate(itertools.zip_longest(old, new)) if pair[0] != pair[1]), 0)
    # Only a stretch, since difflib is quadratic.
    end = start + _COMPARED_LINES
    diff = list(difflib.unified_diff(old[start:end], new[start:end], n=0, lineterm=""))[2:]
    lines = [f"{line[0]} {line[1:]}" for line in diff if not line.startswith("@@")]
    shown = [head_and_tail(line, _SHOWN_CHARS) for line in lines[:_SHOWN_LINES]]
    return "\n".join(shown + ["..."] * (len(lines) > _SHOWN_LINES)) or "only in line ends"
