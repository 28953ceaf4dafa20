"""Finds the numbers in a cell's output that the model typed into the code rather than computed.

The code is parsed, never run. A literal is followed through variables, containers, formatting and the model's
own functions, from cell to cell, until it is printed. One that only steers a computation, like the 5 in
`head(5)`, is dropped.
"""

import ast
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal

from .numerals import POWERS, numerals, plain

_FILE = "<typed>"
_MAGIC = re.compile(r"^([ \t]*)[!%]+(.*)", re.MULTILINE)
_SELECTED = re.compile(
    r"\bselect\s+'?(-?[\d.]+)'?\s*(?:,|;|as\b|from\b|union\b|$)|,\s*'?(-?[\d.]+)'?\s+as\b", re.IGNORECASE
)
_QUERY = re.compile(r"\s*(?:select|with)\s", re.IGNORECASE)
_PRINTERS = {
    *("print", "pprint", "pp", "display", "write", "writelines", "writerow", "exit", "system"),
    *("info", "warn", "warning", "error", "critical"),
}
# Functions whose result still shows their first argument, or all of their arguments.
_KEEP_FIRST = {"round", "around", "float", "int", "abs", "Decimal", "float64", "int64", "sorted", "enumerate"}
_KEEP_ALL = {
    *("str", "repr", "format", "join", "dumps", "loads", "dedent", "eval", "tabulate", "Markdown", "HTML"),
    *("list", "tuple", "set", "dict", "zip", "array", "asarray", "Series", "DataFrame", "StringIO", "concat"),
}
_ADDERS = {"append", "extend", "insert", "add", "update", "add_row"}
_SUMMARIES = {
    *("sum", "mean", "median", "std", "var", "count", "size", "shape", "nunique", "value_counts", "corr"),
    *("agg", "describe", "quantile", "min", "max", "cumsum", "diff", "pct_change", "index"),
}
# The calls that make or extend a Plotly figure, and the keywords whose values its summary shows.
_PLOTLY = re.compile(r"(px|go)\.\w+|\w*\.(Figure|Bar|Scatter|Pie|add_(traces?|bar|scatter|pie))")
_PLOTTED = ("data", "data_frame", "trace", "x", "y", "z", "r", "values", "value", "name")
_UNLIMITED = 10**9
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)

Literals = Counter[Decimal | str]
"""How often each literal may appear. A string stands for a parameter of the function being read."""


@dataclass(frozen=True)
class _Function:
    """The literals that a function defined by the model prints and returns."""

    parameters: list[str]
    prints: Literals
    returns: Literals


