"""Decides what a model may read of a cell that the user wrote. Such code may hold values from the data."""

import ast
import warnings
from collections.abc import Collection, Iterable
from dataclasses import fields

from fumehood.policy import Policy
from fumehood_sandbox.result import Result

from . import withholding
from .redaction import Redactor

HIDDEN = "…"


def cell_for_model(
    policy: Policy, redactor: Redactor, code: str, result: Result, known: Collection[object]
) -> tuple[str, Result]:
    """Return the code as a model may read it, and the result with a `for_model` that obeys the policy.

    Where values are withheld, the comments go, and so does each text and number that is not `known`.
    """
    code = redactor.text(_without_values(code, known) if withholding.withholds_values(policy) else code)
    # Protected anew, since its description may quote the code.
    plain = Result(**{field.name: getattr(result, field.name) for field in fields(Result)})
    return code, withholding.protect(policy, redactor, plain, code, 0)


def constants_of(cells: Iterable[str]) -> set[object]:
    """Return the texts and numbers that are typed in these cells."""
    trees = filter(None, map(_parse, cells))
    return {node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)}


def _without_values(code: str, known: Collection[object]) -> str:
    if tree := _parse(code):
        for node in ast.walk(tree):
            if (
                isinstance(node, ast.Constant)
                and not isinstance(node.value, bool | None)
                and node.value not in known
            ):
                node.value = HIDDEN if isinstance(node.value, str) else ...
        try:
            return ast.unparse(tree)
        except (ValueError, RecursionError):
            pass
    return "# The code is hidden."


def _parse(code: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
