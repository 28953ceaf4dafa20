"""What of a cell is to run outside the sandbox."""

import ast
import itertools
import re
import warnings
from dataclasses import dataclass

from fumehood.store.conversation import Cell

from .text import commented

_SANDBOX_FOLDER = re.compile(r"(?<![\w./])/mnt/(?:data|inputs)(?![\w.-])")
_FAILED_AT = re.compile(r'^[ |]*File "<cell \d+>", line (\d{1,9}), in <module>', re.MULTILINE)
_EXIT = re.compile("exit|quit|SystemExit")
_MAGIC = re.compile(r"^([ \t]*+)(?:[\w, ]+= *)?[%!].*", re.MULTILINE)


@dataclass(frozen=True)
class Runnable:
    code: str
    left_out: str = ""
    """As comments."""


def runnable(cell: Cell) -> Runnable:
    """Only what completed in the sandbox. What failed there may well have been stopped by its walls.

    A failed cell's earlier statements stay, because later cells may use their variables.
    """
    code = relocated(re.sub(r"\r\n?", "\n", cell.code))
    if cell.status == "ok":
        code = code.strip("\n")
        return Runnable(f"_runtime.run_until_exit(\n{quoted(code)})" if _may_exit(code) else code)
    lines = code.split("\n")
    done = _completed_lines(code, cell) if cell.state == "kept" else 0
    return Runnable("\n".join(lines[:done]).strip("\n"), commented("\n".join(lines[done:]).strip("\n")))


def relocated(text: str) -> str:
    return _SANDBOX_FOLDER.sub(".", text)


def quoted(code: str) -> str:
    """As a string literal of as many lines, for an argument."""
    return "".join(f"    {line!r}\n" for line in code.splitlines(keepends=True))


def parsed(code: str, *, must_compile: bool = False) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code, feature_version=(3, 11))
            if must_compile:
                compile(tree, "<cell>", "exec", dont_inherit=True)  # Refuses a top-level `await`.
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return tree


def _may_exit(code: str) -> bool:
    tree = parsed(code, must_compile=True) if _EXIT.search(code) else None
    names = (
        (getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(tree)) if tree else ()
    )
    return any(name and _EXIT.fullmatch(name) for name in names)


def _completed_lines(code: str, cell: Cell) -> int:
    places = _FAILED_AT.findall(cell.error.traceback) if cell.error else []
    if not places or code.lstrip().startswith("%%"):
        return 0
    tree = parsed(code) or parsed(_MAGIC.sub(r"\1pass", code))
    done = 0
    statements = tree.body if tree else []
    for statement, following in itertools.pairwise(statements):
        if (end := statement.end_lineno or 0) < min(int(places[-1]), following.lineno):
            done = end
    return done
