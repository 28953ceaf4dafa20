"""Writes a table's part of a profile: the call that loads it, its columns, and its warnings."""

import re
from collections.abc import Mapping

from fumehood.models.context import estimate_tokens
from fumehood_sandbox.guest.catalog.large import duckdb_reader, is_too_large

from .documents import excerpt
from .entry import Arguments, Column, Profile, ProfileNote
from .items import Item, exact_pattern
from .wording import counted, join_within, listed, literal, quoted

_MAX_NARROW_COLUMNS = 8
_MAX_NAMED_ALIKE = 4
_MAX_WARNING_CHARS = 160
_LISTED_COLUMN_TOKENS = 75


class TableWriter:
    """Describes tables for one question. If `is_brief`, wide tables are described as if room were short."""

    def __init__(self, sizes: Mapping[str, int], memory: int, question: str, *, is_brief: bool) -> None:
        self._sizes, self._memory = sizes, memory
        self._question, self._is_brief = question.casefold(), is_brief
        self._patterns: dict[Item, str | None] = {}

    def short(self, item: Item, table: Profile) -> str:
        """Name the table's columns, and give its first warning."""
        if table.error:
            return head(item.name, table)
        names = listed([column.name for column in table.columns], _LISTED_COLUMN_TOKENS, table.width)
        facts = [_rows(table)] if table.rows is not None else []
        if stacking := item.alike and self._stacking(item, table):
            facts = [counted(len(item.alike) + 1, "file")]
        elif item.alike:
            facts.append(f"{counted(len(item.alike), 'more file')} like it")
        lines = [f"{stacking or call(item.name, table)}: {'; '.join([*facts, f'columns {names}'])}"]
        if warnings := _warnings(item, table, table.notes):
            first = next((note for note in table.notes if note.is_warning), None)
            if first and len(first.message) > _MAX_WARNING_CHARS:
                warnings[0] = f"Warning: {quoted(first.message[:_MAX_WARNING_CHARS] + '…')}"
            more = len(warnings) - 1 + table.unsent_warnings
            lines.append(warnings[0] + f" And {more:,} more." * bool(more))
        return "\n".join(filter(None, lines))

    def detailed(self, item: Item, table: Profile, tokens: int) -> str:
        """Describe the table. Where room is short, only the columns in the question are described in full."""
        if table.error or table.is_listed_only:
            return self.short(item, table)
        start = "\n".join(filter(None, [head(item.name, table), self._alike(item, table)]))
        start = f"df = {start}" if self._is_brief and table.reader == "load_table" else start
        is_brief = self._is_brief and table.width > _MAX_NARROW_COLUMNS
        tokens -= estimate_tokens(start)
        # load_table prints its warnings again, so a later question does not miss them.
        aside = {each.name for each in table.columns if is_brief and not _is_mentioned(each, self._question)}
        aside -= {note.column for note in table.notes if table.guesses.keys() & note.settled_by}
        wanted = [note for note in table.notes if note.column not in aside]
        notes = _notes(_warnings(item, table, wanted), table, wanted, tokens)
        tokens -= estimate_tokens(notes)
        if table.text:
            return "\n".join(filter(None, [start, notes, excerpt(table.text, self._question, tokens)]))
        columns = "\n".join(map(_column, table.columns))
        if is_brief or estimate_tokens(columns) > tokens or table.width > len(table.columns):
            columns = _shortlist(table, tokens, self._question)
        return "\n".join(filter(None, [start, columns, notes]))

    def _alike(self, item: Item, table: Profile) -> str:
        """Name the other files of the table's shape, with the call that loads them all."""
        if not (others := item.counterparts):
            return ""
        if len(others) <= _MAX_NAMED_ALIKE:
            sizes = ("" if each.rows is None else f" ({_rows(each)})" for _, each in others)
            which = ", ".join(quoted(name) + size for (name, _), size in zip(others, sizes, strict=True))
        else:
            which = f"{quoted(others[0][0])} to {quoted(others[-1][0])}"
        if not (stacking := self._stacking(item, table)):
            advice = "Together they are too large for memory, so load one at a time."
        elif stacking.startswith("load_table"):
            advice = f"{stacking} stacks them all. What follows is from the one file."
        else:
            advice = f"{stacking} stacks them all, which are too large for load_table."
        return f"{counted(len(others), 'more file')} with the same columns: {which}. {advice}"

    def _stacking(self, item: Item, table: Profile) -> str | None:
        """Return the call that reads the table of all the item's files as one, if they fit any reader."""
        others = dict(item.counterparts)
        members = [item.name, *others]
        if item not in self._patterns:
            self._patterns[item] = exact_pattern(members, self._sizes)
        if pattern := self._patterns[item]:
            files = quoted(pattern)
        elif len(others) <= _MAX_NAMED_ALIKE:
            files = literal(members)
        else:
            files = f"find_files(like={quoted(item.name)})"
        growth = 1 + table.memory / max(self._sizes[item.name], 2**16)
        if is_too_large(int(growth * sum(self._sizes[name] for name in members)), self._memory):
            reader = duckdb_reader(item.name) if table.reader != "from_arrow" else None
            if not reader or table.arguments or any(each.notes for each in (table, *others.values())):
                return None
            return f"import duckdb; duckdb.{reader}({files}, union_by_name=True, filename=True)"
        # One file's guess may be wrong for another, which settles the matter itself.
        agree = all(each.guesses == table.guesses for each in others.values() if not each.is_listed_only)
        return f"load_table({files}{_keywords(table.arguments | (table.guesses if agree else {}))})"


