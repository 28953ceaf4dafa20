"""JSON and files as replies."""

import os
from collections.abc import Iterator
from typing import Any, BinaryIO
from urllib.parse import quote

from starlette.background import BackgroundTask
from starlette.responses import JSONResponse, Response, StreamingResponse

from fumehood.tools.result import to_json

BINARY = "application/octet-stream"
BINARY_CONTENT = {"content": {BINARY: {"schema": {"type": "string", "format": "binary"}}}}
_CHUNK = 2**18


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        # In ASCII, since a cell can print half a surrogate pair, which UTF-8 cannot hold.
        return to_json(content).encode()


def download(file: BinaryIO, name: str) -> Response:
    """Takes the file over. Always an attachment of no known type, so that no browser runs what code wrote."""

    def chunks() -> Iterator[bytes]:
        with file:
            yield from iter(lambda: file.read(_CHUNK), b"")

    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name.rpartition('/')[2], safe='')}",
        "Content-Length": str(size),
    }
    return StreamingResponse(
        chunks(), headers=headers, media_type=BINARY, background=BackgroundTask(file.close)
    )
