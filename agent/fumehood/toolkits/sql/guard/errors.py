"""The two ways in which the guard turns a statement down."""

from fumehood.tools.context import ToolDeniedError, ToolError


def refused(message: str, rule: str = "databases are read-only") -> ToolDeniedError:
    return ToolDeniedError(f"Refused: {message}", rule=rule)


def unreadable(problem: str, sql: str, position: int, fix: str) -> ToolError:
    line = sql.count("\n", 0, position) + 1
    return ToolError(
        f"Cannot read the SQL at line {line}, near {sql[position : position + 40]!r}: {problem}. {fix}"
    )
