"""What a file's name tells: the kind of file, whether it is a manual, and its place in a natural order."""

import posixpath
import re

_KINDS = {
    "table": r"(csv|tsv|tab|psv|jsonl?|ndjson)(\.(gz|bz2|xz))?|xls[xmb]?|ods|parquet|pq"
    r"|feather|arrow|dta|z?sav|por|sas7bdat|xpt",
    "text": r"txt|dat|names",  # Either a table or a document.
    "document": r"md|markdown|rst|pdf|docx|html?",
    "database": r"sqlite3?|db3?|duckdb",
    "archive": r"zip|tar|tgz|tar\.(gz|bz2|xz)",
}
_SUFFIX = re.compile(rf"\.(?:{'|'.join(f'(?P<{kind}>{suffix})' for kind, suffix in _KINDS.items())})\Z")
_MANUAL = re.compile(
    r"read.?me|manual|dictionar|codebook|glossar|schema|metadata|guide|definition|document"
    r"|说明|字典|手册|口径|指南"
)


def kind_of(name: str) -> str:
    """Return "table", "text", "document", "database", "archive" or "other", as for hidden and lock files."""
    base = posixpath.basename(name).lower()
    if base.startswith(("~$", ".")) or base == "thumbs.db":
        return "other"
    if found := _SUFFIX.search(base):
        return str(found.lastgroup)
    return "document" if "." not in base and is_manual(base) else "other"


def suffix_of(name: str) -> str:
    """Return a name's extension in lower case, such as ".csv" or ".csv.gz"."""
    found = _SUFFIX.search(name.lower())
    return found[0] if found else posixpath.splitext(name)[1].lower()


def is_manual(name: str) -> bool:
    """Return whether the name says that the file explains the others."""
    return bool(_MANUAL.search(posixpath.basename(name).lower()))


def is_deliverable(name: str) -> bool:
    """Return whether an output is one that people read, such as a report, a workbook or slides."""
    return kind_of(name) == "document" or suffix_of(name) in (".txt", ".xlsx", ".pptx")


def natural_key(name: str) -> str:
    """Return a key that sorts 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
