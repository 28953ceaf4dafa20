"""Works an expression out with asteval, which bounds neither time nor memory: only the worker calls this."""

import ast
import math
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from asteval import Interpreter

from .arithmetic import apply, simplify
from .functions import CONSTANTS, FUNCTIONS
from .limits import MAX_RESULT_CHARS, OUT_OF_MEMORY, CalculationError
from .syntax import parse

TOO_LONG = (
    f"The result has more than {MAX_RESULT_CHARS:,} characters. "
    "Ask for less: log10(...) gives a number's size, and len(...) a list's."
)
_OUT_OF_RANGE = (
    "A number is outside the range of decimals, about 1e-308 to 1e308. "
    "Keep to whole numbers (// divides them), or use log10."
)
_MESSAGES: dict[type[BaseException], str] = {
    ZeroDivisionError: "Division by zero.",
    OverflowError: _OUT_OF_RANGE,
    MemoryError: OUT_OF_MEMORY,
    RecursionError: "The expression nests too deeply. For a long sum, write sum([1, 2, 3]).",
}


def evaluate(expression: str) -> Any:
    names = {name: _guarded(name, function) for name, function in FUNCTIONS.items()}
    interpreter = Interpreter(
        symtable=CONSTANTS | names, minimal=True, use_numpy=False, config={"ifexp": True, "listcomp": True}
    )

    def on_operator(node: ast.BinOp) -> Any:
        return _finite(apply(type(node.op), interpreter.run(node.left), interpreter.run(node.right)))

    interpreter.set_nodehandler("binop", on_operator)
    interpreter.set_nodehandler("generatorexp", interpreter.on_listcomp)
    try:
        return _for_json(interpreter.run(parse(expression), expr=expression))
    except Exception as error:
        raise _explain(error) from None


def _guarded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return _finite(simplify(function(*arguments, **keywords)))
        except (TypeError, ValueError) as error:
            reason = re.sub(r"^\S+\(\) ", "it ", str(error))
            reason = reason.replace("math domain error", "it is not defined for that value")
            if "interpreted as an integer" in reason:
                reason = "it needs whole numbers"
            raise CalculationError(f"Cannot work out {name}: {reason}.") from None

    return call


def _finite(value: Any) -> Any:
    # Checked at each step, or 1 / (1e308 * 10) would pass for zero.
    if isinstance(value, float) and not math.isfinite(value):
        raise CalculationError(_OUT_OF_RANGE)
    return value


def _for_json(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_for_json(item) for item in value]
    if isinstance(value, Fraction):
        if value and not float(value):
            raise CalculationError(_OUT_OF_RANGE)
        return float(value)
    if callable(value):
        raise CalculationError("A function needs its arguments in brackets, as in sqrt(2).")
    # Writing out digits takes quadratic time, so refuse first.
    if isinstance(value, int) and value.bit_length() > 4 * MAX_RESULT_CHARS:
        raise CalculationError(TOO_LONG)
    return value


def _explain(error: BaseException) -> CalculationError:
    # asteval raises anew at each level of the tree, and the first error is the one that says why.
    while error.__context__ and not error.__suppress_context__:
        error = error.__context__
    if isinstance(error, CalculationError):
        return error
    return CalculationError(_MESSAGES.get(type(error)) or f"Cannot work it out: {str(error)[:200]}.")
