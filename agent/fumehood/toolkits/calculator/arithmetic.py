"""The operators. Decimals and quotients are fractions, so 0.1 + 0.2 is 0.3 and 10**30 / 10 is whole."""

import ast
import contextlib
import math
import operator
import sys
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from .limits import MAX_WORKING_DIGITS, CalculationError

Number = int | float | Fraction

# Past this a fraction gets slow, as in a long sum of 1/k, and a float takes over.
_MAX_FRACTION_BITS = 4096


def apply(kind: type[ast.operator], left: object, right: object) -> Number:
    if not (isinstance(left, Number) and isinstance(right, Number)):
        raise CalculationError(
            "Operators work on single numbers. For each number of a list, write [x * 2 for x in [1, 2, 3]]."
        )
    return simplify(OPERATORS[kind](left, right))


def simplify(number: Number) -> Number:
    if not isinstance(number, Fraction):
        return number
    if number.denominator == 1:
        return number.numerator
    if number.denominator.bit_length() > _MAX_FRACTION_BITS:
        with contextlib.suppress(OverflowError):
            if abs(near := float(number)) >= sys.float_info.min:
                return near
    return number


def divide(left: Number, right: Number) -> Number:
    return Fraction(left) / right if isinstance(left, int) else left / right


def power(base: Number, exponent: Number) -> Number:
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
    ast.Div: divide,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: power,
}
