"""Every name that an expression can use."""

import ast
import functools
import math
import statistics
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from .arithmetic import Number, apply, divide
from .limits import MAX_RANGE


def _round(number: Number, digits: int = 0) -> Number:
    """Halves go away from zero, as in a spreadsheet; Python's go to the even neighbour."""
    if not isinstance(digits, int) or abs(digits) > 1000:
        raise ValueError("the number of digits must be whole, and at most 1000")
    exact = Fraction(repr(number) if isinstance(number, float) else number)
    scale = Fraction(10) ** digits
    size = math.floor(abs(exact * scale) + Fraction(1, 2)) / scale
    return size if number >= 0 else -size


def _pow(base: Any, exponent: Any, modulus: int | None = None) -> Any:
    return apply(ast.Pow, base, exponent) if modulus is None else pow(base, exponent, modulus)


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


def _sum(numbers: Sequence[Number]) -> Number:
    return functools.reduce(functools.partial(apply, ast.Add), [0, *numbers])


def _prod(numbers: Sequence[Number]) -> Number:
    return functools.reduce(functools.partial(apply, ast.Mult), [1, *numbers])


def _percentile(numbers: Sequence[Number], percent: Number) -> Number:
    """Linear interpolation, as in NumPy and Excel's PERCENTILE.INC."""
    if not numbers or not 0 <= percent <= 100:
        raise ValueError("it needs a list of numbers, then a percentage from 0 to 100")
    ordered, position = sorted(numbers), divide(percent * (len(numbers) - 1), 100)
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return below + (above - below) * (position % 1)


def _of_numbers(function: Callable[[Any], Any]) -> Callable[..., Any]:
    """Accepts mean(1, 2, 3) as well as mean([1, 2, 3])."""

    def call(*given: Any) -> Any:
        numbers = given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given
        if not all(isinstance(number, Number) for number in numbers):
            raise TypeError("it takes one list of numbers")
        return function(numbers)

    return call


def _exactly(function: Callable[[Any], Any]) -> Callable[..., Any]:
    # Given integers, the statistics module would divide them into floats.
    return _of_numbers(lambda numbers: function([Fraction(n) if isinstance(n, int) else n for n in numbers]))


CONSTANTS: dict[str, float] = {"pi": math.pi, "e": math.e, "tau": math.tau}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "round": _round,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "int": math.trunc,
    "float": float,
    "pow": _pow,
    "sqrt": _sqrt,
    "isqrt": math.isqrt,
    "cbrt": math.cbrt,
    "exp": math.exp,
    "expm1": math.expm1,
    "log": _log,
    "ln": lambda number: math.log(number),
    "log2": math.log2,
    "log10": math.log10,
    "log1p": math.log1p,
    "sin": math.sin,
    "cos": math.cos,
    "tan": math.tan,
    "asin": math.asin,
    "acos": math.acos,
    "atan": math.atan,
    "atan2": math.atan2,
    "sinh": math.sinh,
    "cosh": math.cosh,
    "tanh": math.tanh,
    "asinh": math.asinh,
    "acosh": math.acosh,
    "atanh": math.atanh,
    "degrees": math.degrees,
    "radians": math.radians,
    "hypot": math.hypot,
    "factorial": math.factorial,
    "comb": math.comb,
    "perm": math.perm,
    "gcd": math.gcd,
    "lcm": math.lcm,
    "gamma": math.gamma,
    "lgamma": math.lgamma,
    "erf": math.erf,
    "erfc": math.erfc,
    "range": _range,
    "len": len,
    "sorted": sorted,
    "sum": _of_numbers(_sum),
    "prod": _of_numbers(_prod),
    "min": _of_numbers(min),
    "max": _of_numbers(max),
    "mean": _exactly(statistics.mean),
    "geometric_mean": _of_numbers(statistics.geometric_mean),
    "harmonic_mean": _exactly(statistics.harmonic_mean),
    "median": _exactly(statistics.median),
    "mode": _of_numbers(statistics.mode),
    "multimode": _of_numbers(statistics.multimode),
    "percentile": _percentile,
    "stdev": _exactly(statistics.stdev),
    "pstdev": _exactly(statistics.pstdev),
    "variance": _exactly(statistics.variance),
    "pvariance": _exactly(statistics.pvariance),
    "correlation": statistics.correlation,
    "covariance": statistics.covariance,
    "normal_cdf": lambda x, mu=0, sigma=1: statistics.NormalDist(mu, sigma).cdf(x),
    "normal_inv_cdf": lambda p, mu=0, sigma=1: statistics.NormalDist(mu, sigma).inv_cdf(float(p)),
}
