"""Turns the catalogue's entries into the items of a profile, and ranks them for a question."""

import fnmatch
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from fumehood_sandbox.guest.catalog import relevance
from fumehood_sandbox.guest.catalog.names import is_manual, kind_of, natural_key

from .entry import Entry, Profile

_RELEVANT_SHARE = 0.5
_MAX_RELEVANT = 6
_MAX_NAMED_MEMBERS = 3
_MAX_RANKED_CHARS = 5000


@dataclass(eq=False)
class Item:
    """One paragraph of a profile: a table, or a file's text, members or error."""

    name: str
    entry: Entry | None
    """None if the file has not been read."""
    table: Profile | None = None
    alike: list[Entry] = field(default_factory=list)
    """The other files of the same shape, which this item stands for."""
    differing: list[str] = field(default_factory=list)
    """The files whose names differ from those only in digits, but which are not of that shape."""
    score: float = 0.0
    is_named: bool = False
    """Whether the question has the file's name."""
    is_relevant: bool = False

    @property
    def is_manual(self) -> bool:
        """Whether it explains the other files."""
        if self.table:
            return bool(self.table.text)
        return is_manual(self.name) and kind_of(self.name) in ("document", "text")

    @property
    def counterparts(self) -> list[tuple[str, Profile]]:
        """The name of each file in `alike`, with its table in the place of this one."""
        if not (self.entry and self.table):
            return []
        at = next(at for at, table in enumerate(self.entry.tables) if table is self.table)
        return [(other.file, other.tables[at]) for other in self.alike if at < len(other.tables)]


def find_items(names: Sequence[str], entries: Mapping[str, Entry], question: str) -> list[Item]:
    """Return the items for these files, in the files' order, each with its score for the question."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name in names:
        entry = entries.get(name)
        is_grouped = entry and entry.shape and entry.kind == "table" and not entry.error
        groups.setdefault((entry.shape, "") if entry and is_grouped else ("", name), []).append(name)
    items = [item for group in groups.values() for item in _items_of(group, entries, question)]
    series: dict[tuple[str, str], list[str]] = {}
    for name in names:
        series.setdefault(_series_of(name), []).append(name)
    for item in items:
        if item.alike:
            members = {item.name, *(other.file for other in item.alike)}
            named_alike = (name for key in set(map(_series_of, members)) for name in series[key])
            item.differing = sorted(set(named_alike) - members, key=natural_key)
    asked = question.casefold()
    for item, score in zip(items, relevance.scores(question, list(map(_fields, items))), strict=True):
        item.score, item.is_named = score, _is_named(item.name, asked)
    best = max((item.score for item in items), default=0)
    for item in ranked(items)[:_MAX_RELEVANT]:
        item.is_relevant = item.is_named or 0 < item.score >= _RELEVANT_SHARE * best
    return items


def ranked(items: Sequence[Item]) -> list[Item]:
    """Sort items by their score. Among equals, manuals come first, and then those that cover most files."""
    return sorted(
        items, key=lambda item: (not item.is_named, -item.score, not item.is_manual, -len(item.alike))
    )


def _items_of(group: list[str], entries: Mapping[str, Entry], question: str) -> Iterator[Item]:
    """Yield a group's items. The file that best fits the question stands for the rest."""
    if group[0] not in entries:
        yield Item(group[0], None)
        return
    members = [entries[name] for name in sorted(group, key=natural_key)]
    asked, chosen = question.casefold(), members[:1]
    if len(members) > 1:
        scores = relevance.scores(question, list(map(_member_fields, members)))
        best = [member for member, score in zip(members, scores, strict=True) if score == max(scores)]
        named = [member for member in members if _is_named(member.file, asked)]
        chosen = (named or best[:1])[:_MAX_NAMED_MEMBERS]
    for entry in chosen:
        alike = [other for other in members if other is not entry] if entry is chosen[0] else []
        if entry.kind != "table" or entry.warnings or not entry.tables:
            yield Item(entry.file, entry)
        yield from (Item(entry.file, entry, table, alike) for table in entry.tables)


def _series_of(name: str) -> tuple[str, str]:
    folder, _, base = name.rpartition("/")
    return folder, re.sub(r"\d+", "0", base)


def _is_named(name: str, asked: str) -> bool:
    base = name.rpartition("/")[2].casefold()
    return base in asked and "." in base and bool(re.search(rf"(?<![a-z0-9_-]){re.escape(base)}", asked))


def _member_fields(entry: Entry) -> relevance.Fields:
    yield relevance.NAME, entry.file
    for table in entry.tables:
        yield from ((relevance.CONTENT, each) for column in table.columns for each in column.examples)


def _fields(item: Item) -> relevance.Fields:
    yield relevance.NAME, item.name
    if item.table:
        yield relevance.NAME, item.table.title
        yield relevance.CONTENT, item.table.text[:_MAX_RANKED_CHARS]
        for column in item.table.columns:
            yield relevance.COLUMN, column.name
            yield from ((relevance.CONTENT, example) for example in column.examples)
    elif item.entry:
        yield from ((relevance.COLUMN, text) for text in (*item.entry.headings, *item.entry.members))
        yield relevance.CONTENT, item.entry.text[:_MAX_RANKED_CHARS]


def exact_pattern(members: Sequence[str], names: Iterable[str]) -> str | None:
    """Return a glob that matches the members and no other of the names, if there is a simple one."""
    paths = [member.split("/") for member in members]
    if len(set(map(len, paths))) > 1:
        return None
    parts = [_common_pattern(sorted(set(part))) for part in zip(*paths, strict=True)]
    matchers = [re.compile(fnmatch.translate(part)).match for part in parts]
    # A glob also takes in all that is under a folder which it matches.
    matched = [
        name
        for name in names
        if len(path := name.split("/")) >= len(parts)
        and all(matches(part) for matches, part in zip(matchers, path, strict=False))
    ]
    is_hidden = any(part.startswith(".") for path in paths for part in path)
    return "/".join(parts) if len(matched) == len(members) and not is_hidden else None


def _common_pattern(names: list[str]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\[?*]", r"[\g<0>]", text)

    if len(names) == 1:
        return escape(names[0])
    start = _common_start(names)
    end = _common_start([name[len(start) :][::-1] for name in names])[::-1]
    return f"{escape(start)}*{escape(end)}"


def _common_start(texts: list[str]) -> str:
    """Return what all the texts start with, without cutting a number in two."""
    same = itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in same).rstrip("0123456789")
