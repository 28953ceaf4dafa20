"""Tells a file's format from its content, since exports often have the wrong extension, and reads it."""

import importlib
import re

from ..report import TableError
from . import Reading, Sheet
from .decoding import read_text
from .delimited import read_delimited
from .records import is_json_lines, read_json, unwrap_text
from .sources import Source, check_expansion, open_zip

_SIGNATURES = {
    "parquet": rb"PAR1",
    "arrow": rb"ARROW1\0",
    "sqlite": rb"SQLite format 3\0",
    "pdf": rb"\s*%PDF-",
    "workbook": rb"\xd0\xcf\x11\xe0",
    "stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\0",
    "spss": rb"\$FL[23]@\(#\)|.{0,200}ASCII SPSS PORT FILE",
    "sas": rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB",
    "archive": rb".{257}ustar[\0 ]",
}
_NOT_TABLES = {
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "a picture. Open it with PIL",
    rb"Rar!\x1a|7z\xbc\xaf|\x28\xb5\x2f\xfd": "a RAR, 7z or Zstandard archive. Pack it again as a zip",
    rb".{8}DUCK.\0": "a DuckDB database. Open it with duckdb.connect(path, read_only=True)",
    rb"RD[XA][23]\n|X\n\0\0\0": "an R data file. Save it from R with write.csv",
    rb".{4}Standard (Jet|ACE) DB": "an Access database. Export its tables as xlsx",
    rb"\{\\rtf|PK.{28}mimetype.{34}\.text": "an RTF or ODT document. Save it as docx",
}
_ZIPPED = {"word/document.xml": "word", "content.xml": "workbook"}
_ZIPPED |= dict.fromkeys(("xl/workbook.xml", "xl/workbook.bin"), "workbook")
# The module of each reader is imported only when it is needed, since some libraries take long to load.
_READERS = {
    "workbook": "workbooks.read_workbook",
    "parquet": "records.read_arrow",
    "arrow": "records.read_arrow",
    "sqlite": "databases.read_sqlite",
    "pdf": "pdf.read_pdf",
    "word": "markup.read_word",
    "html": "markup.read_html",
    "xml": "markup.read_xml",
    **dict.fromkeys(("stata", "spss", "sas"), "databases.read_statistics"),
}
_HTML = re.compile(
    rb"(?is)(?:<\?xml[^>]*>\s*(?=<!|<html|.*<td))?(?:<!--.*?-->\s*)*+"
    rb"<(?:!doctype html|html|head|body|meta|style|table|div|p|h\d"
    rb"|title|script|link|br|center|span|font)[\s>/]"
    rb"|(?:[\w-]+:.*\n)?(?:mime-version|content-type):.*multipart/related"
)
_XML = re.compile(rb"<\?xml|<!--|<([\w:]+)(\s[^<>]*)?>\s*<[\w:]")


def detect_format(source: Source) -> str | None:
    """Return the name of a binary format, "archive" for a zip or tar of other files, or None for text."""
    if source.name.startswith("~$"):
        raise TableError("This is the lock file of an open workbook. Load the one without '~$' in its name.")
    for signature, what in _NOT_TABLES.items():
        if re.match(signature, source.start, re.DOTALL):
            raise TableError(f"This is {what}.")
    if source.start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with open_zip(source) as archive:
            check_expansion(source.size, sum(entry.file_size for entry in archive.infolist()))
            names = {name.replace("\\", "/").lower() for name in archive.namelist()}
        if "ppt/presentation.xml" in names:
            raise TableError("This is a PowerPoint presentation. Save it as a PDF.")
        return next((kind for name, kind in _ZIPPED.items() if name in names), "archive")
    return next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, source.start, re.DOTALL)), None)


def read_sheets(reading: Reading) -> list[Sheet]:
    """Return the sheets of a file that is not an archive."""
    if reading.format in (None, "csv", "json"):
        text = read_text(reading, reading.rows)
        reading.format = reading.format or _text_format(text.utf8[:4096], reading.source.name)
        if reading.format == "csv":
            return [Sheet(lambda: [read_delimited(text, reading.layout, reading.notes)])]
        if reading.format == "json" and (not text.share or is_json_lines(text.utf8)):
            return read_json(text, reading.notes)
        reading.notes.clear()
        if reading.format == "json":
            return read_json(read_text(reading, None), reading.notes)
    module, function = _READERS[str(reading.format)].split(".")
    sheets: list[Sheet] = getattr(importlib.import_module(f".{module}", __package__), function)(reading)
    return sheets


def _text_format(start: bytes, name: str) -> str:
    if start.count(b"\0") > max(len(start) / 4, 8):
        raise TableError("The file is not text, nor a known format of table. If it is text, pass encoding=.")
    packed = b"".join(unwrap_text(start).split())
    is_named_json = packed.startswith((b"[", b"{")) and ".json" in name.lower()
    if is_named_json or packed.startswith((b'{"', b"[{", b"[[", b'["', b"[]", b"{}")):
        return "json"
    return "html" if _HTML.match(start.lstrip()) else "xml" if _XML.match(start.lstrip()) else "csv"
