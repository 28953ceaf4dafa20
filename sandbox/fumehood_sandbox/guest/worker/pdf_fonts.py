"""Makes reportlab embed its standard fonts, and draw Chinese, Japanese and Korean text with them.

reportlab has no fallback from one font to another, and cannot embed the CFF outlines of our CJK font. So each
font is put together here from several, and the glyphs that a PDF uses are converted to TrueType.
"""
# reportlab has no public hooks for this.
# ruff: noqa: SLF001

import functools
import importlib.metadata
import io
import itertools
import os
import re
from importlib import resources
from typing import Any, NamedTuple

from .libraries import SIMPLIFIED_CHINESE, cjk_fonts

_STANDARD = re.compile(
    r"Times-(Roman|Bold|Italic|BoldItalic)|(Helvetica|Courier)(-Bold|-Oblique|-BoldOblique)?"
)
_CJK = re.compile("[\u2e80-\ud7ff\uf900-\ufaff\uff00-\uffef]")
_NEVER_FIRST = "，；：？！》〉”’…"
_EM = 1000
_SLANT = 0.2
# The CJK font has one weight, so a bold glyph is drawn several times, a little apart.
_BOLD_OFFSETS = ((-16, -10), (16, -10), (-16, 10), (16, 10))
_face_numbers = itertools.count(1)  # No two fonts of a PDF may have the same name.


def adapt_metrics(pdfmetrics: Any) -> None:
    """Replace Helvetica, Times and Courier when they are first used."""
    find = pdfmetrics.findFontAndRegister

    def find_embedded(name: str) -> Any:
        if not _STANDARD.fullmatch(str(name)):
            return find(name)
        # Not with `registerFont`, which would make the font its own bold and italic.
        return pdfmetrics._fonts.setdefault(name, _reportlab("ttfonts").TTFont(name, _Face(name)))

    pdfmetrics.findFontAndRegister = find_embedded


def adapt_truetype(ttfonts: Any) -> None:
    """Use our font for one that is not installed, such as SimHei, and for the two that it includes."""
    load, make_map = ttfonts.TTFontFace.__new__, ttfonts.makeToUnicodeCMap

    def load_or_replace(kind: type, file: Any = None, *_args: Any, **_kwargs: Any) -> Any:
        if isinstance(file, _Face):
            return file
        if isinstance(file, str | os.PathLike) and not _is_usable(ttfonts, os.fspath(file)):
            return _Face("Helvetica-Bold" if re.search(r"(?i)bold|bd\.", str(file)) else "Helvetica")
        return load(kind)

    ttfonts.TTFontFace.__new__ = load_or_replace
    # This map makes the text searchable. It must hold UTF-16, and reportlab writes code points.
    ttfonts.makeToUnicodeCMap = lambda *args: re.sub(
        r"(?<=<)\w{5,6}(?=>)", lambda code: chr(int(code[0], 16)).encode("utf-16-be").hex(), make_map(*args)
    )


def adapt_cid_fonts(cidfonts: Any) -> None:
    """Use our font for STSong-Light and its like, which are never embedded."""
    cidfonts.UnicodeCIDFont = lambda face, *_, **__: _reportlab("ttfonts").TTFont(face, _Face("Helvetica"))


def adapt_paragraphs(paragraph: Any) -> None:
    """Break the lines of CJK text between any two characters, but not before a punctuation mark."""
    set_up = paragraph.Paragraph._setup

    def set_up_wrapping(self: Any, *args: Any, **kwargs: Any) -> None:
        set_up(self, *args, **kwargs)
        if self.text and not self.style.wordWrap and _CJK.search(self.text):
            self.style = self.style.clone(self.style.name, wordWrap="CJK")

    paragraph.Paragraph._setup = set_up_wrapping
    for module in (paragraph, importlib.import_module("reportlab.lib.textsplit")):
        vars(module)["ALL_CANNOT_START"] += _NEVER_FIRST


def _reportlab(name: str) -> Any:
    return importlib.import_module(f"reportlab.pdfbase.{name}")


def _font_tools(name: str) -> Any:
    return importlib.import_module(f"fontTools.{name}")


def _is_usable(ttfonts: Any, path: str) -> bool:
    try:
        ttfonts.TTFOpenFile(path)[1].close()
    except ttfonts.TTFError:
        return False
    return os.path.realpath(path) not in cjk_fonts() and not re.search(r"DejaVuSans(-Bold)?\.ttf", path)


class _Source(NamedTuple):
    """A font that lends glyphs."""

    names: dict[int, str]
    glyphs: Any
    scale: float = 1


