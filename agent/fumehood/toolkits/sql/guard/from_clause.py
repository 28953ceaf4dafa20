"""Finds, from the tokens alone, where a server would read a table's name.

This cross-checks sqlglot: if it takes one of these names for anything else, the statement is refused.
"""

from dataclasses import dataclass

from .lexer import Dialect, SqlToken, token_at, unreadable

_ENDS_FROM = {"where", "group", "having", "order", "limit", "union", "except", "intersect", "returning"}
_ENDS_FROM |= {"select", "values", "update", "set"}
_MYSQL_MODIFIERS = {
    "insert": ("low_priority", "high_priority", "delayed", "ignore"),
    "update": ("low_priority", "ignore"),
    "delete": ("low_priority", "quick", "ignore"),
}


@dataclass
class _BracketLevel:
    """The state of the scan inside one pair of brackets."""

    is_query: bool = False
    """Outside a query, FROM is part of a call, such as EXTRACT(YEAR FROM day)."""
    in_from: bool = False
    has_join: bool = False


def expand_short_forms(tokens: list[SqlToken], dialect: Dialect) -> list[SqlToken]:
    """Rewrite what hides a table from sqlglot: `TABLE t`, SQLite's `x IN t`, and `UPDATE IGNORE t`."""

    def new_tokens(*texts: str) -> list[SqlToken]:
        return [SqlToken("word" if text.isalpha() else "symbol", text, token.start) for text in texts]

    result: list[SqlToken] = []
    close_after = skip_until = -1
    for index, token in enumerate(tokens):
        after = token_at(tokens, index + 1)
        if index < skip_until:
            continue
        result += new_tokens("SELECT", "*", "FROM") if token.key == "table" else [token]
        if dialect == "sqlite" and token.key == "in" and after.key != "(":
            result += new_tokens("(", "SELECT", "*", "FROM")
            close_after = _last_part(tokens, index + 1)
        elif index == close_after:
            result += new_tokens(")")
        elif token.key in _MYSQL_MODIFIERS and after.key != "(":
            skip_until = index + (3 if (dialect, after.key) == ("sqlite", "or") else 1)
            while dialect == "mysql" and token_at(tokens, skip_until).key in _MYSQL_MODIFIERS[token.key]:
                skip_until += 1
            if (dialect, token.key) == ("mysql", "insert") and token_at(tokens, skip_until).key != "into":
                result += new_tokens("INTO")
    return result


def table_positions(tokens: list[SqlToken], sql: str, dialect: Dialect) -> set[int]:
    """Return the index of the last part of each name that stands where a table does, functions included."""
    found: set[int] = set()
    levels = [_BracketLevel()]
    expecting = has_verb = False
    for index, token in enumerate(tokens):
        level, key = levels[-1], token.key
        before, after = token_at(tokens, index - 1).key, token_at(tokens, index + 1).key
        if key in ("(", "["):
            levels.append(_BracketLevel(in_from=expecting))
        elif expecting and _comes_before_a_table(key, after, dialect):
            continue
        elif expecting and (before, key) == ("rows", "from"):
            expecting = False
        elif expecting and before == "(" and key in ("select", "values", "with"):
            level.in_from = expecting = False
        elif expecting:
            if not token.is_name:
                raise unreadable("a table's name is expected", sql, token.start, "Name it, without ' quotes.")
            found.add(_last_part(tokens, index))
            expecting = False
        elif key in (")", "]"):
            levels.pop()
        elif dialect == "mysql" and before == "for" and key in ("join", "order", "group"):
            continue  # Part of an index hint.
        elif key == "from":
            compares = before == "distinct" and token_at(tokens, index - 2).key in ("is", "not")
            if level.is_query and not compares:
                level.in_from = expecting = True
        elif key == "into":
            level.in_from, expecting = before == "merge", True
        elif key == "update" and len(levels) == 1 and not has_verb and before in ("", ")"):
            level.in_from = expecting = True
        elif key == "join" or (dialect, key) == ("mysql", "straight_join"):
            level.has_join = expecting = level.in_from
        elif key == "," or (key == "using" and not level.has_join):
            expecting = level.in_from
        elif key in _ENDS_FROM or (key == "window" and token_at(tokens, index + 2).key == "as"):
            level.in_from = False
        level.is_query |= key in ("select", "update", "delete")
        has_verb |= len(levels) == 1 and (level.is_query or key == "into")
    return found


def _comes_before_a_table(key: str, after: str, dialect: Dialect) -> bool:
    if dialect == "postgres":
        return key in ("lateral", "only") or (key, after) == ("rows", "from")
    return (dialect, key, after) == ("mysql", "lateral", "(")


def _last_part(tokens: list[SqlToken], index: int) -> int:
    while token_at(tokens, index + 1).key == ".":
        index += 2
    return index
