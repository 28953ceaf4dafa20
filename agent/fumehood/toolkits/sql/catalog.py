"""What a database holds, as far as the caller may see it."""

import contextlib
import difflib
import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy

from fumehood.tools.context import ToolDeniedError, ToolError
from fumehood.tools.values import plain

from .access import Access
from .drivers.base import Row, Session
from .guard.tables import catalog_ruling

_LONGEST_SAMPLE = 200
_QUOTES = str.maketrans("", "", '"`[]')


class _Entry(NamedTuple):
    schema: str
    name: str
    kind: str
    comment: str | None


class Catalog:
    def __init__(self, access: Access, session: Session) -> None:
        self._access, self._session, self._home = access, session, session.default_schema
        self._notes = {key.lower(): note for key, note in access.settings.notes.items()}
        dialect: Any = sqlalchemy.make_url(session.sqlalchemy_url).get_dialect()
        self._reserved = dialect.preparer.reserved_words
        entries = map(_Entry._make, session.execute(session.tables_query).fetchall())
        self._entries = sorted(
            (each for each in entries if self._is_visible(each.schema, each.name)),
            key=lambda each: (each.schema != self._home, each.schema, each.name),
        )

    def tables(self, search: str) -> list[dict[str, Any]]:
        """With `search`, those that have each of its words in a name, a comment or a note."""
        found = self._entries
        if words := search.casefold().split():
            found = [each for each, text in self._searchable().items() if all(w in text for w in words)]
        return list(map(self._heading, found))

    def describe(self, name: str, sample_rows: int) -> dict[str, Any]:
        entry = self._find(name)
        columns = self._columns(entry)
        keys = self._keys(entry) if entry.kind == "table" else {}
        sample = self._sample(entry, [each["name"] for each in columns], sample_rows) if sample_rows else {}
        return self._heading(entry) | {"columns": columns} | keys | sample

    def _is_visible(self, schema: str, name: str) -> bool:
        rules = self._access.rules
        ruling = catalog_ruling(schema, name, self._access.address.dialect, rules, writes=False)
        return (ruling or rules.ruling(schema, name, default_schema=self._home)).allowed

    def _find(self, name: str) -> _Entry:
        """By the name that `tables` gives, else without its quotes, else in any letter case or schema."""
        bare = name.strip().translate(_QUOTES)
        for spell in (
            lambda each: name == self._written(each.schema, each.name),
            lambda each: {name, bare} & self._spellings(each),
            lambda each: bare.lower() in map(str.lower, self._spellings(each)),
            lambda each: bare.lower() == each.name.lower(),
        ):
            found = list(filter(spell, self._entries))
            if len(found) == 1:
                return found[0]
            if found:
                names = ", ".join(self._written(each.schema, each.name) for each in found)
                raise ToolError(f"Several tables are called {name!r}. Name one of: {names}.")
        schema, _, table = bare.rpartition(".")
        # By the name alone, so that the answer does not tell whether a hidden table exists.
        ruling = self._access.rules.ruling(schema or None, table, default_schema=self._home)
        if not ruling.allowed:
            raise ToolDeniedError(f"The table {name!r} is off limits: {ruling.rule}.", rule=ruling.rule)
        home_last = sorted(self._entries, key=lambda each: each.schema == self._home)
        by_name = {each.name.lower(): self._written(each.schema, each.name) for each in home_last}
        close = difflib.get_close_matches(table.lower(), by_name, n=1)
        advice = f"Did you mean {by_name[close[0]]}?" if close else "sql_tables lists them."
        raise ToolError(f"There is no table {name!r} in {self._access.name}. {advice}")

    def _spellings(self, entry: _Entry) -> set[str]:
        return {f"{entry.schema}.{entry.name}", *[entry.name] * (entry.schema == self._home)}

    def _written(self, schema: str, name: str) -> str:
        """As a query must spell it."""
        return ".".join(map(self._identifier, [name] if schema == self._home else [schema, name]))

    def _identifier(self, name: str) -> str:
        folds_case = self._access.address.dialect == "postgres" and name != name.lower()
        is_plain = re.fullmatch(r"[^\W\d]\w*", name) and name.lower() not in self._reserved
        return name if is_plain and not folds_case else self._quoted(name)

    def _quoted(self, name: str) -> str:
        quote = self._session.quote
        return f"{quote}{name.replace(quote, quote * 2)}{quote}"

    def _note(self, entry: _Entry, column: str | None = None) -> str | None:
        keys = sorted(self._spellings(entry), key=len, reverse=True)
        found = (self._notes.get((f"{key}.{column}" if column else key).lower()) for key in keys)
        return next(filter(None, found), None)

    def _heading(self, entry: _Entry) -> dict[str, Any]:
        heading = {"name": self._written(entry.schema, entry.name), "kind": entry.kind}
        return heading | _given(comment=entry.comment, note=self._note(entry))

    def _searchable(self) -> dict[_Entry, str]:
        texts = {each: [self._written(*each[:2]), each.comment, self._note(each)] for each in self._entries}
        by_name = {each[:2]: each for each in self._entries}
        for schema, table, column, comment in self._every_column():
            if entry := by_name.get((schema, table)):
                texts[entry] += [column, comment, self._note(entry, column)]
        return {entry: " ".join(filter(None, words)).casefold() for entry, words in texts.items()}

    def _every_column(self) -> Iterator[Row]:
        session = self._session
        if self._access.address.dialect != "sqlite":
            query = f"SELECT table_schema, table_name, name, comment FROM ({session.columns_query}) AS c"
            yield from session.read(query).rows
            return
        # One by one, since SQLite keeps a view whose table is gone, which would fail a query over all.
        for entry in self._entries:
            self._access.check_clock()
            with contextlib.suppress(session.driver_error):
                names = session.execute("SELECT name FROM pragma_table_xinfo(?)", [entry.name]).fetchall()
                yield from ((entry.schema, entry.name, name, None) for (name,) in names)

    def _columns(self, entry: _Entry) -> list[dict[str, Any]]:
        session = self._session
        rows = session.execute(
            f"SELECT name, type, nullable, preset, comment FROM ({session.columns_query}) AS every_column "
            f"WHERE table_schema = {session.placeholder(1)} AND table_name = {session.placeholder(2)} "
            "ORDER BY place",
            [entry.schema, entry.name],
        ).fetchall()
        return [
            {"name": name, "type": kind, "nullable": bool(nullable)}
            | _given(default=preset, comment=comment, note=self._note(entry, name))
            for name, kind, nullable, preset, comment in rows
        ]

    def _keys(self, entry: _Entry) -> dict[str, Any]:
        # It warns of each column type that it does not know, though it is asked only for keys.
        warnings.filterwarnings("ignore", category=sqlalchemy.exc.SAWarning, module=re.escape(__name__))
        session = self._session
        engine: Any = sqlalchemy.create_engine(
            session.sqlalchemy_url, creator=lambda: session.connection, poolclass=sqlalchemy.NullPool
        )
        # The connection is only lent, and its read-only transaction must go on.
        engine.dialect.do_rollback = engine.dialect.do_close = lambda connection: None
        try:
            with engine.connect() as connection:
                inspector = sqlalchemy.inspect(connection)
                primary = inspector.get_pk_constraint(entry.name, entry.schema)
                foreign = inspector.get_foreign_keys(
                    entry.name, entry.schema, postgresql_ignore_search_path=True
                )
        except sqlalchemy.exc.SQLAlchemyError as error:
            # MySQL shows keys only to an account that may read the whole table.
            self._access.check_clock()
            return {"keys_error": str(self._access.failure(session, getattr(error, "orig", error)))}
        targets = [
            (each, each["referred_schema"] or entry.schema, each["referred_table"]) for each in foreign
        ]
        return {
            "primary_key": primary["constrained_columns"],
            "foreign_keys": [
                {
                    "columns": each["constrained_columns"],
                    "table": self._written(schema, table),
                    "references": each["referred_columns"],
                }
                for each, schema, table in targets
                if self._is_visible(schema, table)
            ],
        }

    def _sample(self, entry: _Entry, columns: list[str], count: int) -> dict[str, Any]:
        session, count = self._session, min(count, self._access.settings.row_limit)
        listed, table = ", ".join(map(self._quoted, columns)), ".".join(map(self._quoted, entry[:2]))
        try:
            rows = list(session.read(session.escape(f"SELECT {listed} FROM {table} LIMIT {count}")).rows)
        except session.driver_error as error:
            self._access.check_clock()
            return {"sample_error": str(self._access.failure(session, error))}
        return {"sample_rows": [[_short(cell) for cell in row] for row in rows]}


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _short(cell: Any) -> Any:
    if isinstance(cell, bytes):
        return f"[{len(cell):,} bytes]"
    # Never a part of it: half a secret would pass the redaction.
    size = len(str(value := plain(cell)))
    return value if size <= _LONGEST_SAMPLE else f"[{size:,} characters]"
