"""Writes a document as PDF or Word, in a process of its own with limits on its time and memory.

The pictures come from untrusted code. Each is drawn anew there as a PNG of bounded size, by Typst, whose
decoders are memory-safe and see only an empty folder.
"""

import contextlib
import faulthandler
import importlib.util
import pickle
import struct
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.log import notice

from ..document.nodes import PAGE_WIDTH, Document, Figure, Listing, Node, Paragraph, Table, fitted

MAX_SECONDS = 120
_MAX_MEMORY = 2**30
_MAX_PIXELS = 25_000_000
_MAX_SIDE = 2000
_POINTS_PER_PIXEL = 0.72
_MAX_HEIGHTS = {"wide": 300, "tall": 560}
_MODULES = ("typst", "docx", "font_source_sans_pro", "noto_cjk_sans_otc")
_FORMATS = {
    "image/png": "png",
    "image/jpeg": "jpg",
    "image/gif": "gif",
    "image/webp": "webp",
    "image/svg+xml": "svg",
}
_running = threading.Lock()  # One at a time, so that a server needs only this much more memory.


def render(document: Document, format: str) -> bytes:
    """Return the document as `pdf` or `word`."""
    if not all(map(importlib.util.find_spec, _MODULES)):
        raise UsageError("PDF and Word need more packages. Run: pip install 'fumehood[report]'")
    advice = "Leave out its largest pictures and tables, or export it as HTML."
    with _running, tempfile.TemporaryDirectory() as folder:
        # -P keeps a docx.py in the user's folder from being imported.
        command = [sys.executable, "-P", "-m", __name__, format, folder]
        try:
            done = subprocess.run(
                command, input=pickle.dumps(document), capture_output=True, timeout=MAX_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise UsageError(f"Writing the report took more than {MAX_SECONDS} s. {advice}") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        notice(f"The report's writer ended with status {done.returncode}: {reason!r:.300}")
        raise UsageError(f"The report could not be written, perhaps for lack of memory. {advice}")
    return done.stdout


def _main(format: str, folder: Path) -> None:
    """Read a document from the parent on stdin, and write the file to stdout."""
    faulthandler.dump_traceback_later(MAX_SECONDS + 1, exit=True)  # In case the parent is gone.
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):  # The limit is lower already.
            resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))
    from . import pdf, word

    document: Document = pickle.load(sys.stdin.buffer)
    for figure in document.figures():
        _redraw(figure, folder)
    continued = document.labels["continued"]
    document.blocks = [list(_laid_out(nodes, continued)) for nodes in document.blocks]
    document.appendix = list(_laid_out(document.appendix, continued))
    sys.stdout.buffer.write(pdf.render(document, folder) if format == "pdf" else word.render(document))


def _redraw(figure: Figure, folder: Path) -> None:
    """Replace a figure's content by a PNG of our own and set its size, or drop it if it is no picture."""
    from docx.image.image import Image

    from . import pdf

    content, figure.content, side, media = figure.content, None, _MAX_SIDE, figure.media
    if not content:
        return
    with contextlib.suppress(Exception):  # It knows the headers of PNG, JPEG and GIF, and fails in many ways.
        header = Image.from_blob(content)
        if header.px_width * header.px_height > _MAX_PIXELS:
            return
        side, media = min(max(header.px_width, header.px_height), _MAX_SIDE), header.content_type
    if media in _FORMATS and (png := pdf.to_png(content, _FORMATS[media], side, folder)):
        width, height = struct.unpack(">II", png[16:24])
        most = _MAX_HEIGHTS["tall" if height > width else "wide"]
        scale = min(_POINTS_PER_PIXEL, PAGE_WIDTH / width, most / height)
        figure.content, figure.size = png, (width * scale, height * scale)


def _laid_out(nodes: Sequence[Node], continued: str) -> Iterator[Node]:
    """Yield nodes that fit a page: tables with their widths, and fallbacks for figures with no picture."""
    for node in nodes:
        match node:
            case Table():
                yield from fitted(node, continued)
            case Listing():
                yield replace(node, items=[list(_laid_out(item, continued)) for item in node.items])
            case Figure(content=None, fallback=[Table() as table]):
                yield from fitted(replace(table, caption=node.caption), continued)
            case Figure(content=None):
                yield from [Paragraph("note", node.caption), *node.fallback]
            case _:
                yield node


if __name__ == "__main__":
    _main(sys.argv[1], Path(sys.argv[2]))
