"""Rewrites a cell's syntax tree so that it calls the guards. It is imported only for `python.restricted`.

The restriction is a guard rail inside the sandbox, and not the security boundary.
"""

import ast
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from RestrictedPython import RestrictingNodeTransformer

from . import guards, imports
from .guards import Restricted

# The transformer takes several frames for each level of syntax, and `a + b + ...` has a level for each term.
_TRANSFORMER_FRAMES = 20_000
_IPYTHON_NAMES = ("get_ipython", "In", "Out", "_ih", "_oh", "_dh", "open", "exit", "quit")

# joblib's processes lack our modules. It sends the guards by value if it cannot find where they came from.
for _module in (imports, guards):
    del sys.modules[_module.__name__]

_VETTED_NAMES = frozenset(guards.REFUSED_BUILTINS + guards.REPLACED_BUILTINS)


def make_guards(allowed: Sequence[str] | None) -> dict[str, Any]:
    """Return the global variables through which a transformed cell calls its guards."""
    checks = guards.Guards(allowed, hidden=_IPYTHON_NAMES)
    return {"_getattr_": checks.read, "_write_": checks.write, "_guards_": checks}


def transform(cell: ast.Module) -> ast.Module:
    """Return the cell with its guards inserted. Raise Restricted if its text alone breaks a rule."""
    transformer, limit = _CellTransformer(), sys.getrecursionlimit()
    sys.setrecursionlimit(limit + _TRANSFORMER_FRAMES)
    try:
        guarded: ast.Module = ast.fix_missing_locations(transformer.visit(cell))
    except Restricted as refusal:
        raise Restricted(f"Line {transformer.line}: {refusal} Nothing in the cell ran.") from None
    finally:
        sys.setrecursionlimit(limit)
    return guarded


class _CellTransformer(RestrictingNodeTransformer):  # type: ignore[misc]
    """RestrictedPython's transformer, adapted to data analysis. It refuses unknown syntax."""

    line = 0
    """The line number of the node that was last visited."""

    def visit(self, node: ast.AST) -> Any:
        self.line = getattr(node, "lineno", self.line)
        return super().visit(node)

    def error(self, node: ast.AST, info: str) -> None:
        raise Restricted(f"this ({info.rstrip('.')})", "Write it another way.")

    def not_allowed(self, node: ast.AST) -> None:
        name = type(node).__name__
        what = "async or await" if name.startswith(("Async", "Await")) else f"the syntax {name}"
        raise Restricted(what, "Ordinary functions, classes, loops and comprehensions are allowed.")

    def check_name(self, node: Any, name: str | None, allow_magic_methods: bool = False) -> None:
        is_method = allow_magic_methods and node.col_offset > 0
        if name and not (is_method and guards.is_special(name)):
            guards.check_variable(name)

    def _visit_unwrapped(self, node: ast.AST) -> Any:
        return self.node_contents_visit(node)

    # The base wraps items, loops, unpacking and calls for per-object permissions, of which there are none
    # here. Unwrapped, they keep their speed and meaning, and `df.query("@x")` still finds its caller's frame.
    visit_Subscript = visit_For = visit_comprehension = visit_With = visit_Call = _visit_unwrapped
    visit_Assign = visit_AugAssign = visit_AnnAssign = visit_Module = _visit_unwrapped
    visit_Nonlocal = visit_TryStar = visit_Match = visit_TypeAlias = _visit_unwrapped

    def _visit_binding(self, node: Any) -> Any:
        self.check_name(node, node.name)
        return self.node_contents_visit(node)

    visit_ClassDef = visit_TypeVar = visit_TypeVarTuple = visit_ParamSpec = _visit_binding

    def visit_Name(self, node: ast.Name) -> ast.AST:
        # A cell may have a variable called `vars`, so a builtin is judged by what the name holds.
        self.check_name(node, node.id)
        is_read = isinstance(node.ctx, ast.Load)
        return _guard(node, "vet", node) if is_read and node.id in _VETTED_NAMES else node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        match node:
            case ast.Attribute(ast.Attribute(owner, "__class__"), "__name__" | "__qualname__", ast.Load()):
                node.value = _guard(node, "class_of", self.visit(owner))
                return node
            case ast.Attribute(ast.Name("self"), "__class__", ast.Load()):
                return _guard(node, "class_of", node.value)
        guards.check_attribute(node.attr)
        if not node.attr.startswith("_") and node.attr not in guards.FORMATTING:
            return super().visit_Attribute(node)
        # The base refuses underscores outright, and with them `self._total` and `row._asdict()`.
        owner = self.visit(node.value)
        if not isinstance(node.ctx, ast.Load):
            node.value = _call(node, ast.Name("_write_", ast.Load()), owner)
            return node
        if node.attr.startswith("__") and not guards.is_special(node.attr):
            node.value = owner  # Only the compiler knows the mangled name.
            return _guard(node, "vet", node)
        return _guard(node, "getattr", owner, ast.Constant(node.attr))

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        checks = []
        for alias in node.names:
            self.check_name(node, alias.asname or alias.name.partition(".")[0])
            check = _guard(node, "check_import", ast.Constant(alias.name))
            checks.append(ast.copy_location(ast.Expr(check), node))
        return [*checks, node]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        module = "." * node.level + (node.module or "")
        statements: list[ast.stmt] = []
        for alias in node.names:
            self.check_name(node, name := alias.asname or alias.name)
            if name == "*":
                statements.append(ast.Expr(_guard(node, "import_all", ast.Constant(module))))
            else:
                value = _guard(node, "import_from", ast.Constant(module), ast.Constant(alias.name))
                statements.append(ast.Assign([ast.Name(name, ast.Store())], value))
        return [node] if module == "__future__" else [ast.copy_location(each, node) for each in statements]

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        # A pattern cannot hold calls, so what it captured is checked before anything else sees it.
        captured = [ast.Name(name, ast.Load()) for name in self._captures(node.pattern)]
        pattern, node.pattern = node.pattern, None  # type: ignore[assignment]
        self.node_contents_visit(node)
        node.pattern = pattern
        if captured:
            check = _guard(pattern, "check_captures", *captured)
            node.guard = ast.BoolOp(ast.And(), [check, node.guard]) if node.guard else check
        return node

    def _captures(self, pattern: ast.pattern) -> Iterator[str]:
        for part in ast.walk(pattern):
            match part:
                case (
                    ast.MatchAs(name=str(name)) | ast.MatchStar(str(name)) | ast.MatchMapping(rest=str(name))
                ):
                    self.check_name(part, name)
                    yield name
                case ast.Name(name):
                    self.check_name(part, name)
                case ast.Attribute(attr=name):
                    guards.check_attribute(name)
                case ast.MatchClass(kwd_attrs=names):
                    for name in names:
                        guards.check_attribute(name)


def _guard(location: ast.AST, name: str, *arguments: ast.expr) -> ast.Call:
    return _call(location, ast.Attribute(ast.Name("_guards_", ast.Load()), name, ast.Load()), *arguments)


def _call(location: ast.AST, function: ast.expr, *arguments: ast.expr) -> ast.Call:
    return ast.copy_location(ast.Call(function, list(arguments), []), location)
