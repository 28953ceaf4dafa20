"""Parses a statement with sqlglot, and lists the tables and functions that it names.

sqlglot is given an outline, in which values are dummies and names are numbered stand-ins. So it cannot read a
quote differently from the server, take a table for a keyword, or drop arguments of a function that it knows.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError

from fumehood.tools.context import ToolError

from .from_clause import table_positions
from .lexer import Dialect, SqlToken, ascii_lower, refused, token_at, unreadable
from .vocabulary import SYNTAX

_STAND_IN = re.compile(r"_n([0-9]+)")
_PLAIN_WORD = re.compile(r"(?!_n[0-9])[A-Za-z_][A-Za-z0-9_]*")
_DUMMIES = {"string": "'$'", "number": "1", "parameter": "1"}
_SYMBOLS = {*"()[],.:*-<>", "::", ":=", "=>", "<=", ">=", "<>", "!="}
_WRITES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)
_REWRITE = "Check the syntax for this database, quote names that are keywords, or use a more standard form."


class ParsedStatement:
    """The syntax tree of one statement. Creating it raises a ToolError unless all of it is understood."""

    def __init__(self, tokens: list[SqlToken], sql: str, dialect: Dialect) -> None:
        self._sql, self._dialect = sql, dialect
        self._tokens = tokens
        self._table_positions = table_positions(self._tokens, sql, dialect)
        self._called = {
            index
            for index, token in enumerate(self._tokens)
            if token.is_name and token_at(self._tokens, index + 1).key == "("
            if token.key not in SYNTAX[dialect]
            or token_at(self._tokens, index - 1).key == "into"
            or (dialect == "sqlite" and index in self._table_positions)
        }
        self._tree = self._parse([self._outline(index) for index in range(len(self._tokens))])
        self._check_understood()
        if dialect == "mysql":
            self._check_nested_ctes()

    @property
    def is_query(self) -> bool:
        """Whether it is a query, such as SELECT or VALUES."""
        return isinstance(self._tree, exp.Query | exp.Values)

    @property
    def is_write(self) -> bool:
        """Whether it is a statement that changes rows."""
        return isinstance(self._tree, _WRITES)

    def tables(self) -> Iterator[tuple[str | None, str]]:
        """Yield the schema, if one is written, and the name of each table that is not a CTE."""
        for table, ctes in self._scoped_nodes():
            is_named_table = isinstance(table, exp.Table) and isinstance(table.this, exp.Identifier)
            if not is_named_table or self._is_pseudo_table(table):
                continue
            schema = table.args.get("db")
            if schema or self._is_target(table) or self._cte_key(table.this) not in ctes:
                yield self._name(schema) if schema else None, self._name(table.this)

    def calls(self) -> Iterator[tuple[str | None, str, bool]]:
        """Yield the schema and name of each function, and whether it stands where a table does.

        Every name before a bracket is a call, unless it is known to head a list of columns.
        """
        headings = {
            self._index(node.this)
            for node in self._tree.find_all(exp.TableAlias, exp.Table)
            if isinstance(node.this, exp.Identifier)
            if node.args.get("columns") or self._is_target(node)
        }
        for index in sorted(self._called - headings):
            qualified = token_at(self._tokens, index - 1).key == "."
            schema = self._tokens[index - 2].name(self._dialect) if qualified else None
            yield schema, self._tokens[index].name(self._dialect), index in self._table_positions

    def attributes(self) -> Iterator[str]:
        """Yield the names after a dot that are not tables."""
        for index, token in enumerate(self._tokens):
            is_last = token_at(self._tokens, index + 1).key not in (".", "(")
            after_dot = token_at(self._tokens, index - 1).key == "."
            if token.is_name and after_dot and is_last and index not in self._table_positions:
                yield token.name(self._dialect)

    def _outline(self, index: int) -> str:
        """Return what sqlglot is given in place of the token at `index`."""
        token = self._tokens[index]
        if token.kind == "symbol" and token.text not in _SYMBOLS:
            # Which operator it is does not matter, and sqlglot gives some another meaning.
            return "=" if token.text.startswith("=") else "+"
        starts_query = index == 0 or self._tokens[index - 1].key in ("(", "union", "all")
        if (self._dialect, token.key) == ("mysql", "values") and starts_query:
            return "SELECT"  # sqlglot knows MySQL's function VALUES(), but not the query.
        if not token.is_name:
            return _DUMMIES.get(token.kind, token.text)
        is_call = token_at(self._tokens, index + 1).key == "("
        is_table = index in self._table_positions and not is_call
        if token.kind != "word" or is_table or index in self._called or not _PLAIN_WORD.fullmatch(token.text):
            return f"_n{index}"
        return token.text

    def _parse(self, words: list[str]) -> exp.Expr:
        outline = " ".join(words)
        reader = sqlglot.Dialect.get_or_raise(self._dialect)
        # Nodes that are built and thrown away count too, which bounds the parser's backtracking.
        parser = reader.parser(max_nodes=5_000 + 5 * len(words))
        try:
            (tree,) = parser.parse(reader.tokenize(outline), outline)
        except ParseError as error:
            if isinstance(error.__cause__, RecursionError):
                raise ToolError("The SQL nests too deeply. Flatten it with CTEs.") from None
            first = error.errors[0] if error.errors else {}
            if "Maximum number" in str(first.get("description")):
                raise ToolError(
                    "The SQL is too involved to check. Give each JOIN an ON, and nest less."
                ) from None
            ends = list(accumulate(len(word) + 1 for word in words))
            index = min(bisect_right(ends, (first.get("col") or 1) - 1), len(words) - 1)
            raise self._not_understood(index) from None
        except (SqlglotError, AttributeError, IndexError, RecursionError, TypeError, ValueError):
            # Some malformed input trips the parser up before it is reported.
            raise self._not_understood(0) from None
        if tree is None:
            raise self._not_understood(0)
        return tree

    def _check_understood(self) -> None:
        seen: set[int | None] = set()
        selects = 0
        for node in self._tree.walk():
            in_merge = isinstance(node.parent, exp.When)
            if isinstance(node, _WRITES) and node is not self._tree and not in_merge:
                raise refused("a CTE or subquery may only read. Send a write alone, with sql_execute.")
            if isinstance(node, exp.CTE) and not isinstance(node.this, (exp.Query, exp.Values, *_WRITES)):
                raise refused("a CTE must hold a SELECT.")
            if isinstance(node, exp.Command) or (
                isinstance(node, exp.Table) and isinstance(node.this, exp.Dot)
            ):
                raise self._not_understood(0)
            if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
                seen.add(self._index(node.this))
            selects += isinstance(node, exp.Select)
        for index in sorted(self._table_positions - seen):
            if token_at(self._tokens, index + 1).key != "(":
                raise self._not_understood(index)
        # There may be more: sqlglot adds a SELECT of its own around a CTE's VALUES.
        if selects < sum(token.key == "select" for token in self._tokens):
            raise self._not_understood(0)

    def _check_nested_ctes(self) -> None:
        """Refuse the nested CTEs that can crash MariaDB 10.11, for all its users."""
        clauses = list(self._tree.find_all(exp.With))
        if not any(clause.find_ancestor(exp.With) for clause in clauses):
            return
        names = [self._name(cte.args["alias"].this).lower() for each in clauses for cte in each.expressions]
        if len(set(names)) < len(names) or any(clause.recursive for clause in clauses):
            raise refused(
                "a WITH inside a CTE can crash MariaDB, if there is RECURSIVE or two CTEs share a name. "
                "List all the CTEs in one WITH.",
                "no statement that is known to crash the server",
            )

    def _not_understood(self, index: int) -> ToolError:
        return unreadable("this is not understood", self._sql, self._tokens[index].start, _REWRITE)

    def _index(self, identifier: exp.Expr) -> int | None:
        match = _STAND_IN.fullmatch(identifier.name)
        return int(match[1]) if match else None

    def _name(self, identifier: exp.Expr) -> str:
        index = self._index(identifier)
        if index is None and not _PLAIN_WORD.fullmatch(identifier.name):
            raise self._not_understood(0)  # A dummy value.
        token = SqlToken("word", identifier.name, 0) if index is None else self._tokens[index]
        return token.name(self._dialect)

    def _is_pseudo_table(self, table: exp.Expr) -> bool:
        if self._dialect != "mysql" or table.args.get("db"):
            return False
        index = self._index(table.this)
        is_dual = index is not None and self._tokens[index].key == "dual"
        # In DELETE a FROM orders AS a, the first a picks among the tables after FROM.
        picks = isinstance(table.parent, exp.Delete) and table.arg_key == "tables"
        in_index_hint = isinstance(table.parent, exp.IndexTableHint)
        return is_dual or picks or in_index_hint

    def _is_target(self, node: exp.Expr) -> bool:
        if isinstance(node.parent, exp.Schema):
            node = node.parent
        return node.parent is self._tree and node.arg_key == "this" and self.is_write

    def _cte_key(self, identifier: exp.Expr) -> str:
        name = self._name(identifier)
        return ascii_lower(name) if self._dialect == "sqlite" else name

    def _scoped_nodes(self) -> Iterator[tuple[exp.Expr, frozenset[str]]]:
        """Yield each node with the CTEs in its scope. Where servers differ, a CTE counts as out of scope."""
        pending: list[tuple[exp.Expr, frozenset[str]]] = [(self._tree, frozenset())]
        while pending:
            node, outer = pending.pop()
            yield node, outer
            clause = node.args.get("with_")
            ctes = clause.expressions if clause else []
            names = [self._cte_key(cte.args["alias"].this) for cte in ctes]
            inner = outer.union(names) if names else outer
            for child in node.iter_expressions(reverse=True):
                if child is not clause:
                    pending.append((child, frozenset() if isinstance(child, exp.Returning) else inner))
            recursive = bool(clause and clause.recursive)
            for index, cte in enumerate(ctes):
                if self._dialect == "mysql":
                    # From inside a CTE, MariaDB does not always see those of an outer WITH.
                    pending.append((cte, frozenset(names[: index + recursive])))
                else:
                    sees_all = recursive or self._dialect == "sqlite"
                    pending.append((cte, inner if sees_all else outer.union(names[:index])))