@functools.cache
def _standard_font(name: str) -> _Source:
    """Load the Type 1 font that reportlab ships for this standard name."""
    file = _reportlab("pdfmetrics").font2fnrMap[name.lower()]
    glyphs = (
        _font_tools("t1Lib").T1Font(str(resources.files("reportlab") / f"fonts/{file}.pfb")).getGlyphSet()
    )
    characters = {_font_tools("agl").toUnicode(glyph): glyph for glyph in glyphs}
    return _Source({ord(text): glyph for text, glyph in characters.items() if len(text) == 1}, glyphs)


@functools.cache
def _fallback_fonts() -> list[_Source]:
    """Load the CJK font, and matplotlib's for the letters and signs that it lacks."""
    path = "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"  # Importing matplotlib would take a second.
    paths = [*cjk_fonts(), str(importlib.metadata.distribution("matplotlib").locate_file(path))]
    fonts = [_font_tools("ttLib").TTFont(path, fontNumber=SIMPLIFIED_CHINESE) for path in paths]
    return [_Source(font.getBestCmap(), font.getGlyphSet(), _EM / font["head"].unitsPerEm) for font in fonts]


class _Face:
    """Stands in for reportlab's `TTFontFace`, whose names it follows."""

    subfontNameX, flags, stemV, defaultWidth = b"", 0, 80, 500
    bbox = (-250, -300, 1200, 1000)

    def __init__(self, standard: str) -> None:
        self.filename, self.name = standard, f"{standard}-{next(_face_numbers)}".encode()
        self.ascent, self.descent = _reportlab("_fontdata").ascent_descent[standard]
        self.capHeight, self.italicAngle = self.ascent, -12 if re.search("Italic|Oblique", standard) else 0
        # reportlab only asks `code in charToGlyph` and `charWidths.get(code, default)`.
        self.charToGlyph = self.charWidths = self
        self._widths: dict[int, int] = {}

    def __contains__(self, code: int) -> bool:
        return self._source(code) is not None

    def get(self, code: int, _default: int = 0) -> int:
        """Return a character's width."""
        if code not in self._widths:
            self._widths[code] = self._draw(code, _font_tools("pens.basePen").NullPen())
        return self._widths[code]

    getCharWidth = get

    def addSubsetObjects(self, *args: Any) -> Any:
        """Add a subset to a PDF, as reportlab does for any face."""
        return _reportlab("ttfonts").TTFontFace.addSubsetObjects(self, *args)

    def makeSubset(self, codes: list[int]) -> bytes:
        """Return a TrueType font in which byte N is the character `codes[N]`."""
        names = [".notdef", *(f"g{at}" for at in range(1, len(codes)))]
        outlines, metrics = {}, {}
        for name, code in zip(names, codes, strict=True):
            pen = _font_tools("pens.ttGlyphPen").TTGlyphPen(None)
            width = self._draw(code, _font_tools("pens.cu2quPen").Cu2QuPen(pen, 1, reverse_direction=True))
            outlines[name] = glyph = pen.glyph()
            glyph.recalcBounds(None)
            metrics[name] = width, glyph.xMin
        builder = _font_tools("fontBuilder").FontBuilder(_EM)
        builder.setupGlyphOrder(names)
        builder.setupCharacterMap({})
        table = _font_tools("ttLib.tables._c_m_a_p").CmapSubtable.newSubtable(6)
        table.platformID, table.platEncID, table.language, table.cmap = 1, 0, 0, dict(enumerate(names))
        builder.font["cmap"].tables = [table]
        builder.setupGlyf(outlines)
        builder.setupHorizontalMetrics(metrics)
        builder.setupHorizontalHeader(ascent=self.ascent, descent=self.descent)
        builder.setupNameTable({"psName": self.name.decode()})
        builder.setupPost(keepGlyphNames=False)
        builder.save(file := io.BytesIO())
        return file.getvalue()

    def _source(self, code: int) -> _Source | None:
        if code in (standard := _standard_font(self.filename)).names:
            return standard
        if chr(code).isascii():  # A control character is no reason to load the others.
            return None
        return next((font for font in _fallback_fonts() if code in font.names), None)

    def _draw(self, code: int, pen: Any) -> int:
        """Draw a character with a fontTools pen, and return its width. One that no font has is blank."""
        code = 0x20 if code == 0xA0 else code
        if not (source := self._source(code)):
            return self.defaultWidth
        is_plain = source is not _standard_font(self.filename)
        slant = _SLANT if is_plain and self.italicAngle else 0
        outline = _font_tools("pens.recordingPen").DecomposingRecordingPen(source.glyphs)
        (glyph := source.glyphs[source.names[code]]).draw(outline)
        for offset in _BOLD_OFFSETS if is_plain and "Bold" in self.filename else [(0, 0)]:
            matrix = source.scale, 0, slant * source.scale, source.scale, *offset
            outline.replay(_font_tools("pens.transformPen").TransformPen(pen, matrix))
        return round(float(glyph.width * source.scale))
