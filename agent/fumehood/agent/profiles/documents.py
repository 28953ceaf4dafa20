"""Writes the part of a profile for a document, a database or an archive, or for a file that is unread."""

import re

from fumehood.models.context import estimate_tokens
from fumehood_sandbox.guest.catalog import relevance
from fumehood_sandbox.guest.catalog.names import kind_of
from fumehood_sandbox.units import format_size

from .entry import Entry
from .wording import counted, listed, quoted

_MAX_LINE_CHARS = 400
_SHORT_TOKENS = 50
_GAP = "> ..."


def head(name: str, entry: Entry | None, size: int) -> str:
    """Return the first line about a file."""
    file, kind = quoted(name), entry.kind if entry else kind_of(name)
    call = {"document": f"read_document({file})", "table": f"load_table({file})"}.get(kind, file)
    if entry and entry.error:
        return f"{call} {'cannot be read' if call == file else 'fails'}: {quoted(entry.error)}"
    if not entry or entry.problem:
        why = f": {quoted(entry.problem)}" if entry and entry.problem else "."
        return f"{file} ({format_size(size)}) is not described{why}"
    if kind == "document":
        return f"{call}: a document of {format_size(size)}"
    if kind == "archive":
        return f"{file}: an archive of {counted(entry.member_count, 'file')}"
    count = counted(len(entry.tables) + entry.unlisted_tables, "table")
    if not entry.is_sqlite:
        return f"{file}: {'a database of ' * (kind == 'database')}{count}"
    address = quoted("file:" + re.sub("[%?#]", lambda found: f"%{ord(found[0]):02x}", name) + "?immutable=1")
    return f"import sqlite3; sqlite3.connect({address}, uri=True): a SQLite database of {count}"


def short(name: str, entry: Entry | None, size: int) -> str:
    """Describe a file in one line."""
    line = head(name, entry, size)
    if entry and entry.text:
        return f"{line}; it starts {quoted(entry.text.partition(chr(10))[0][:60])}"
    if entry and (names := entry.members or [table.title for table in entry.tables if table.title]):
        return f"{line}; {listed(names, _SHORT_TOKENS, entry.member_count)}"
    return line


def detailed(name: str, entry: Entry | None, size: int, question: str, tokens: int) -> str:
    """Describe a file with its text, its members or its keys. Its tables have paragraphs of their own."""
    lines = [head(name, entry, size)]
    if not entry:
        return lines[0]
    lines += [f"Warning: {quoted(warning)}" for warning in entry.warnings]
    tokens -= estimate_tokens("\n".join(lines)) + 10
    if entry.members:
        lines.append(f"Members: {listed(entry.members, min(tokens, 300), entry.member_count)}")
    if entry.kind == "database" and (titles := [table.title for table in entry.tables if table.title]):
        lines.append(f"Tables: {listed(titles, tokens // 2, len(titles) + entry.unlisted_tables)}")
        lines += [f"Foreign keys: {listed(entry.links, tokens // 2)}"] if entry.links else []
    if entry.text:
        if entry.headings and not (entry.is_whole and _size(_lines(entry.text)) <= tokens):
            lines.append(f"Headings: {listed(entry.headings, tokens // 3)}")
            tokens -= estimate_tokens(lines[-1])
        lines.append(excerpt(entry.text, question, tokens, is_whole=entry.is_whole))
    return "\n".join(filter(None, lines))


def excerpt(text: str, question: str, tokens: int, *, is_whole: bool = True) -> str:
    """Quote a text line by line. If it does not fit, keep its start and the lines that suit the question."""
    lines = _lines(text)
    if _size(lines) <= tokens:
        return "\n".join(lines if is_whole else [*lines, _GAP])
    scores = relevance.scores(question, [[(relevance.CONTENT, line)] for line in lines])
    # A heading that matches is followed by what it is about.
    scores = [max(score, before * 0.9) for score, before in zip(scores, [0.0, *scores], strict=False)]
    kept, tokens = set(), tokens - 6
    for at in [0, *sorted(range(1, len(lines)), key=lambda at: -scores[at])]:
        if (tokens := tokens - _size([lines[at]]) - 6 * (at - 1 not in kept)) < 0:
            break
        kept.add(at)
    shown = (line if at in kept else _GAP for at, line in enumerate(lines) if kept & {at, at - 1} or not at)
    return "\n".join(shown)


def _lines(text: str) -> list[str]:
    """Return a text's lines, each quoted, and without those that only draw a rule."""
    lines = (" ".join(line.split()) for line in text.splitlines() if line.strip("-=|: \t"))
    parts = (part for line in lines for part in re.findall(rf".{{1,{_MAX_LINE_CHARS}}}[^ 。]{{0,40}}", line))
    return [f"> {quoted(part.strip())}" for part in parts]


def _size(lines: list[str]) -> int:
    return sum(estimate_tokens(line) + 1 for line in lines)
