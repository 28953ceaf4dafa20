"""Runs as the calculator's process: reads an expression on stdin, and prints a value or an error as JSON."""

import ast
import faulthandler
import json
import math
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from .functions import CONSTANTS, FUNCTIONS, apply_operator, simplify
from .limits import MAX_MEMORY, MAX_RESULT_CHARS, MAX_SECONDS, OUT_OF_MEMORY, CalculationError
from .syntax import parse

_PR_SET_PDEATHSIG = 1
_TOO_LONG = (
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
    """Return an expression's value. asteval bounds neither time nor memory, so only the worker calls it."""
    from asteval import Interpreter  # Only after `main` has hidden NumPy.

    names = {name: _with_plain_errors(name, function) for name, function in FUNCTIONS.items()}
    interpreter = Interpreter(
        symtable=CONSTANTS | names, minimal=True, use_numpy=False, config={"ifexp": True, "listcomp": True}
    )

    def on_operator(node: ast.BinOp) -> Any:
        left, right = interpreter.run(node.left), interpreter.run(node.right)
        return _check_finite(apply_operator(type(node.op), left, right))

    interpreter.set_nodehandler("binop", on_operator)
    interpreter.set_nodehandler("generatorexp", interpreter.on_listcomp)
    try:
        return _for_json(interpreter.run(parse(expression), expr=expression))
    except Exception as error:
        # asteval raises anew at each level of the tree, and the first error is the one that says why.
        first: BaseException = error
        while first.__context__ and not first.__suppress_context__:
            first = first.__context__
        if not isinstance(first, CalculationError):
            first = CalculationError(_MESSAGES.get(type(first)) or f"Cannot work it out: {str(first)[:200]}.")
        raise first from None


def _with_plain_errors(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return _check_finite(simplify(function(*arguments, **keywords)))
        except (TypeError, ValueError) as error:
            reason = re.sub(r"^\S+\(\) ", "it ", str(error))
            reason = reason.replace("math domain error", "it is not defined for that value")
            if "interpreted as an integer" in reason:
                reason = "it needs whole numbers"
            raise CalculationError(f"Cannot work out {name}: {reason}.") from None

    return call


def _check_finite(value: Any) -> Any:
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
        raise CalculationError(_TOO_LONG)
    return value


def _limit_process(host_pid: int) -> None:
    """Bound this process's time and memory, and have it end when the host does."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # This timer needs no GIL, so on any system it ends an orphan that is deep in one long multiplication.
    faulthandler.dump_traceback_later(MAX_SECONDS + 1, exit=True)
    if sys.platform == "linux":
        import ctypes
        import resource

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != host_pid:
            sys.exit("its host is gone")
        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        limit = MAX_MEMORY if hard == resource.RLIM_INFINITY else min(MAX_MEMORY, hard)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def main() -> None:
    """Answer one request. The only argument is the host's process id."""
    _limit_process(host_pid=int(sys.argv[1]))
    warnings.simplefilter("ignore")
    sys.set_int_max_str_digits(0)
    sys.setrecursionlimit(10_000)
    # asteval imports NumPy where it finds it, which is slow and reserves more memory than the limit.
    sys.modules["numpy"] = None  # type: ignore[assignment]
    try:
        value = json.dumps(evaluate(json.load(sys.stdin)))
        if len(value) > MAX_RESULT_CHARS:
            raise CalculationError(_TOO_LONG)
        print(f'{{"value": {value}}}')
    except CalculationError as error:
        print(json.dumps({"error": str(error)}))


if __name__ == "__main__":
    main()
