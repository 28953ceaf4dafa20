"""Decides which tables a statement may name."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from fumehood.policy.name_rules import Decision, first_match

from .lexer import Dialect

TableLists = tuple[str, Sequence[str] | None, Sequence[str]]
"""A policy key such as `databases.shop.tables`, its allow list (None allows all), and its deny list."""

# MySQL folds these letters into ASCII, and `str.lower` does not.
_LOOKALIKES = str.maketrans("İıſ", "iis")
_CATALOGS = {
    "sqlite": "*.sqlite_* *.pragma_* *.dbstat *.bytecode *.tables_used *.fsdir *.zipfile",
    "postgres": "pg_*.* information_schema.* *.pg_stat_* *.pg_buffercache*",
    "mysql": "mysql.* sys.* performance_schema.* information_schema.*",
}
_STANDARD_STRUCTURE = """schemata tables columns views table_constraints key_column_usage
    referential_constraints check_constraints constraint_column_usage statistics"""
# The catalogs that show how tables are built, but no rows, passwords, settings or others' queries.
_STRUCTURE = {
    "sqlite": """sqlite_master sqlite_schema pragma_table_info pragma_table_xinfo pragma_table_list
        pragma_index_list pragma_index_info pragma_foreign_key_list""",
    "postgres": f"""{_STANDARD_STRUCTURE} pg_class pg_namespace pg_attribute pg_attrdef pg_type pg_enum
        pg_index pg_indexes pg_constraint pg_description pg_inherits pg_tables pg_views pg_matviews
        pg_timezone_names""",
    "mysql": _STANDARD_STRUCTURE,
}


class TableRules:
    """The allow and deny lists of a database and of a role. Letter case is ignored.

    A table must match every allow list and no deny list. A pattern is `table` or `schema.table`. One without
    a schema denies in every schema, but allows only in the default one.
    """

    def __init__(self, layers: Iterable[TableLists] = ()) -> None:
        self._layers = tuple(layers)

    @property
    def restricts(self) -> bool:
        """Return whether any list can exclude a table."""
        return any(allow is not None or deny for _, allow, deny in self._layers)

    def decide(self, schema: str | None, table: str, *, default_schema: str | None) -> Decision:
        """Decide whether the lists allow a table."""
        schema = schema or default_schema or ""
        for key, _, deny in self._layers:
            for pattern in deny:
                if _matches(table, pattern) or ("." in pattern and _matches(f"{schema}.{table}", pattern)):
                    return Decision(False, f'it matches "{pattern}" in {key}.deny')
        in_default_schema = schema.lower() == (default_schema or "").lower()
        for key, allow, _ in self._layers:
            if allow is not None and not any(
                _matches(f"{schema}.{table}", pattern)
                if "." in pattern
                else in_default_schema and _matches(table, pattern)
                for pattern in allow
            ):
                return Decision(False, f"it matches nothing in {key}.allow")
        return Decision(True, "no list of tables excludes it")


def _matches(name: str, pattern: str) -> bool:
    name, pattern = _fold(name), _fold(pattern)
    # A name with [brackets] is no pattern for itself.
    return name == pattern or fnmatchcase(name, pattern)


def _fold(name: str) -> str:
    return name.translate(_LOOKALIKES).lower()


def decide_table(
    schema: str | None, table: str, dialect: Dialect, rules: TableRules, default: str | None, *, writes: bool
) -> Decision:
    """Decide on a table by the lists, unless it is a system catalog. `default` is the default schema."""
    if not first_match(_fold(f"{schema or ''}.{table}"), _CATALOGS[dialect].split()):
        return rules.decide(schema, table, default_schema=default)
    if writes or table.lower() not in _STRUCTURE[dialect].split():
        return Decision(False, "the server's catalogs can show other tables' data, accounts and settings")
    if rules.restricts:
        return Decision(False, "the server's catalogs would describe tables that the policy hides")
    return Decision(True, "it only describes tables")
