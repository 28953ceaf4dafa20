"""`python.restricted`: a guard rail for cells, inside the sandbox. Imported only when it is on."""

import ast
import sys
from collections.abc import Sequence
from typing import Any

from . import guards as restricted_guards
from . import imports, rules
from .rules import Restricted
from .syntax import Transformer

# The transformer takes several frames for each level of syntax, and `a + b + ...` has a level for each term.
_TRANSFORMER_FRAMES = 20_000
_IPYTHONS_NAMES = ("get_ipython", "In", "Out", "_ih", "_oh", "_dh", "open", "exit", "quit")

# joblib's processes lack our modules. It sends the guards by value if it cannot find where they came from.
for _module in (imports, restricted_guards, rules):
    del sys.modules[_module.__name__]


def make_guards(allowed: Sequence[str] | None) -> dict[str, Any]:
    """The globals that a transformed cell needs."""
    guards = restricted_guards.Guards(allowed, hidden=_IPYTHONS_NAMES)
    return {"_getattr_": guards.read, "_write_": guards.write, "_guards_": guards}


def transform(cell: ast.Module) -> ast.Module:
    """The cell with its guards in place. Raises Restricted for what is plain from its text."""
    transformer, limit = Transformer(), sys.getrecursionlimit()
    sys.setrecursionlimit(limit + _TRANSFORMER_FRAMES)
    try:
        guarded: ast.Module = ast.fix_missing_locations(transformer.visit(cell))
    except Restricted as refusal:
        raise Restricted(f"Line {transformer.line}: {refusal} Nothing in the cell ran.") from None
    finally:
        sys.setrecursionlimit(limit)
    return guarded
