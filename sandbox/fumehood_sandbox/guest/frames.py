"""The wire format between the host, the supervisor and the worker. See docs/internals/sandbox.md."""

import json
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

HOST_MARKER = b"fumehood"
MAX_HEADER = 64 * 2**10
MAX_BODY = 32 * 2**20
# Below the size at which malloc maps fresh memory, which would cost more than reading a small frame.
CHUNK = 64 * 2**10

_PREFIX = struct.Struct("!8sII")
_STRICT_JSON = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


class ProtocolError(Exception):
    """The other side sent something that is not a valid frame."""


class Frame(NamedTuple):
    """One message: its kind, its JSON fields and a body of bytes."""

    kind: str
    fields: dict[str, Any]
    body: bytes = b""

    def encode(self, marker: bytes = HOST_MARKER) -> bytes:
        """Return the frame as bytes, starting with `marker`."""
        header = json.dumps([self.kind, self.fields]).encode()
        return _PREFIX.pack(marker, len(header), len(self.body)) + header + self.body


def frame(kind: str, body: bytes = b"", /, **fields: Any) -> Frame:
    """Build a frame whose fields are the keyword arguments."""
    return Frame(kind, fields, body)


def to_json(value: object) -> bytes:
    """Encode a value as strict JSON. Lone surrogates, which no reader accepts, become question marks."""
    return _STRICT_JSON.encode(value).encode(errors="replace")


class Decoder:
    """Splits a byte stream into frames. It refuses an oversized frame before buffering it."""

    def __init__(self, marker: bytes = HOST_MARKER) -> None:
        self._marker = marker
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        """Add bytes, and yield each complete frame. Bad bytes raise only after the frames before them."""
        self._buffer += data
        return self._drain(self._buffer)

    def _drain(self, buffer: bytearray) -> Iterator[Frame]:
        while len(buffer) >= _PREFIX.size:
            marker, header_size, body_size = _PREFIX.unpack_from(buffer)
            if marker != self._marker or header_size > MAX_HEADER or body_size > MAX_BODY:
                raise ProtocolError("bytes that are not a frame")
            body = _PREFIX.size + header_size
            end = body + body_size
            if len(buffer) < end:
                break
            parsed = _parse(buffer[_PREFIX.size : body], bytes(buffer[body:end]))
            del buffer[:end]
            yield parsed


def _parse(header: bytearray, body: bytes) -> Frame:
    try:
        match json.loads(header.decode()):
            case [str(kind), dict(fields)]:
                return Frame(kind, fields, body)
    except (ValueError, RecursionError):
        pass
    raise ProtocolError("a frame with a malformed header")
