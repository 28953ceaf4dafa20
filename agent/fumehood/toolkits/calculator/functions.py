"""Defines the operators, functions and constants that an expression can use.

Decimals and quotients are held as fractions, so 0.1 + 0.2 is 0.3 and 10**30 / 10 is whole.
"""

import ast
import contextlib
import functools
import math
import operator
import statistics
import sys
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from .limits import MAX_RANGE, MAX_WORKING_DIGITS, CalculationError

Number = int | float | Fraction

# Past this a fraction gets slow, as in a long sum of 1/k, and a float takes over.
_MAX_FRACTION_BITS = 4096


def apply_operator(kind: type[ast.operator], left: object, right: object) -> Number:
    """Apply a binary operator to two numbers."""
    if not (isinstance(left, Number) and isinstance(right, Number)):
        raise CalculationError(
            "Operators work on single numbers. For each number of a list, write [x * 2 for x in [1, 2, 3]]."
        )
    return simplify(OPERATORS[kind](left, right))


def simplify(number: Number) -> Number:
    """Turn a whole fraction into an integer, and one with a huge denominator into a float."""
    if not isinstance(number, Fraction):
        return number
    if number.denominator == 1:
        return number.numerator
    if number.denominator.bit_length() > _MAX_FRACTION_BITS:
        with contextlib.suppress(OverflowError):
            if abs(near := float(number)) >= sys.float_info.min:
                return near
    return number


def _divide(left: Number, right: Number) -> Number:
    return Fraction(left) / right if isinstance(left, int) else left / right


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(exponent, int) and not isinstance(base, float):
        digits = Fraction(math.log10(max(abs(base.numerator), base.denominator))) * abs(exponent)
        if digits <= (MAX_WORKING_DIGITS if base.denominator == 1 else _MAX_FRACTION_BITS):
            return Fraction(base) ** exponent
        if base.denominator == 1:
            raise CalculationError(
                f"That power has more than {MAX_WORKING_DIGITS:,} digits. For its size, write "
                "exponent * log10(base); for a remainder, pow(base, exponent, modulus)."
            )
    if base < 0 and exponent % 1:
        raise CalculationError(
            "A fractional power of a negative number is not a real number. For a cube root, use cbrt."
        )
    result: float = float(base) ** float(exponent)
    return result


OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Number]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}


def _round(number: Number, digits: int = 0) -> Number:
    """Round halves away from zero, as a spreadsheet does. Python rounds them to the even neighbour."""
    if not isinstance(digits, int) or abs(digits) > 1000:
        raise ValueError("the number of digits must be whole, and at most 1000")
    exact = Fraction(repr(number) if isinstance(number, float) else number)
    scale = Fraction(10) ** digits
    size = math.floor(abs(exact * scale) + Fraction(1, 2)) / scale
    return size if number >= 0 else -size


def _pow(base: Any, exponent: Any, modulus: int | None = None) -> Any:
    return apply_operator(ast.Pow, base, exponent) if modulus is None else pow(base, exponent, modulus)


def _sqrt(number: Number) -> Number:
    if isinstance(number, int) and number >= 0 and (root := math.isqrt(number)) ** 2 == number:
        return root
    return math.sqrt(number)


def _log(number: Number, base: Number | None = None) -> float:
    if base is None:
        return math.log(number)
    # A quotient of two logarithms makes log(1000, 10) 2.9999999999999996.
    result = math.log(number, base)
    return round(result) if base ** round(result) == number else result


def _range(*bounds: int) -> list[int]:
    if (numbers := range(*bounds))[MAX_RANGE:]:
        raise ValueError(f"it may hold at most {MAX_RANGE:,} numbers")
    return list(numbers)


def _fold(kind: type[ast.operator], start: Number, numbers: Sequence[Number]) -> Number:
    return functools.reduce(functools.partial(apply_operator, kind), numbers, start)


def _percentile(numbers: Sequence[Number], percent: Number) -> Number:
    """Return a percentile by linear interpolation, as NumPy and Excel's PERCENTILE.INC do."""
    if not numbers or not 0 <= percent <= 100:
        raise ValueError("it needs a list of numbers, then a percentage from 0 to 100")
    ordered, position = sorted(numbers), _divide(percent * (len(numbers) - 1), 100)
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return below + (above - below) * (position % 1)


def _variadic(function: Callable[[Any], Any]) -> Callable[..., Any]:
    """Wrap a function of a list, so that mean(1, 2, 3) works as well as mean([1, 2, 3])."""

    def call(*given: Any) -> Any:
        numbers = given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given
        if not all(isinstance(number, Number) for number in numbers):
            raise TypeError("it takes one list of numbers")
        return function(numbers)

    return call


def _variadic_exact(function: Callable[[Any], Any]) -> Callable[..., Any]:
    # Given integers, the statistics module would divide them into floats.
    return _variadic(lambda numbers: function([Fraction(n) if isinstance(n, int) else n for n in numbers]))


def _from_math(*names: str) -> dict[str, Callable[..., Any]]:
    return {name: getattr(math, name) for name in names}


CONSTANTS: dict[str, float] = {"pi": math.pi, "e": math.e, "tau": math.tau}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "round": _round,
    **_from_math("floor", "ceil", "trunc"),
    "int": math.trunc,
    "float": float,
    "pow": _pow,
    "sqrt": _sqrt,
    **_from_math("isqrt", "cbrt", "exp", "expm1"),
    "log": _log,
    "ln": lambda number: math.log(number),
    **_from_math("log2", "log10", "log1p"),
    **_from_math("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    **_from_math("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    **_from_math("degrees", "radians", "hypot"),
    **_from_math("factorial", "comb", "perm", "gcd", "lcm"),
    **_from_math("gamma", "lgamma", "erf", "erfc"),
    "range": _range,
    "len": len,
    "sorted": sorted,
    "sum": _variadic(functools.partial(_fold, ast.Add, 0)),
    "prod": _variadic(functools.partial(_fold, ast.Mult, 1)),
    "min": _variadic(min),
    "max": _variadic(max),
    "mean": _variadic_exact(statistics.mean),
    "geometric_mean": _variadic(statistics.geometric_mean),
    "harmonic_mean": _variadic_exact(statistics.harmonic_mean),
    "median": _variadic_exact(statistics.median),
    "mode": _variadic(statistics.mode),
    "multimode": _variadic(statistics.multimode),
    "percentile": _percentile,
    "stdev": _variadic_exact(statistics.stdev),
    "pstdev": _variadic_exact(statistics.pstdev),
    "variance": _variadic_exact(statistics.variance),
    "pvariance": _variadic_exact(statistics.pvariance),
    "correlation": statistics.correlation,
    "covariance": statistics.covariance,
    "normal_cdf": lambda x, mu=0, sigma=1: statistics.NormalDist(mu, sigma).cdf(x),
    "normal_inv_cdf": lambda p, mu=0, sigma=1: statistics.NormalDist(mu, sigma).inv_cdf(float(p)),
}
