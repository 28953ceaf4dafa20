"""Evaluates a step's condition and computed arguments, with asteval.

asteval bounds neither time nor memory. The calculator uses a process for that; here the grammar is limited.
With no loop, power, repetition or method, the work is at most the expression's length times the data's size.
"""

import ast
import operator
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from fumehood.tools.arguments import suggest
from fumehood.tools.result import as_text

MAX_CHARS = 2000
MAX_DEPTH = 40
MAX_TEXT_CHARS = 4 * 2**20
_MAX_BITS = 4096
_STEP_FIELDS = ("result", "ok", "error", "skipped")
_FORMAT = re.compile(r",?(\.\d\d?)?[dfe%]?")
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, whole: item in whole,
    ast.NotIn: lambda item, whole: item not in whole,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (len, abs, min, max, any, all, float)},
    "sum": lambda numbers: sum(numbers),
    "round": lambda number, digits=None: round(number, digits and max(-400, min(digits, 400))),
}
_ALLOWED: tuple[type, ...] = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.Slice, ast.Load, ast.Call),
    *(ast.List, ast.Dict, ast.JoinedStr, ast.FormattedValue, ast.IfExp),
    *(ast.BinOp, *_OPERATORS, ast.UnaryOp, ast.UAdd, ast.USub, ast.Not, ast.BoolOp, ast.boolop),
    *(ast.Compare, ast.cmpop),
)
_GRAMMAR = (
    "Use comparisons, and, or, not, + - * / // %, [index], lists, dicts, f-strings "
    f"and the functions {', '.join(_FUNCTIONS)}"
)
_CONSTANTS = {"true": True, "false": False, "null": None}


class ExpressionError(Exception):
    """An expression is invalid, or cannot be evaluated."""


class Expression:
    """An expression that is checked against the grammar, the chain's inputs and its earlier steps."""

    def __init__(
        self, text: str, *, inputs: Collection[str], earlier: Collection[str], later: Collection[str]
    ):
        if len(text) > MAX_CHARS:
            raise ExpressionError(f"it is over {MAX_CHARS:,} characters long")
        self._text = text
        try:
            # In brackets, so that it may span lines.
            self._tree = ast.parse(f"(\n{text}\n)", mode="eval").body
        except (SyntaxError, ValueError) as error:
            reason = str(getattr(error, "msg", error)).rstrip("?.")
            raise ExpressionError(f"cannot read it ({reason}). Text needs quotes, and a test ==") from None
        except (RecursionError, MemoryError):
            raise ExpressionError("it nests too deeply") from None
        self._inputs, self._earlier, self._later = inputs, earlier, later
        if problems := list(dict.fromkeys(self._problems(self._tree, MAX_DEPTH))):
            raise ExpressionError("; ".join(problems))

    def _problems(self, node: ast.AST, depth: int) -> Iterator[str]:
        children = list(ast.iter_child_nodes(node))
        if not depth:
            yield "it nests too deeply"
            return
        if not isinstance(node, _ALLOWED) or (isinstance(node, ast.Dict) and None in node.keys):
            shown = ast.unparse(node)[:40] if isinstance(node, ast.expr) else "that operator"
            yield f"{shown} is not supported. {_GRAMMAR}"
            return
        match node:
            case ast.Attribute(ast.Attribute(ast.Name("steps"), step), field):
                yield from self._step_problems(step, field)
                return
            case ast.Attribute(ast.Name("steps"), step):
                yield f"say which part of the step, as in steps.{step}.result"
                return
            case ast.Attribute(ast.Name("inputs"), name):
                if name not in self._inputs:
                    yield f"there is no input {name}{suggest(name, self._inputs)}. Declare it in [inputs]"
                return
            case ast.Name(name) if name not in _CONSTANTS:
                yield f"unknown name {name}. Write steps.NAME.result, inputs.NAME, or text in quotes"
            case ast.Call(ast.Name(name)) if name in _FUNCTIONS:
                children = children[1:]
            case ast.Call():
                yield f"{ast.unparse(node.func)[:40]} cannot be called. {_GRAMMAR}"
                return
            case ast.Constant(value) if not isinstance(value, str | int | float | None):
                yield f"{value!r:.40} is not supported"
            case ast.FormattedValue() if node.format_spec and not _FORMAT.fullmatch(_format_of(node)):
                yield "a format can be like :.2f or :,d"
            case ast.Compare() if not _uses_is_correctly(node):
                yield "`is` goes only with None. Use =="
        for child in children:
            yield from self._problems(child, depth - 1)

    def _step_problems(self, step: str, field: str) -> Iterator[str]:
        if step not in self._earlier and step in self._later:
            yield f"step {step} has not run by then. Only earlier steps can be used"
        elif step not in self._earlier:
            yield f"there is no step {step}{suggest(step, self._earlier)}"
        if field not in _STEP_FIELDS:
            yield f"a step has {', '.join(_STEP_FIELDS)}, but no {field}. Write steps.{step}.result.{field}"

    def evaluate(self, names: Mapping[str, Any]) -> Any:
        """Return the expression's value, with `names` holding `inputs` and `steps`."""
        from asteval import Interpreter

        interpreter = Interpreter(
            symtable={**_FUNCTIONS, **_CONSTANTS, **names},
            minimal=True,
            use_numpy=False,
            config={"ifexp": True},
        )
        run = interpreter.run
        handlers: dict[str, Callable[[Any], Any]] = {
            # A dot reads a key, and never an attribute of a Python object.
            "attribute": lambda node: _item(run(node.value), node.attr, node),
            "subscript": lambda node: _item(run(node.value), run(node.slice), node),
            "binop": lambda node: _arithmetic(node, run(node.left), run(node.right)),
            "compare": lambda node: _compare(node, run),
            "joinedstr": lambda node: _joined(map(run, node.values)),
            "formattedvalue": lambda node: _formatted(node, run(node.value)),
        }
        for kind, handler in handlers.items():
            interpreter.set_nodehandler(kind, handler)
        outer = sys.exception()
        try:
            return run(self._tree, expr=self._text)
        except Exception as raised:
            # asteval raises anew at each level of the tree, and the first error is the one that says why.
            error: BaseException = raised
            while error.__context__ and error.__context__ is not outer and not error.__suppress_context__:
                error = error.__context__
            raise ExpressionError(str(error)[:300]) from None