@dataclass
class LiteralTracker:
    """Follows numeric literals through a conversation's cells, which must be given in order."""

    _variables: dict[str, Literals] = field(default_factory=dict)
    _functions: dict[str, _Function] = field(default_factory=dict)
    _prints: Literals = field(default_factory=Counter)
    _returns: Literals = field(default_factory=Counter)
    _loops: int = 0
    _branches: int = 0

    def typed_in(self, code: str) -> dict[Decimal, int]:
        """Return the absolute values that this cell may print without computing them, and how often."""
        self._prints, self._loops, self._branches = Counter(), 0, 0
        try:
            body = parse(code).body
            self._block(body[:-1])
            for last in body[-1:]:
                self._show(self._value(last.value)) if isinstance(last, ast.Expr) else self._statement(last)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            self._prints = _literals_in(code)
        return {size: times for size, times in self._prints.items() if isinstance(size, Decimal)}

    def summarize_function(self, parameters: list[str], body: list[ast.stmt]) -> _Function:
        """Read a function's body, and return the literals that it prints and returns."""
        self._block(body)
        return _Function(parameters, self._prints, self._returns)

    def _show(self, literals: Literals) -> None:
        self._prints.update(_repeated(literals) if self._loops else literals)

    def _block(self, nodes: Iterable[ast.AST]) -> None:
        for node in nodes:
            self._statement(node)

    def _statement(self, node: ast.AST) -> None:
        match node:
            case ast.Assign():
                self._assign(node.targets, node.value)
            case ast.AnnAssign(value=ast.expr() as value):
                self._assign([node.target], value)
            case ast.AugAssign():
                whole = self._value(ast.BinOp(node.target, node.op, node.value))
                is_text = isinstance(node.value, ast.JoinedStr | ast.List) or _is_text(node.value)
                if isinstance(node.target, ast.Name):
                    self._variables[node.target.id] = _repeated(whole) if is_text else Counter()
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._define(node.name, node.args, node.body)
            case ast.Return(value=ast.expr() as value):
                self._returns.update(self._value(value))
            case ast.Raise(exc=ast.Call() as error):
                self._show(self._all(error.args))
            case ast.Assert(msg=ast.expr() as message):
                self._show(self._value(message))
            case ast.For() | ast.While():
                if isinstance(node, ast.For):
                    self._bind(node.target, self._value(node.iter))
                self._loops += 1
                self._branch([*node.body, *node.orelse])
                self._loops -= 1
            case ast.If() | ast.Try() | ast.Match():
                self._branch(ast.iter_child_nodes(node))
            case ast.expr():
                self._value(node)
            case _:
                self._block(ast.iter_child_nodes(node))

    def _branch(self, nodes: Iterable[ast.AST]) -> None:
        self._branches += 1
        self._block(nodes)
        self._branches -= 1

    def _assign(self, targets: list[ast.expr], value: ast.expr) -> None:
        match targets, value:
            case [ast.Name(name)], ast.Lambda():
                self._define(name, value.args, [ast.Return(value.body)])
            case [ast.Tuple(names)], ast.Tuple(values) if len(names) == len(values):
                for target, literals in zip(names, [self._value(each) for each in values], strict=True):
                    self._bind(target, literals)
            case _:
                literals = self._value(value)
                for target in targets:
                    self._bind(target, literals)

    def _bind(self, target: ast.expr, literals: Literals, *, adds: bool = False) -> None:
        match target:
            case ast.Name(name):
                # A branch may not have run, so the old value may still be there.
                old = self._variables.get(name) if adds or self._branches else None
                self._variables[name] = old | literals if old else literals
            case ast.Tuple(items) | ast.List(items):
                for item in items:
                    self._bind(item, literals)
            case ast.Subscript(whole) | ast.Attribute(whole) | ast.Starred(whole):
                self._bind(whole, _repeated(literals), adds=True)

    def _define(self, name: str, arguments: ast.arguments, body: list[ast.stmt]) -> None:
        names = [each.arg for each in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]
        inside = LiteralTracker(self._variables | {each: Counter([each]) for each in names}, self._functions)
        self._functions[name] = inside.summarize_function(names, body)

    def _all(self, nodes: Iterable[ast.AST | None]) -> Literals:
        total: Literals = Counter()
        for node in filter(None, nodes):
            total.update(self._value(node))
        return total

    def _value(self, node: ast.AST) -> Literals:
        match node:
            case ast.Constant(str() as text):
                return _literals_in(text)
            case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                is_finite = isinstance(number, int) or math.isfinite(number)
                return Counter([Decimal(number if isinstance(number, int) else repr(number))] * is_finite)
            case ast.Name(name):
                return self._variables.get(name, Counter())
            case ast.Attribute(whole, name):
                literals = self._value(whole)
                return Counter() if name in _SUMMARIES else literals
            case ast.Subscript(inner) | ast.FormattedValue(inner):
                return self._value(inner)
            case ast.NamedExpr():
                self._assign([node.target], node.value)
                return self._value(node.target)
            case ast.IfExp():
                return self._value(node.body) | self._value(node.orelse)
            case ast.BinOp():
                return self._operation(node)
            case ast.Call():
                return self._call(node)
            case ast.Compare() | ast.Lambda():
                return Counter()
            case _ if isinstance(node, _COMPREHENSIONS):
                for generator in node.generators:
                    self._bind(generator.target, self._value(generator.iter))
                self._loops += 1
                literals = self._all([node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt])
                self._loops -= 1
                return _repeated(literals)
        return self._all(ast.iter_child_nodes(node))

    def _operation(self, node: ast.BinOp) -> Literals:
        """Return the literals that survive an operator. Arithmetic drops them, except as in `42 * 1`."""
        left, right = self._value(node.left), self._value(node.right)
        if _has_text(node):
            return _repeated(left) if isinstance(node.op, ast.Mult) else left + right
        neutral = 0 if isinstance(node.op, ast.Add | ast.Sub) else 1
        if isinstance(node.right, ast.Constant) and node.right.value == neutral:
            return left
        if isinstance(node.left, ast.Constant) and node.left.value == neutral:
            return right if isinstance(node.op, ast.Add | ast.Sub | ast.Mult) else Counter()
        return Counter()

    def _call(self, node: ast.Call) -> Literals:
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
        receiver = self._value(node.func) if isinstance(node.func, ast.Attribute) else Counter()
        positional = [self._value(each) for each in node.args]
        named = {each.arg or "": self._value(each.value) for each in node.keywords}
        given: Literals = Counter()
        for literals in (*positional, *(named.values() if name in ("format", "dict", "DataFrame") else ())):
            given.update(literals)
        if isinstance(node.func, ast.Name) and (function := self._functions.get(name)):
            arguments = dict(zip(function.parameters, positional, strict=False)) | named
            self._show(_substitute(function.prints, arguments))
            return _substitute(function.returns, arguments)
        owner = getattr(node.func, "value", None)
        if _PLOTLY.fullmatch(f"{getattr(owner, 'id', '')}.{name}"):
            given = sum((named[key] for key in _PLOTTED if key in named), given)
            if owner and name.startswith("add_"):
                self._bind(owner, given, adds=True)
            return receiver + given
        if name == "show":
            self._show(receiver)
        elif name in _PRINTERS:
            self._show(given)
        elif name in _ADDERS and isinstance(node.func, ast.Attribute):
            self._bind(node.func, given)
        elif name in _KEEP_FIRST and not receiver and not _is_method(node):
            return positional[0] if positional else Counter()
        elif name in _KEEP_ALL:
            return _repeated(receiver + given) if name in ("DataFrame", "Series") else receiver + given
        elif node.args and _is_query(node.args[0]):
            return positional[0]
        return receiver


