"""The charts of a cell, for a model that accepts images."""

import base64
from collections.abc import Callable

from fumehood_sandbox.result import Result

from .figures import unsaved_figures

MAX_IMAGES = 4
MAX_BYTES = 3 * 2**20
_SIGNATURES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg"}


def charts_of(code: str, result: Result, download: Callable[[str], bytes]) -> tuple[str, ...]:
    """As data URLs: the pictures that the cell saved, then those that it only showed."""
    saved = [
        file.name
        for file in result.files
        if file.name.lower().endswith((".png", ".jpg", ".jpeg")) and file.size <= MAX_BYTES
    ]
    pictures = [
        *map(download, saved[:MAX_IMAGES]),
        *(content for _, content in unsaved_figures(code, result)),
    ]
    return tuple(
        f"data:{kind};base64,{base64.b64encode(picture).decode()}"
        for picture in dict.fromkeys(pictures)
        for signature, kind in _SIGNATURES.items()
        if picture.startswith(signature) and len(picture) <= MAX_BYTES
    )[:MAX_IMAGES]
