"""Splits SQL into tokens as its server does, and refuses the spellings that could be read in two ways.

sqlglot's tokenizer is lenient and serves many dialects, so it never sees the caller's strings, quoted names
or comments. The server never sees the comments.
"""

import re
import string
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from fumehood.tools.context import ToolDeniedError, ToolError

Dialect = Literal["sqlite", "postgres", "mysql"]

MAX_CHARS = 200_000
MAX_TOKENS = 20_000
MAX_DEPTH = 30

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_LETTER = r"A-Za-z_\x80-\U0010ffff"
_WORD = rf"[{_LETTER}][{_LETTER}0-9$]*+"
_PLAIN_STRING = r"'(?:[^']++|'')*+'"
_ESCAPED_STRING = r"'(?:[^'\\]++|''|\\.)*+'"
_DOUBLE_QUOTED = r'"(?:[^"]++|"")*+"'
_BACKTICKED = r"`(?:[^`]++|``)*+`"
_COMMON = {
    "space": r"[ \t\r\n\f]++",
    "block": r"/\*",
    # After a name or a bracket, a colon is PostgreSQL's slice. SQLite takes `:a(...)` for one name.
    "parameter": rf"(?<![{_LETTER}0-9$'\"`)\]:]):[^\W\d]\w*+(?![{_LETTER}$('\"`])",
    "number": rf"(?>0[xX][0-9a-fA-F]+|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?![{_LETTER}$.])",
}
_BY_DIALECT = {
    "sqlite": {
        "comment": r"--[^\n]*+",
        "string": rf"[xX]?{_PLAIN_STRING}",
        "quoted": rf"{_DOUBLE_QUOTED}|{_BACKTICKED}|\[[^\]]*+\]",
        "word": _WORD,
        "symbol": r"[(),;.]|(?:(?!--|/\*)[-+*/%<>=!~&|])++",
    },
    "postgres": {
        "comment": r"--[^\r\n]*+",
        "string": rf"[eE]{_ESCAPED_STRING}|(?:[bBxXnN]|[uU]&)?{_PLAIN_STRING}"
        rf"|(?P<tag>\$(?:[{_LETTER}][{_LETTER}0-9]{{0,62}})?\$).*?(?P=tag)",
        "quoted": _DOUBLE_QUOTED,
        "word": rf"""(?![uU]&"|[eE]'){_WORD}""",
        "symbol": r"::|:=|[(),;.:\[\]]|(?:(?!--|/\*)[-+*/%<>=!~&|^@#?])++",
    },
    "mysql": {
        "comment": r"(?:#|--(?=[ \t\r\n\f]|\Z))[^\n]*+",
        "string": rf"""[bBxX]'[0-9a-fA-F]*+'|[nN]?{_ESCAPED_STRING}|"(?:[^"\\]++|""|\\.)*+\"""",
        "quoted": _BACKTICKED,
        # A name may start with digits, as 2024_sales does. 1e1from is a number and a keyword.
        "word": rf"(?![bBxX]'){_WORD}|[0-9]++(?![eE]){_WORD}",
        "symbol": r"[(),;.]|(?:(?!--|/\*)[-+*/%<>=!~&|^])++",
    },
}
_PATTERNS = {
    dialect: re.compile("|".join(f"(?P<{kind}>{each})" for kind, each in (_COMMON | own).items()), re.DOTALL)
    for dialect, own in _BY_DIALECT.items()
}
_COMMENT_MARK = re.compile(r"/\*|\*/")
# For text that matches no token: a pattern for its start, the problem, and the fix.
_HINTS = (
    (r'[uU]&"', "a name has Unicode escapes", "Write the characters themselves."),
    (
        r"""[eEbBxX]?['"`\[]|\$[^\W\d]*\$""",
        "a quote is not closed, or is not this database's",
        "Check the quotes.",
    ),
    (r"--", "this database needs a space after --", "Write `-- comment`, or `- -1` to subtract."),
    (r"@|:=", "variables are not supported", "Use a CTE, a window function or a :name parameter."),
    (r"[?$:]", "this is no parameter", "Write parameters as :name, between spaces, and casts with CAST()."),
    (r"[0-9]", "a number runs into a name", "Put a space between them, or quote the name."),
    (r"", "this character has no meaning here", "Remove it, or put it in a string."),
)


@dataclass(frozen=True, slots=True)
class SqlToken:
    """A word, name, value or symbol of a statement, with its position."""

    kind: str
    """One of word, quoted, name (a word beside a dot, so no keyword), string, number, parameter or symbol."""
    text: str
    start: int

    @property
    def end(self) -> int:
        """The position just after the token."""
        return self.start + len(self.text)

    @property
    def key(self) -> str:
        """Return the text to compare with keywords and symbols, or "" if the token can be neither."""
        return ascii_lower(self.text) if self.kind in ("word", "symbol") else ""

    @property
    def is_name(self) -> bool:
        """Whether the token could be a name."""
        return self.kind in ("word", "quoted", "name")

    def name(self, dialect: Dialect) -> str:
        """Return the name that the server looks up for this token."""
        if self.kind in ("word", "name"):
            return ascii_lower(self.text) if dialect == "postgres" else self.text
        quote, inside = self.text[0], self.text[1:-1]
        return inside if quote == "[" else inside.replace(quote * 2, quote)


