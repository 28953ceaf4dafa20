"""What expressions mean. These skip the worker process, which test_calculator_process.py covers."""

import math
import statistics

import pytest

from fumehood.toolkits.calculator import DESCRIPTION, CalculationError
from fumehood.toolkits.calculator.functions import FUNCTIONS
from fumehood.toolkits.calculator.worker import evaluate


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("2 + 3 * 4", 14),
        ("0.1 + 0.2", 0.3),
        ("0.1 + 0.2 == 0.3", True),
        ("19.99 * 3", 59.97),
        ("1 / 3", 1 / 3),
        ("7 // 2", 3),
        ("7 % 3", 1),
        ("10%3", 1),
        ("7 % (-3)", -2),
        ("-2**2", -4),
        ("2**-2", 0.25),
        ("0**0", 1),
        ("(-1)**(10**30 + 1)", -1),
        ("2**200 + 1", 2**200 + 1),
        ("factorial(30) / factorial(10)", math.factorial(30) // math.factorial(10)),
        ("sqrt((10**40 + 1)**2)", 10**40 + 1),
        ("mean([10**30, 10**30 + 2])", 10**30 + 1),
        ("0.5**2000 * 2**2000", 1),
        ("pow(7, 10**30, 13)", pow(7, 10**30, 13)),
        ("log(1000, 10)", 3),
        ("round(2.675, 2)", 2.68),
        ("round(2.5)", 3),
        ("round(-2.5)", -3),
        ("round(1250, -2)", 1300),
        ("round(pi, 3)", 3.142),
        ("1_000.5 + 1.5e3", 2500.5),
        ("math.sqrt(16) + statistics.median([1, 2, 9])", 6),
        ("mean(1, 2, 6)", 3),
        ("mean((1, 2, 6))", 3),
        ("mean([100,200,600])", 300),
        ("round(mean([100,200,601]), 1)", 300.3),
        ("sum(range(1,101))", 5050),
        ("sum(k**2 for k in range(4) if k != 2)", 10),
        ("[x / 2 for x in [1, 2]]", [0.5, 1]),
        ("percentile([4, 1, 3, 2], 25)", 1.75),
        ("sorted([3, 1.5, 2], reverse=True)[0]", 3),
        ("1 if 2 > 3 or not 1 else 0", 0),
        ("2^10", 1024),
        ("2 * 3^2 + 1", 19),
        ("（１２＋３）×４÷５", 12),
        ("ｍａｘ（１，２．５）", 2.5),
        ("5 − 7", -2),
        ("2² + 10⁻¹", 4.1),
        ("2 * π", math.tau),
        ("  1 +\r\n 1 = ", 2),
    ],
)
def test_value_is_exact(expression, value):
    result = evaluate(expression)
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1000 * (1 + 0.05 / 12)**360", 1000 * (1 + 0.05 / 12) ** 360),
        ("(1 + 1 / 10**6)**(10**6)", 2.718280469),
        ("sum([1 / k for k in range(1, 20001)])", sum(1 / k for k in range(1, 20001))),
        ("2**0.5", math.sqrt(2)),
        ("stdev([1.5, 2, pi])", statistics.stdev([1.5, 2, math.pi])),
        ("pstdev([2, 4, 4, 4, 5, 5, 7, 9])", 2),
        ("variance([2, 4, 4, 4, 5, 5, 7, 9])", 32 / 7),
        ("geometric_mean([0.5, 8])", 2),
        ("harmonic_mean([40, 60])", 48),
        ("correlation([1, 2.5, 4], [8, 5, 2])", -1),
        ("normal_cdf(1.96)", 0.9750021),
        ("normal_inv_cdf(0.975, 100, 15)", 129.39946),
        ("log10(factorial(1000))", 2567.604644),
    ],
)
def test_value_is_close(expression, value):
    assert evaluate(expression) == pytest.approx(value)


@pytest.mark.parametrize(
    ("expression", "fix"),
    [
        ("1,234 + 1", "thousands separators"),
        ("１，２３４＋１", "thousands separators"),
        ("(1,234 + 1) * 2", "thousands separators"),
        ("1,5 * 2", "decimal point"),
        ("sum([1,234, 2,345])", "thousands separators"),
        ("mean([1,200,3,400])", "space after each comma"),
        ("sum(1,234 + 1)", "thousands separators"),
        ("sqrt(2, 3)", "sqrt: it takes 1"),
        ("max(1,000)", "thousands separators"),
        ("log(1,234)", "thousands separators"),
        ("round(1,234 / 2)", "thousands separators"),
        ("1 234 + 1", "thousands separators"),
        ("1.234.567 + 1", "thousands separators"),
        ("50%", "50 / 100"),
        ("50% + 10", "50 / 100"),
        ("200 * 15％ - 3", "50 / 100"),
        ("15% 200", "50 / 100"),
        ("15 % of 200", "50 / 100"),
        ("0b101 ^ 0b11", "bitwise"),
        ("6 & 3", "bitwise"),
        ("5!", "factorial(5)"),
        ("3 x 4", "write *"),
        ("2(3 + 4)", "write * to multiply"),
        ("2pi", "2 * pi"),
        ("$5 + 1", "currency"),
        ("3万 + 1", "plain digits"),
        ("1½", "plain digits"),
        ("√4", "sqrt(2)"),
        ("5 # 3", "Leave out #"),
        ("007 + 1", "leading zeros"),
        ("[1, 2] * 2", "for x in"),
        ("sum([1, 2], 3)", "one list"),
        ("", "empty"),
        ("x = 1", "one expression"),
        ("sqr(4)", "Did you mean sqrt"),
        ("SUM(1, 2)", "Did you mean sum"),
        ("sqrt", "in brackets"),
        ("1 / 0", "Division by zero"),
        ("0**-1", "Division by zero"),
        ("sqrt(-1)", "Cannot work out sqrt"),
        ("factorial(2.5)", "whole numbers"),
        ("stdev([1])", "two data points"),
        ("[1][3]", "out of range"),
        ("(-8)**(1/3)", "cbrt"),
        ("2j", "real numbers"),
        ("1 / (1e308 * 10)", "outside the range"),
        ("1 / 10**400", "outside the range"),
        ("10**400 / 3", "outside the range"),
        ("1e-400", "10**n"),
        ("range(10**30)", "at most 1,000,000"),
        ("print(1)", "Unknown name print"),
        ("__import__('os')", "Unknown name"),
        ("pi.__class__", "no text or other code"),
        ("(lambda: 1)()", "plain names"),
        ("None", "real numbers"),
    ],
)
def test_refusal_names_the_fix(expression, fix):
    with pytest.raises(CalculationError) as refusal:
        evaluate(expression)
    assert fix in str(refusal.value)


def test_the_model_is_told_every_function():
    assert set(FUNCTIONS) <= set(DESCRIPTION.replace(",", " ").replace(".", " ").split())