def parse(code: str) -> ast.Module:
    """Parse a cell. A magic or a shell command counts as printing its text."""
    # Such as for "\d". A filter by name, since `catch_warnings` is not safe among threads.
    warnings.filterwarnings("ignore", module=_FILE)
    try:
        return ast.parse(code.strip(), _FILE)
    except SyntaxError:
        return ast.parse(_MAGIC.sub(lambda line: f"{line[1]}print({line[2]!r})", code.strip()), _FILE)


def _literals_in(text: str) -> Literals:
    if _QUERY.match(text) and re.search(r"(?i)\s(?:from|as)\s|\A\s*select\s+[-\d]", text):
        # The rest of a query filters and limits.
        text = "; ".join("".join(groups) for groups in _SELECTED.findall(text))
    found: Literals = Counter()
    for numeral in numerals(plain(text)):
        for each in (numeral, *numeral.parts()):
            found.update(each.values())
            if (power := POWERS.get(each.unit, 0)) > 0:
                found.update(size.scaleb(power) for size in each.values())
    return found


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _is_query(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and bool(_QUERY.match(str(node.value)))


def _is_method(call: ast.Call) -> bool:
    """Tell whether a call is a method's, like `column.round(2)`, and not a module's, like `np.round(x)`."""
    owner = getattr(call.func, "value", None)
    return owner is not None and getattr(owner, "id", "") not in ("np", "numpy", "decimal")


def _has_text(node: ast.AST) -> bool:
    """Tell whether an operator joins or formats text or lists, as far as the code itself shows."""
    if isinstance(node, ast.BinOp):
        return _has_text(node.right) or _has_text(node.left)
    is_str = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "str"
    return is_str or _is_text(node) or isinstance(node, ast.JoinedStr | ast.List)


def _repeated(literals: Literals) -> Literals:
    return Counter(dict.fromkeys(literals, _UNLIMITED))


def _substitute(literals: Literals, arguments: dict[str, Literals]) -> Literals:
    filled: Literals = Counter()
    for each, times in literals.items():
        inner = arguments.get(each, {}) if isinstance(each, str) else {each: 1}
        filled.update({size: min(times * count, _UNLIMITED) for size, count in inner.items()})
    return filled
