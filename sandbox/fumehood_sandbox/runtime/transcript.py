"""Gathers the frames of a cell's output into items, in order and within the limits."""

import codecs
import contextlib
import functools
import json
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from fumehood_sandbox.guest.frames import Frame, ProtocolError
from fumehood_sandbox.guest.layout import (
    CHART_TEXTS_TYPE,
    MAX_DISPLAY_BYTES,
    MAX_DISPLAYS,
    MAX_PREVIEW_BYTES,
    TABLE_TYPE,
)
from fumehood_sandbox.items import (
    ChartItem,
    Item,
    Stream,
    display_item,
    is_picture,
    printed_items,
    result_item,
)
from fumehood_sandbox.result import Display, Output
from fumehood_sandbox.units import format_size

from .messages import ChartMessage, PrintedMessage, TableMessage, strict_json

_new_decoder = functools.partial(codecs.getincrementaldecoder("utf-8"), "replace")


class _Shown(NamedTuple):
    """A display, apart from the data that came in its bundle."""

    bundle: Mapping[str, Any]
    at: int | None
    """The position in `displays`, or None for a last expression that has only plain text beside its data."""
    table: Mapping[str, Any] | None
    texts: list[str]


class Transcript:
    """A cell's printed text and displays, whatever the guest sends."""

    def __init__(self, limit: int) -> None:
        self.displays: list[Mapping[str, Any]] = []
        self.dropped = 0
        self._room, self._preview_room = limit, MAX_PREVIEW_BYTES
        self._display_room, self._displays_left = MAX_DISPLAY_BYTES, MAX_DISPLAYS
        self._pieces: list[tuple[Stream, str] | _Shown] = []
        self._early: deque[_Shown | None] = deque()
        """The displays that overtook text, which the guest holds back once half of the limit is used."""
        self._result: _Shown | None = None
        self._decoders: dict[Stream, codecs.IncrementalDecoder] = defaultdict(_new_decoder)
        self._cut: set[str] = set()
        self._resuming: set[str] = set()

    def add_output(self, message: Frame) -> Output:
        """Keep and return printed text."""
        printed, data = PrintedMessage.read(message.fields), message.body
        if printed.is_preview:
            self._preview_room -= len(data)
        else:
            self._room -= len(data)
        if min(self._room, self._preview_room) < 0 or not data:
            raise ProtocolError("output outside the limit")
        if printed.is_preview:  # The line's final state follows, so this one is not kept.
            return Output(printed.stream, data.decode(errors="replace"))
        if printed.stream in self._resuming:
            # The tail may begin in the middle of a character.
            self._resuming.remove(printed.stream)
            data = data[:3].lstrip(bytes(range(0x80, 0xC0))) + data[3:]
        return self._print(printed.stream, self._decoders[printed.stream].decode(data))

    def add_gap(self, message: Frame) -> Output:
        """Keep and return the notice that the middle of a stream was dropped."""
        gap = PrintedMessage.read(message.fields)
        if gap.stream in self._cut:
            raise ProtocolError("a second gap in its output")
        self._cut.add(gap.stream)
        self._resuming.add(gap.stream)
        self._decoders[gap.stream].reset()
        self.dropped += gap.size
        return self._print(gap.stream, f"\n[... {format_size(gap.size)} of output dropped ...]\n")

    def add_display(self, message: Frame) -> Display | None:
        """Keep a display, and return its event. One that is not strict JSON is left out."""
        self._display_room -= len(message.body)
        self._displays_left -= 1
        if min(self._display_room, self._displays_left) < 0:
            raise ProtocolError("more displays than the limit")
        is_result = message.fields.get("is_result") is True
        shown = self._read(message.body, is_result)
        if message.fields.get("is_early") is True:
            self._early.append(shown)
        elif shown:
            self._pieces.append(shown)
        if is_result:
            self._result = shown
        return Display(shown.bundle, is_result) if shown and shown.at is not None else None

    def place_display(self) -> None:
        """Put the oldest display that came early after the text so far."""
        if not self._early:
            raise ProtocolError("a place for no display")
        if shown := self._early.popleft():
            self._pieces.append(shown)

    def finish(self, text: str | None) -> list[Item]:
        """Return the items. `text` is the value of the last expression, which comes last."""
        for stream, decoder in self._decoders.items():
            self._print(stream, decoder.decode(b"", final=True))
        own = self._result if self._result and text is not None and _is_text_of(self._result, text) else None
        items: list[Item] = []
        chunks: list[tuple[Stream, str]] = []
        for piece in (*self._pieces, *filter(None, self._early)):
            if not isinstance(piece, _Shown):
                chunks.append(piece)
            elif not piece.bundle:
                items += [*printed_items(chunks), ChartItem({}, piece.texts)]
                chunks = []
            elif piece.at is not None and (piece is not own or is_picture(piece.bundle)):
                items += [
                    *printed_items(chunks),
                    display_item(piece.bundle, piece.at, piece.table, piece.texts),
                ]
                chunks = []
        items += printed_items(chunks) if chunks else []
        if text is not None:
            items.append(
                result_item(text, self.displays, own.at if own else None, own.table if own else None)
            )
        return items

    def _print(self, stream: Stream, text: str) -> Output:
        if text:
            self._pieces.append((stream, text))
        return Output(stream, text)

    def _read(self, body: bytes, is_result: bool) -> _Shown | None:
        try:
            bundle = strict_json(body)
            # Only JSON types hold structures. They are rare, and may hide a number such as 1e999.
            kept = {kind: item for kind, item in bundle.items() if isinstance(item, str) or "json" in kind}
            json.dumps([item for item in kept.values() if not isinstance(item, str)], allow_nan=False)
        except (ProtocolError, AttributeError, ValueError):
            return None
        table, texts = None, []
        data, chart = kept.pop(TABLE_TYPE, None), kept.pop(CHART_TEXTS_TYPE, None)
        # With malformed data, the display is still worth its text or its picture.
        with contextlib.suppress(ProtocolError):
            table = vars(TableMessage.read(data.encode())) if isinstance(data, str) else None
            texts = ChartMessage.read(chart).texts if chart else []
        if not kept:  # A chart that was only saved sends its texts alone.
            return _Shown({}, None, None, texts) if texts else None
        if is_result and data and kept.keys() == {"text/plain"}:
            return _Shown(kept, None, table, texts)
        self.displays.append(kept)
        return _Shown(kept, len(self.displays) - 1, table, texts)


def _is_text_of(shown: _Shown, text: str) -> bool:
    """Return whether `text` is the display's plain text, which the worker cuts if it is long."""
    plain, (start, cut, _) = str(shown.bundle.get("text/plain", "")), text.partition("\n[... ")
    return plain.startswith(start) if cut else plain == text