def call(name: str, table: Profile) -> str:
    """Return the code that reads a table."""
    file, given = quoted(name), {key: literal(value) for key, value in table.arguments.items()}
    match table.reader:
        case "load_table":
            sample: Arguments = {"nrows": table.sampled or table.rows} if table.is_too_large else {}
            return f"load_table({file}{_keywords(table.arguments | table.guesses | sample)})"
        case "connect":
            return f"import duckdb; db = duckdb.connect({file}, read_only=True); db.sql({given.get('query')})"
        case "from_arrow":
            reading = f"csv.ReadOptions(encoding={given.get('encoding')}, skip_rows={given.get('skip_rows')})"
            parsing = f"csv.ParseOptions(delimiter={given.get('delimiter')})"
            form = f"ds.CsvFileFormat({parsing}, read_options={reading})"
            imports = "import duckdb, pyarrow.csv as csv, pyarrow.dataset as ds"
            return f"{imports}; duckdb.from_arrow(ds.dataset({file}, format={form}))"
    return f"import duckdb; duckdb.{table.reader}({file}{_keywords(table.arguments)})"


def head(name: str, table: Profile) -> str:
    """Return the first line of a table's detailed description."""
    if table.error:
        return f"{call(name, table)} fails: {quoted(table.error)}"
    is_titled = table.title and table.title not in table.arguments.values() and table.reader == "load_table"
    line = f"{call(name, table)}: {_rows(table)}, {table.width:,} columns"
    line += f", titled {quoted(table.title)}" if is_titled else ""
    if table.sampled:
        line += f". All below is from the first {table.sampled:,} rows."
    if table.is_too_large and table.reader == "load_table":
        line += (
            " The whole is too large for memory, so this loads its start. With usecols=[...], more rows fit."
        )
    elif table.is_too_large:
        line += (
            " It is too large for load_table or pandas. Reduce it with SQL first: assign this to t, and "
            'call duckdb.sql("SELECT ... FROM t GROUP BY ...").df().'
        )
    return line


def _rows(table: Profile) -> str:
    return "many rows" if table.rows is None else f"{'about ' * bool(table.sampled)}{table.rows:,} rows"


def _keywords(arguments: Arguments) -> str:
    return "".join(f", {name}={literal(value)}" for name, value in arguments.items())


