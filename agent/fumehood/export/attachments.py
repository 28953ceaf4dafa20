"""The pictures and files that go with a report. Their names and content are untrusted."""

import base64
import contextlib
import hashlib
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import nh3

from fumehood.session.figures import unsaved_figures
from fumehood.store.conversation import Cell, Conversation, StoredFile, Turn
from fumehood_sandbox.errors import FileError
from fumehood_sandbox.guest.layout import PLOTLY_SUFFIX, PLOTLY_TYPE

from . import charts
from .text import one_line, visible

PICTURES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".svg": "image/svg+xml",
    PLOTLY_SUFFIX: PLOTLY_TYPE,
}
# Web pages and programs are excluded, as they would be opened outside the report's content security policy.
DOCUMENTS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet", ".xlsx", ".docx", ".pptx", ".pdf")
MAX_BYTES = 50 * 2**20
_MAX_TABLE_CHARS = 200_000
_TABLE_TAGS = {"table", "caption", "thead", "tbody", "tfoot", "tr", "th", "td"}
_TEXT_TAGS = {"p", "br", "b", "i", "sub", "sup"}
_SPANS = {"colspan", "rowspan"}


@dataclass(eq=False)
class Attachment:
    """A file or picture that the conversation produced."""

    number: int
    name: str
    size: int
    content: bytes | None = None
    """None for a file that the report names but does not include."""
    step: int | None = None
    is_placed: bool = False
    """Whether the picture is shown already. It is embedded once, however often an answer links to it."""
    outline: charts.Outline | None = None
    """What an interactive chart holds, for where it cannot be drawn."""

    @property
    def suffix(self) -> str:
        """The file name's extension, in lower case."""
        return suffix_of(self.name)

    @property
    def is_picture(self) -> bool:
        """Whether it is a picture whose content is included."""
        return self.suffix in PICTURES and self.content is not None

    @property
    def is_interactive(self) -> bool:
        """Whether it is a Plotly chart, which only a browser can draw."""
        return self.suffix == PLOTLY_SUFFIX

    @property
    def address(self) -> str:
        """The content as a data URL."""
        return data_url(self.suffix, self.content or b"")


class Attachments:
    """Collects a report's files. It includes pictures and named documents, up to `MAX_BYTES` in all."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._bytes_left = MAX_BYTES
        self._answers = "\n".join(unquote(turn.answer.text) for turn in conversation.turns if turn.answer)
        self._outlines = charts.outlines(conversation.cells)
        self.all: list[Attachment] = []
        self.latest_by_name: dict[str, Attachment] = {}

    def add(self, turn: Turn, cells: Mapping[int, Cell]) -> list[Attachment]:
        """Add a turn's files and figures, and return them. `cells` holds the turn's cells by step number."""
        start = len(self.all)
        steps: dict[str, int] = {}
        stored = {file.sha256 for file in turn.files}
        shown: list[tuple[str, bytes, int]] = []
        for step, cell in cells.items():
            steps |= {file.sha256: step for file in cell.files}
            for suffix, content in unsaved_figures(cell.code, cell.result):
                steps[digest := hashlib.sha256(content).hexdigest()] = step
                # A turn that has an answer already lists these figures among its files.
                if not turn.answer and digest not in stored:
                    shown.append((f"step-{step}-figure-{len(shown) + 1}{suffix}", content, step))
        for file in sorted(turn.files, key=lambda file: steps.get(file.sha256, 0)):
            self._append(file.name, file.size, self._read(file), steps.get(file.sha256))
        for name, content, step in shown:
            self._append(name, len(content), content if len(content) <= self._bytes_left else None, step)
        return self.all[start:]

    def _read(self, file: StoredFile) -> bytes | None:
        suffix = suffix_of(file.name)
        is_named = file.name in self._answers
        if file.size <= self._bytes_left and (suffix in PICTURES or (suffix in DOCUMENTS and is_named)):
            with contextlib.suppress(FileError), self._conversation.open(file) as stored:
                return stored.read()
        return None

    def _append(self, name: str, size: int, content: bytes | None, step: int | None) -> None:
        self._bytes_left -= len(content or b"")
        outline = self._outlines.get(content or b"")
        self.all.append(Attachment(len(self.all) + 1, one_line(name), size, content, step, outline=outline))
        self.latest_by_name[name] = self.all[-1]


def suffix_of(name: str) -> str:
    """Return a file name's extension in lower case."""
    return PLOTLY_SUFFIX if name.lower().endswith(PLOTLY_SUFFIX) else posixpath.splitext(name)[1].lower()


def data_url(suffix: str, content: bytes) -> str:
    """Return content as a data URL, with the media type of a picture if the suffix is one."""
    kind = PICTURES.get(suffix, "application/octet-stream")
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def as_file(attachment: Attachment) -> bytes:
    """Return an attachment's bytes to save. An SVG is wrapped as an image, so that its scripts cannot run."""
    if attachment.suffix != ".svg":
        return attachment.content or b""
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" width="800" height="500" viewBox="0 0 800 500">'
        f'<image width="800" height="500" href="{attachment.address}"/></svg>'
    ).encode()


def sanitized_table(bundle: Mapping[str, Any]) -> str | None:
    """Return a display's HTML table without styles, links or scripts, or None if it has no table."""
    html = bundle.get("text/html")
    if not isinstance(html, str) or len(html) > _MAX_TABLE_CHARS or "<table" not in html:
        return None
    return nh3.clean(
        visible(html), tags=_TABLE_TAGS | _TEXT_TAGS, attributes={"*": set(), "th": _SPANS, "td": _SPANS}
    ).strip()