_NO_TOKEN = SqlToken("symbol", "", 0)


def refused(message: str, rule: str = "databases are read-only") -> ToolDeniedError:
    """Return the error for a statement that a rule forbids."""
    return ToolDeniedError(f"Refused: {message}", rule=rule)


def unreadable(problem: str, sql: str, position: int, fix: str) -> ToolError:
    """Return the error for a statement that the guard cannot read at `position`."""
    line = sql.count("\n", 0, position) + 1
    return ToolError(
        f"Cannot read the SQL at line {line}, near {sql[position : position + 40]!r}: {problem}. {fix}"
    )


def ascii_lower(text: str) -> str:
    """Lower only ASCII letters, as servers do in keywords. `str.lower` turns the Kelvin sign into a k."""
    return text.translate(_ASCII_LOWER)


def token_at(tokens: list[SqlToken], index: int) -> SqlToken:
    """Return the token at `index`, or an empty one beyond either end."""
    return tokens[index] if 0 <= index < len(tokens) else _NO_TOKEN


def tokenize(sql: str, dialect: Dialect) -> list[SqlToken]:
    """Return the tokens of `sql`, which must be exactly one statement."""
    if len(sql) > MAX_CHARS:
        raise ToolError(f"The SQL has over {MAX_CHARS:,} characters. Pass long values as parameters.")
    if found := re.search(r"[\x00\ud800-\udfff]", sql):
        raise unreadable("it holds a NUL or half a character", sql, found.start(), "Remove it.")
    tokens: list[SqlToken] = []
    depth, ended = 0, False
    for token in _scan(sql, dialect):
        if token.key == ";":
            ended = bool(tokens)
            continue
        if ended:
            raise refused("this is more than one statement. Send each in a call of its own.", "one statement")
        tokens.append(token)
        depth += (token.key in ("(", "[")) - (token.key in (")", "]"))
        if depth < 0:
            raise unreadable("this bracket closes nothing", sql, token.start, "Remove it.")
        if depth > MAX_DEPTH:
            raise ToolError(f"The SQL nests brackets more than {MAX_DEPTH} deep. Flatten it with CTEs.")
        if len(tokens) > MAX_TOKENS:
            raise ToolError(f"The SQL has over {MAX_TOKENS:,} words, values and symbols. Split it up.")
    if not tokens:
        raise ToolError("The SQL is empty. Send one statement.")
    for index in range(len(tokens)):
        _check_neighbours(tokens, index, sql, dialect)
    return tokens


def _scan(sql: str, dialect: Dialect) -> Iterator[SqlToken]:
    position = int(sql.startswith("\ufeff"))
    while position < len(sql):
        match = _PATTERNS[dialect].match(sql, position)
        if not match:
            problem, fix = next(hint for start, *hint in _HINTS if re.compile(start).match(sql, position))
            raise unreadable(problem, sql, position, fix)
        token = SqlToken(str(match.lastgroup), match.group(), position)
        position = _end_of_comment(sql, position, dialect) if token.kind == "block" else token.end
        if token.kind == "word" and not token.text.isprintable():
            # SQLite skips a byte order mark, and the others take it for a letter.
            raise unreadable("it holds an invisible character", sql, token.start, "Use plain spaces.")
        if token.kind not in ("space", "comment", "block"):
            yield token


def _end_of_comment(sql: str, start: int, dialect: Dialect) -> int:
    if dialect == "mysql" and sql.startswith(("/*!", "/*M!", "/*m!", "/*+"), start):
        raise refused("the server would run a /*! or /*+ comment. Remove it.", "no executable comments")
    if dialect == "postgres":
        depth = 0
        for mark in _COMMENT_MARK.finditer(sql, start):
            depth += 1 if mark.group() == "/*" else -1
            if not depth:
                return mark.end()
    elif (end := sql.find("*/", start + 2)) >= 0:
        return end + 2
    raise unreadable("a comment is not closed", sql, start, "End it with */.")


def _check_neighbours(tokens: list[SqlToken], index: int, sql: str, dialect: Dialect) -> None:
    """Refuse a token that is ambiguous beside its neighbours, and mark the words beside a dot as names."""
    before, token, after = token_at(tokens, index - 1), tokens[index], token_at(tokens, index + 1)
    if token.kind == "number" and before.is_name and before.end == token.start:
        raise unreadable("a name runs into a number", sql, before.start, "Add a space, or quote the name.")
    if dialect == "postgres" and token.kind == before.kind == "string":
        # The second would be read with the escapes of the first.
        raise unreadable("one string follows another", sql, token.start, "Join them with ||.")
    if token.key != ".":
        return
    of_a_value = dialect == "postgres" and before.key in (")", "]")
    spaced = dialect == "mysql" and (before.end, token.end) != (token.start, after.start)
    if spaced or not (before.is_name or of_a_value) or not (after.is_name or after.key == "*"):
        raise unreadable("a dot is out of place", sql, token.start, "Write table.column, with no spaces.")
    if after.kind == "word":
        tokens[index + 1] = replace(after, kind="name")
        if dialect == "mysql" and before.kind == "word":
            tokens[index - 1] = replace(before, kind="name")
