"""Finds a cell's pictures: those that it showed without saving them, and those to send to a model."""

import base64
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from fumehood_sandbox.guest.layout import PLOTLY_SUFFIX, PLOTLY_TYPE
from fumehood_sandbox.result import Result

_MAX_CHARTS = 4
_MAX_CHART_BYTES = 3 * 2**20
_SIGNATURES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg"}
_SUFFIXES = {"image/png": ".png", "image/jpeg": ".jpg", "image/gif": ".gif", "image/svg+xml": ".svg"}
CHART_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf", ".webp")
_PLOT_CALLS = re.compile(r"\b(savefig|show|close)\(")
_SAVE_AFTER_SHOW = re.compile(r"show\(\)[\s;]*(?:\w+\.)?savefig\(")
_COMMENT_LINES = re.compile(r"^\s*#.*", re.MULTILINE)


def unsaved_figures(code: str, result: Result) -> list[tuple[str, bytes]]:
    """Return the suffix and the content of each figure that the cell showed but did not save."""
    shown = list(dict.fromkeys(filter(None, map(_picture, result.displays))))
    files = sum(file.name.lower().endswith(CHART_SUFFIXES) for file in result.files)
    flags = _saved(code, len(shown), files)
    saved = {picture for picture, is_saved in zip(shown, flags, strict=True) if is_saved}
    return [
        figure for figure in dict.fromkeys(map(_figure, result.displays)) if figure and figure not in saved
    ]


def plotly_file(bundle: Mapping[str, Any]) -> bytes | None:
    """Return the content of the file for a displayed Plotly chart, or None for any other display."""
    if not isinstance(figure := bundle.get(PLOTLY_TYPE), dict):
        return None
    return json.dumps(figure, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def charts_of(code: str, result: Result, download: Callable[[str], bytes]) -> tuple[str, ...]:
    """Return the pictures for a model as data URLs: first those that the cell saved, then the others."""
    small = [file.name for file in result.files if file.size <= _MAX_CHART_BYTES]
    saved = [name for name in small if name.lower().endswith((".png", ".jpg", ".jpeg"))][:_MAX_CHARTS]
    pictures = [*map(download, saved), *(content for _, content in unsaved_figures(code, result))]
    return tuple(
        f"data:{kind};base64,{base64.b64encode(picture).decode()}"
        for picture in dict.fromkeys(pictures)
        for signature, kind in _SIGNATURES.items()
        if picture.startswith(signature) and len(picture) <= _MAX_CHART_BYTES
    )[:_MAX_CHARTS]


def _figure(bundle: Mapping[str, Any]) -> tuple[str, bytes] | None:
    return _picture(bundle) or ((PLOTLY_SUFFIX, content) if (content := plotly_file(bundle)) else None)


def _picture(bundle: Mapping[str, Any]) -> tuple[str, bytes] | None:
    for kind, suffix in _SUFFIXES.items():
        if isinstance(content := bundle.get(kind), str) and content:
            try:
                return suffix, content.encode() if suffix == ".svg" else base64.b64decode(content)
            except ValueError:
                continue
    return None


def _saved(code: str, shown: int, files: int) -> list[bool]:
    """Return for each shown figure whether it was saved too, judged by the order of the cell's calls.

    The bytes cannot tell, as size and margins differ. In doubt a chart is doubled, not lost.
    """
    flags, pending = [], False
    for call in _PLOT_CALLS.findall(_COMMENT_LINES.sub("", code)):
        if call == "show":
            flags.append(pending)
        pending = call == "savefig"
    if pending and len(flags) == shown > 0 and _SAVE_AFTER_SHOW.search(code):
        flags[-1] = True  # That saves the figure which was just shown.
    elif pending:
        # A figure that is still open is shown when the cell ends.
        flags.append(True)
    if flags and all(flags) and files >= shown:
        return [True] * shown
    if not pending and len(flags) + 1 == shown:
        flags.append(False)
    return flags if len(flags) == shown and sum(flags) <= files else [False] * shown
