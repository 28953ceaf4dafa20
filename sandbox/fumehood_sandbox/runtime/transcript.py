"""Gathers a cell's printed text and displays as they arrive, within the limits, whatever the guest sends."""

import codecs
import functools
import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from fumehood_sandbox.guest.frames import Frame, ProtocolError
from fumehood_sandbox.guest.layout import MAX_DISPLAY_BYTES, MAX_DISPLAYS
from fumehood_sandbox.result import Display, Output
from fumehood_sandbox.units import format_size

from .messages import Printed, strict_json

_new_decoder = functools.partial(codecs.getincrementaldecoder("utf-8"), "replace")


class Transcript:
    def __init__(self, limit: int) -> None:
        self.displays: list[Mapping[str, Any]] = []
        self.dropped = 0
        self._room, self._display_room = limit, MAX_DISPLAY_BYTES
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._decoders: dict[str, codecs.IncrementalDecoder] = defaultdict(_new_decoder)
        self._cut: set[str] = set()
        self._resuming: set[str] = set()

    def text(self, stream: str) -> str:
        if stream not in self._texts:
            return ""
        return "".join(self._texts[stream]) + self._decoders[stream].decode(b"", final=True)

    def add_output(self, message: Frame) -> Output:
        stream, data = Printed.read(message.fields).stream, message.body
        self._room -= len(data)
        if self._room < 0 or not data:
            raise ProtocolError("output outside the limit")
        if stream in self._resuming:
            # The tail may begin in the middle of a character.
            self._resuming.remove(stream)
            data = data[:3].lstrip(bytes(range(0x80, 0xC0))) + data[3:]
        self._texts[stream].append(self._decoders[stream].decode(data))
        return Output(stream, self._texts[stream][-1])

    def add_gap(self, message: Frame) -> Output:
        gap = Printed.read(message.fields)
        if gap.stream in self._cut:
            raise ProtocolError("a second gap in its output")
        self._cut.add(gap.stream)
        self._resuming.add(gap.stream)
        self._decoders[gap.stream].reset()
        self.dropped += gap.size
        self._texts[gap.stream].append(f"\n[... {format_size(gap.size)} of output dropped ...]\n")
        return Output(gap.stream, self._texts[gap.stream][-1])

    def add_display(self, message: Frame) -> Display | None:
        """None for a display that cannot be passed on as strict JSON."""
        self._display_room -= len(message.body)
        if self._display_room < 0 or len(self.displays) == MAX_DISPLAYS:
            raise ProtocolError("more displays than the limit")
        try:
            bundle = strict_json(message.body)
            # Only JSON types hold structures. They are rare, and may hide a number such as 1e999.
            kept = {
                kind: content
                for kind, content in bundle.items()
                if isinstance(content, str) or "json" in kind
            }
            json.dumps(
                [content for content in kept.values() if not isinstance(content, str)], allow_nan=False
            )
        except (ProtocolError, AttributeError, ValueError):
            return None
        if not kept:
            return None
        self.displays.append(kept)
        return Display(kept, message.fields.get("is_result") is True)