def _uses_is_correctly(node: ast.Compare) -> bool:
    return all(
        ast.unparse(right) in ("None", "null", "True", "true", "False", "false")
        for kind, right in zip(node.ops, node.comparators, strict=True)
        if isinstance(kind, ast.Is | ast.IsNot)
    )


def _item(whole: Any, key: Any, node: ast.Attribute | ast.Subscript) -> Any:
    try:
        part = whole[key]
    except (LookupError, TypeError):
        if isinstance(whole, dict):
            holds = f"its keys are {', '.join(list(whole)[:20]) or 'none'}"
        else:
            holds = f"it is {_kind(whole)}" + (f" of {len(whole):,}" if isinstance(whole, list) else "")
        raise ExpressionError(f"{ast.unparse(node.value)} has no {key!r:.60}: {holds}") from None
    if isinstance(part, ExpressionError):  # The step has no result, which must never pass for null.
        raise ExpressionError(str(part))
    return part


def _kind(value: Any) -> str:
    kinds = {str: "text", list: "a list", dict: "a dict", bool: "true or false", type(None): "null"}
    return kinds.get(type(value), "a number")


def _arithmetic(node: ast.BinOp, left: Any, right: Any) -> Any:
    for side, value in ((node.left, left), (node.right, right)):
        if type(value) not in (int, float):
            advice = ". Use float(...) for a number, or an f-string to join text" * (type(value) is str)
            raise ExpressionError(f"{ast.unparse(side)} is {_kind(value)}, not a number{advice}")
        if isinstance(value, int) and value.bit_length() > _MAX_BITS:
            raise ExpressionError("a number is too large. Use a calculate step")
    return _OPERATORS[type(node.op)](left, right)


def _compare(node: ast.Compare, run: Callable[[ast.expr], Any]) -> bool:
    left = run(node.left)
    for kind, right in zip(node.ops, map(run, node.comparators), strict=True):
        # A decimal travels as text, and "0.00" == 0 would be silently false.
        if {_kind(left), _kind(right)} == {"text", "a number"}:
            raise ExpressionError(f"{ast.unparse(node)} compares text with a number. Use float(...)")
        if not _COMPARISONS[type(kind)](left, right):
            return False
        left = right
    return True


def _format_of(node: ast.FormattedValue) -> str:
    parts = getattr(node.format_spec, "values", ())
    return "".join(str(part.value) if isinstance(part, ast.Constant) else "{}" for part in parts)


def _formatted(node: ast.FormattedValue, value: Any) -> str:
    if node.conversion in (ord("r"), ord("a")):
        return repr(value)
    return format(value, spec) if (spec := _format_of(node)) else as_text(value)


def _joined(parts: Iterator[str]) -> str:
    text = ""
    for part in parts:
        text += part
        if len(text) > MAX_TEXT_CHARS:
            raise ExpressionError(f"the text is over {MAX_TEXT_CHARS:,} characters long")
    return text
