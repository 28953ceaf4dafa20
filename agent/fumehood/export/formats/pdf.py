"""Typesets a document with Typst. The fixed template reads it as JSON, so text stays text."""

import dataclasses
import functools
import importlib.resources
import json
from pathlib import Path
from typing import Any, cast

import typst

from ..document.nodes import Document, text_of

_PICTURE = b"""
#set page(width: auto, height: auto, margin: 0pt, fill: white)
#let picture = image.with(read("picture", encoding: none), format: sys.inputs.format)
#context {
  let (width, height) = measure(picture())
  let scale = int(sys.inputs.side) * 1pt / calc.max(width, height)
  picture(width: calc.max(width * scale, 1pt), height: calc.max(height * scale, 1pt), fit: "stretch")
}
"""


def render(document: Document, folder: Path) -> bytes:
    """Return the PDF of a document that is laid out. `folder` is empty, and all that Typst can read."""

    def as_file(picture: bytes) -> str:
        (folder / (name := f"{id(picture)}.png")).write_bytes(picture)
        return name

    data = {**vars(document), "name": text_of(document.title)}
    text = json.dumps(
        data,
        default=lambda each: vars(each) if dataclasses.is_dataclass(each) else as_file(each),
        ensure_ascii=False,
    )
    template = (importlib.resources.files(__package__) / "pdf.typ").read_bytes()
    # A file's name may hold half a surrogate pair.
    (folder / "document.json").write_bytes(text.encode(errors="replace"))
    return _compile(template, folder)


def to_png(content: bytes, format: str, side: int, folder: Path) -> bytes | None:
    """Draw a picture with `side` pixels along its longer side, or return None if it cannot be read."""
    (folder / "picture").write_bytes(content)
    inputs = {"format": format, "side": str(side)}
    try:
        return _compile(_PICTURE, folder, format="png", ppi=72, sys_inputs=inputs)
    except RuntimeError:
        return None


def _compile(source: bytes, folder: Path, **options: Any) -> bytes:
    return cast(bytes, typst.Compiler(source, root=folder, font_paths=_fonts()).compile(**options))


@functools.cache
def _fonts() -> typst.Fonts:
    """Return the fonts from our wheels. Without the host's own, a report looks the same anywhere."""
    folders = [str(importlib.resources.files(name)) for name in ("font_source_sans_pro", "noto_cjk_sans_otc")]
    return typst.Fonts(include_system_fonts=False, font_paths=folders)
