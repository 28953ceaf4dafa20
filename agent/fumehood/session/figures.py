"""Finding the pictures that a cell showed and did not save."""

import base64
import re
from collections.abc import Callable, Mapping
from typing import Any

from fumehood_sandbox.result import Result

MAX_IMAGES = 4
MAX_BYTES = 3 * 2**20
_SIGNATURES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg"}
_SUFFIXES = {"image/png": ".png", "image/jpeg": ".jpg", "image/gif": ".gif", "image/svg+xml": ".svg"}
_CHART_FILES = (".png", ".jpg", ".jpeg", ".svg", ".pdf", ".webp")
_PLOT_CALLS = re.compile(r"\b(savefig|show|close)\(")
_COMMENT_LINES = re.compile(r"^\s*#.*", re.MULTILINE)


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


def unsaved_figures(code: str, result: Result) -> list[tuple[str, bytes]]:
    """Each as a suffix and its content."""
    shown = list(dict.fromkeys(filter(None, map(_picture, result.displays))))
    files = sum(file.name.lower().endswith(_CHART_FILES) for file in result.files)
    return [
        picture for picture, saved in zip(shown, _saved(code, len(shown), files), strict=True) if not saved
    ]


def _picture(bundle: Mapping[str, Any]) -> tuple[str, bytes] | None:
    for kind, suffix in _SUFFIXES.items():
        if isinstance(content := bundle.get(kind), str) and content:
            try:
                return suffix, content.encode() if suffix == ".svg" else base64.b64decode(content)
            except ValueError:
                continue
    return None


def _saved(code: str, shown: int, files: int) -> list[bool]:
    """Which of the shown figures were saved too, judged by the order of the cell's calls.

    The bytes cannot tell, as size and margins differ. In doubt a chart is doubled, not lost.
    """
    flags, pending = [], False
    for call in _PLOT_CALLS.findall(_COMMENT_LINES.sub("", code)):
        if call == "show":
            flags.append(pending)
        pending = call == "savefig"
    if pending:
        # A figure that is still open is shown when the cell ends.
        flags.append(True)
    if flags and all(flags) and files >= shown:
        return [True] * shown
    if not pending and len(flags) + 1 == shown:
        flags.append(False)
    return flags if len(flags) == shown and sum(flags) <= files else [False] * shown