def _warnings(item: Item, table: Profile, notes: list[ProfileNote]) -> list[str]:
    """Return the lines for a table's warnings, and for each further kind that the files like it have."""
    lines = [_note(note, table) for note in notes if note.is_warning]
    if item.differing:
        which = listed(item.differing[:_MAX_NAMED_ALIKE], _LISTED_COLUMN_TOKENS, len(item.differing))
        lines.append(f"Warning: named alike, but left out for other or unknown columns: {which}.")
    own = {(note.kind, note.column) for note in table.notes if note.is_warning}
    found: dict[tuple[str, str | None], dict[str, str]] = {}
    for name, other in item.counterparts:
        for note in other.notes:
            if note.is_warning and (note.kind, note.column) not in own:
                found.setdefault((note.kind, note.column), {}).setdefault(name, _note(note, Profile()))
    for files in found.values():
        (name, line), *rest = files.items()
        where = quoted(name) + f" and {counted(len(rest), 'more file')}" * bool(rest)
        lines.append(f"Warning: in {where}: {line.removeprefix('Warning: ')}")
    return lines


def _notes(warnings: list[str], table: Profile, notes: list[ProfileNote], tokens: int) -> str:
    """Give the warnings up to two thirds of the room. Routine notes get only what they leave of half."""

    def more(left: int) -> str:
        return f"Warning: {left + table.unsent_warnings:,} more, which load_table prints."

    text = join_within(warnings, tokens * 2 // 3, "\n", more)
    if warnings and not text.startswith(warnings[0]):  # A count alone would tell nothing.
        text = "\n".join([warnings[0], *[more(len(warnings) - 1)] * (len(warnings) > 1)])
    if table.unsent_warnings and text.endswith(warnings[-1] if warnings else ""):
        text = f"{text}\n{more(0)}".lstrip()
    routine = [_note(note, table) for note in notes if not note.is_warning]
    room = tokens // 2 - estimate_tokens(text)
    decided = join_within(routine, room, "\n", lambda left: f"Decided: {left} more, all routine.")
    return "\n".join(filter(None, [text, decided]))


def _note(note: ProfileNote, table: Profile) -> str:
    where = f" in {quoted(note.column)}" if note.column else ""
    what = quoted(note.message) if note.message else note.kind + where
    if not note.is_warning:
        return f"Decided: {what}"
    fixes = " or ".join(map(quoted, note.fixes) if note.fixes else (f"{name}=" for name in note.settled_by))
    is_guessed = table.guesses.keys() & note.settled_by
    guess = " The call above only guesses: check that, or say so in your answer." if is_guessed else ""
    return f"Warning: {what}" + (f" Settle it with {fixes}.{guess}" if fixes else "")


def _shortlist(profile: Profile, tokens: int, question: str) -> str:
    """Describe the columns that the question mentions, and list the others with their types."""
    lines, others = [], []
    for column in profile.columns:
        if _is_mentioned(column, question) and (size := estimate_tokens(_column(column))) < tokens // 2:
            lines.append(_column(column))
            tokens -= size + 1
        else:
            others.append(f"{quoted(column.name)} {column.type}")
    unsent = profile.width - len(profile.columns)
    lines.append(join_within(others, tokens, ", ", lambda left: f"and {left + unsent:,} more columns"))
    return "\n".join(filter(None, lines))


def _is_mentioned(column: Column, question: str) -> bool:
    """Tell whether the question has the column's name, or one of its values that is a word."""
    words = [column.name, *(each for each in column.examples if len(each) > 1 and each[0].isalpha())]
    spaced = [re.escape(word.casefold().replace("_", " ").strip()) for word in words if word.strip("_ ")]
    pattern = rf"(?<![a-z0-9])(?:{'|'.join(spaced)})s?(?![a-z0-9])"
    return bool(spaced and re.search(pattern, question.replace("_", " ")))


def _column(column: Column) -> str:
    facts = [column.type]
    if column.missing:
        facts.append(f"{column.missing:,} missing")
    if column.span:
        facts.append(" to ".join(column.span))
    if column.examples:
        some = "" if column.distinct == len(column.examples) else "such as "
        count = f"{column.distinct:,} distinct: " if some and column.distinct else ""
        facts.append(count + some + ", ".join(map(quoted, column.examples)))
    return f"- {quoted(column.name)}: {'; '.join(facts)}"
