"""RestrictedPython's transformer, adjusted from guarding a web server's objects to guarding an analysis."""

import ast
from collections.abc import Iterator
from typing import Any

from RestrictedPython import RestrictingNodeTransformer

from . import rules
from .rules import Restricted

_VETTED_NAMES = frozenset(rules.REFUSED_BUILTINS + rules.REPLACED_BUILTINS)


class Transformer(RestrictingNodeTransformer):  # type: ignore[misc]
    """Syntax that neither this class nor its base knows is refused."""

    line = 0
    """Of the node last entered."""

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
        if name and not (is_method and rules.is_special(name)):
            rules.check_variable(name)

    def _as_written(self, node: ast.AST) -> Any:
        return self.node_contents_visit(node)

    # The base wraps items, loops, unpacking and calls for per-object permissions, of which there are none
    # here. Unwrapped, they keep their speed and meaning, and `df.query("@x")` still finds its caller's frame.
    visit_Subscript = visit_For = visit_comprehension = visit_With = visit_Call = _as_written
    visit_Assign = visit_AugAssign = visit_AnnAssign = visit_Module = _as_written
    visit_Nonlocal = visit_TryStar = visit_Match = visit_TypeAlias = _as_written

    def _binding(self, node: Any) -> Any:
        self.check_name(node, node.name)
        return self.node_contents_visit(node)

    visit_ClassDef = visit_TypeVar = visit_TypeVarTuple = visit_ParamSpec = _binding

    def visit_Name(self, node: ast.Name) -> ast.AST:
        """A cell may have a variable called `vars`, so a builtin is judged by what the name holds."""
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
        rules.check_attribute(node.attr)
        if not node.attr.startswith("_") and node.attr not in rules.FORMATTING:
            return super().visit_Attribute(node)
        # The base refuses underscores outright, and with them `self._total` and `row._asdict()`.
        owner = self.visit(node.value)
        if not isinstance(node.ctx, ast.Load):
            node.value = _call(node, ast.Name("_write_", ast.Load()), owner)
            return node
        if node.attr.startswith("__") and not rules.is_special(node.attr):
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
        """A pattern cannot hold calls, so what it captured is vetted before anything else sees it."""
        captured = [ast.Name(name, ast.Load()) for name in self._captures(node.pattern)]
        pattern, node.pattern = node.pattern, None  # type: ignore[assignment]
        self.node_contents_visit(node)
        node.pattern = pattern
        if captured:
            check = _guard(pattern, "admit", *captured)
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
                    rules.check_attribute(name)
                case ast.MatchClass(kwd_attrs=names):
                    for name in names:
                        rules.check_attribute(name)


def _guard(place: ast.AST, name: str, *arguments: ast.expr) -> ast.Call:
    return _call(place, ast.Attribute(ast.Name("_guards_", ast.Load()), name, ast.Load()), *arguments)


def _call(place: ast.AST, function: ast.expr, *arguments: ast.expr) -> ast.Call:
    return ast.copy_location(ast.Call(function, list(arguments), []), place)
