"""The result of a cell, and the events that a cell emits while it runs."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from .items import ChartItem, FileItem, Item, TextItem, chart_summary, derive_items, is_result
from .units import format_size

MODEL_BUDGET = 8000
_MAX_LISTED_FILES = 30
_MIN_PART_CHARS = 200


@dataclass(frozen=True)
class CellError:
    """The reason why a cell failed."""

    name: str
    """The exception's class, such as `ValueError`, or the name of the limit or rule that stopped the cell."""
    message: str
    traceback: str = ""
    """The traceback as text. It is empty if there is none."""


@dataclass(frozen=True)
class File:
    """An input or output file of a sandbox."""

    name: str
    """The path relative to the sandbox's working folder. `Sandbox.download` takes this name."""
    size: int
    """The size in bytes."""


class _Outputs(list[Item]):
    """A result's items, with the fields that they stand for, so that `replace` cannot leave them stale."""

    fields: tuple[object, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of one cell. A cell that fails raises nothing, so check `ok` or `status`."""

    status: str
    """How the cell ended: `ok`, `error`, `timeout`, `out_of_memory`, `crashed`, `denied` or `cancelled`."""
    state: str = "kept"
    """What became of the variables: `kept`, `rolled_back` to the last checkpoint, or `lost`."""
    stdout: str = ""
    """What the cell printed to standard output. Of a line that was redrawn, it has the final state."""
    stderr: str = ""
    """What the cell printed to standard error, such as warnings."""
    text: str | None = None
    """The value of the cell's last expression as plain text, or None if it has no value."""
    error: CellError | None = None
    """Why the cell failed, or None if it did not."""
    displays: list[Mapping[str, Any]] = field(default_factory=list)
    """Rich outputs such as charts. As in Jupyter, each maps MIME types to content, and binary is base64."""
    files: list[File] = field(default_factory=list)
    """The files that this cell created or changed."""
    notes: list[str] = field(default_factory=list)
    """Remarks for the reader, such as that variables were lost or that a file could not be copied out."""
    dropped: int = 0
    """How many bytes were cut from the middle of the printed text, to stay within `limits.output`."""
    duration: float = 0.0
    """How long the cell ran, in seconds."""
    outputs: list[Item] = field(default_factory=list, repr=False)
    """All text, tables, charts and files, in the order in which they came. By default, from the fields."""

    def __post_init__(self) -> None:
        fields = self.stdout, self.stderr, self.displays, self.text, self.files
        items = self.outputs
        if not items or getattr(items, "fields", fields) != fields:
            items = derive_items(*fields[:4]) + [FileItem(file.name, file.size) for file in self.files]
        outputs = _Outputs(items)
        outputs.fields = fields
        object.__setattr__(self, "outputs", outputs)

    @property
    def ok(self) -> bool:
        """Whether the cell ran to its end without an error."""
        return self.status == "ok"

    def to_dict(self) -> dict[str, Any]:
        """Return the fields and `ok` as a dict that can be written as JSON."""
        return {"ok": self.ok, **asdict(self)}

    def for_model(self, *, max_chars: int = MODEL_BUDGET) -> str:
        """Return the result as text for a language model, with no binary content.

        Args:
            max_chars: The maximum length of the text. Long parts lose their middle.
        """
        value = [item for item in self.outputs if _source(item) == "result"]
        shown = list(_parts([item for item in self.outputs if _source(item) not in ("result", "file")]))
        error = self.error and (self.error.traceback or f"{self.error.name}: {self.error.message}")
        closing = [
            ("", "".join(_parts(value))),
            (f"[{self.status}]\n", error),
            ("[files written] ", list_files(self.files)),
            ("[note] ", " ".join(self.notes)),
        ]
        texts = ["\n".join(shown)] if shown else []
        texts += [label + text.rstrip() for label, text in closing if text and text.strip()]
        cut = _shorten_all(texts, max_chars - len(texts))
        if len(shown) > 1 and cut[0] != texts[0] and len(cut[0]) >= _MIN_PART_CHARS * len(shown):
            # There is room for some of each part, so a long print does not hide the table after it.
            cut[0] = "\n".join(_shorten_all(shown, len(cut[0]) - len(shown) + 1))
        return "\n".join(filter(None, cut)) or "[ok, no output]"[:max_chars]


@dataclass(frozen=True)
class Output:
    """The event for text that the running cell printed."""

    type: Literal["stdout", "stderr"]
    text: str
    """The next piece of text, which need not be a whole line."""


@dataclass(frozen=True)
class Display:
    """The event for rich output of the running cell, such as a chart or a table."""

    data: Mapping[str, Any]
    """The content by MIME type, as in `Result.displays`."""
    is_result: bool = False
    """Whether this is the value of the last expression, whose plain text is also `Result.text`."""
    type: Literal["display"] = "display"


@dataclass(frozen=True)
class Finished:
    """The last event of every cell, which carries its `Result`."""

    result: Result
    type: Literal["result"] = "result"
    number: int = field(default=0, kw_only=True, compare=False)
    """The cell's number in its sandbox, counted from 1 as in tracebacks. It is 0 if the cell was refused."""


CellEvent = Output | Display | Finished
"""Any event of a running cell. Tell them apart by their class or by `type`."""


def list_files(files: list[File]) -> str:
    """Format the names and sizes of files on one line. A long list ends with a count of the rest."""
    named = ", ".join(f"{file.name} ({format_size(file.size)})" for file in files[:_MAX_LISTED_FILES])
    return named + (f" and {len(files) - _MAX_LISTED_FILES} more" if len(files) > _MAX_LISTED_FILES else "")


def head_and_tail(text: str, limit: int) -> str:
    """Shorten a text to `limit` characters by replacing its middle with a note of how much was cut."""
    if len(text) <= limit:
        return text
    marker = "\n[... {:,} characters cut ...]\n"
    kept = limit - len(marker.format(len(text)))
    if kept < 2:
        return text[: max(limit, 0)]
    return text[: kept - kept // 2] + marker.format(len(text) - kept) + text[-(kept // 2) :]


def _source(item: Item) -> str:
    """Return where an item came from: `stdout`, `stderr`, `display`, `result` or `file`."""
    if isinstance(item, TextItem):
        return item.stream
    if is_result(item):
        return "result"
    return "file" if isinstance(item, FileItem) else "display"


def _parts(items: list[Item]) -> Iterator[str]:
    """Yield a model's text for each run of items from one source."""
    previous = ""
    for source, run in itertools.groupby(items, _source):
        if text := ("\n" if source == "display" else "").join(filter(None, map(_text_of, run))).rstrip():
            needs_label = source == "stderr" or (source, previous) == ("stdout", "stderr")
            yield f"[{source}]\n{text}" if needs_label else text
            previous = source


def _text_of(item: Item) -> str:
    if not isinstance(item, ChartItem):
        return getattr(item, "text", "")
    if summary := chart_summary(item.data):
        return f"[an interactive chart was shown to the user]\n{summary}"
    return "[an image was shown to the user]" if item.data else ""


def _shorten_all(texts: list[str], budget: int) -> list[str]:
    """Fit texts into a budget by cutting only the long ones, so that prints cannot crowd out the error."""
    cut = list(texts)
    for done, index in enumerate(sorted(range(len(texts)), key=lambda i: len(texts[i]))):
        cut[index] = head_and_tail(texts[index], budget // (len(texts) - done))
        budget -= len(cut[index])
    return cut
