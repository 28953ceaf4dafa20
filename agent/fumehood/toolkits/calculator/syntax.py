"""Parses an expression as a person means it. What could be misread is refused, with the fix named."""

import ast
import difflib
import itertools
import math
import re
from fractions import Fraction

from .functions import CONSTANTS, FUNCTIONS, OPERATORS, simplify
from .limits import CalculationError

# Not NFKC, which would turn 2² into 22 and 1½ into 11⁄2.
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_SYMBOLS = str.maketrans(
    {"×": "*", "✕": "*", "÷": "/", "−": "-", "≤": "<=", "≥": ">=", "≠": "!=", "π": " pi "}
)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")

_COMMAS = (
    "Write numbers without thousands separators and with a decimal point, like 1234.5. "
    "Separate numbers go in a list, with a space after each comma: [1, 234]."
)
_PERCENT = "For a percentage, write 50 / 100. For a remainder, write 7 % 3 or 7 % (-3)."
# Python would read these without complaint, and not as they were meant.
_MISLEADING = {
    r"%\s*([-+*/),\]]|of\b|$)|\S%\s": f"% is the remainder operator. {_PERCENT}",
    r"#": "Leave out # and comments.",
    r",0\d": _COMMAS,
    r"\b0[xbo].*\^|\^.*\b0[xbo]": "There are no bitwise operators. For a power, write **.",
}
_HINTS = {
    r"[\d)]\s*!(?!=)": "For a factorial, write factorial(5).",
    r"[\d)]\s*[xX]\s*[\d(]": "To multiply, write *.",
    r"\d[ ']\d|\.\d+\.\d": "Write numbers without thousands separators, like 1234567.5.",
    r"\$": "Leave out currency signs.",
    r"(?<![<>=!])=(?!=)|;|\bimport\b": "Give one expression, with no variables or statements.",
    r"(?<![\w.])0\d": "Write numbers without leading zeros.",
    r"\b\d+\s*(?!(for|if|else|and|or|in)\b)[A-Za-z]|\)\s*\d": "Write * to multiply, as in 2 * pi.",
}
_ALLOWED: tuple[type, ...] = (
    *(ast.Constant, ast.Name, ast.Call, ast.keyword, ast.List, ast.Tuple, ast.Subscript, ast.Slice),
    *OPERATORS,
    *(ast.BinOp, ast.UnaryOp, ast.UAdd, ast.USub, ast.expr_context),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
    *(ast.BoolOp, ast.boolop, ast.Not, ast.IfExp, ast.ListComp, ast.GeneratorExp, ast.comprehension),
)


def parse(expression: str) -> ast.expr:
    """Return the syntax tree of an expression, or raise CalculationError if it is unclear or not allowed."""
    text = _plain_text(expression)
    for pattern, message in _MISLEADING.items():
        if re.search(pattern, text):
            raise CalculationError(message)
    text = text.replace("^", "**")
    try:
        tree = ast.parse(text, mode="eval").body
    except SyntaxError as error:
        hints = (hint for pattern, hint in _HINTS.items() if re.search(pattern, text))
        hint = next(hints, "Write it like sqrt(2) * (3 + 4).")
        raise CalculationError(f"Cannot read the expression: {error.msg.split(';')[0]}. {hint}") from None
    nodes = list(ast.walk(tree))
    _check_names(nodes)
    _check_commas(nodes, text)
    for node in nodes:
        _check_kind(node)
        if isinstance(node, ast.Constant) and isinstance(node.value, float):
            # Only asteval sees this tree, and it takes a constant of any type.
            node.value = _exact_number(text[node.col_offset : node.end_col_offset])  # type: ignore[assignment]
    return tree


def _plain_text(expression: str) -> str:
    text = " ".join(expression.translate(_FULL_WIDTH).translate(_SYMBOLS).split()).removesuffix("=").strip()
    text = re.sub("⁻?[⁰¹²³⁴⁵⁶⁷⁸⁹]+", lambda raised: f"**({raised[0].translate(_SUPERSCRIPTS)})", text)
    if not text:
        raise CalculationError("The expression is empty. Write one like 2 + 2.")
    if unknown := re.search("[^ -~]", text):
        raise CalculationError(
            f"Cannot read {unknown[0]!r}. Write plain digits with no units, the operators + - * / **, "
            "and functions such as sqrt(2)."
        )
    return re.sub(r"\b(math|statistics)\.", "", text)


def _check_names(nodes: list[ast.AST]) -> None:
    names = [node for node in nodes if isinstance(node, ast.Name)]
    known = {*CONSTANTS, *FUNCTIONS, *(name.id for name in names if isinstance(name.ctx, ast.Store))}
    for name in (name.id for name in names if name.id not in known):
        if close := difflib.get_close_matches(name.lower(), known, n=2, cutoff=0.65):
            raise CalculationError(f"Unknown name {name[:40]}. Did you mean {' or '.join(close)}?")
        raise CalculationError(f"Unknown name {name[:40]}. Use {', '.join([*CONSTANTS, *FUNCTIONS])}.")


def _check_commas(nodes: list[ast.AST], text: str) -> None:
    """Refuse 1,234 wherever it could be one number."""
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    arguments = {argument for call in calls for argument in call.args}
    for node in nodes:
        if isinstance(node, ast.Tuple) and isinstance(node.ctx, ast.Load) and node not in arguments:
            raise CalculationError(_COMMAS)
        if isinstance(node, ast.Call | ast.List | ast.Tuple):
            items = node.args if isinstance(node, ast.Call) else node.elts
            commas = [text.index(",", item.end_col_offset) for item, _ in itertools.pairwise(items)]
            grouped = any(re.match(r"\d,\d{3}(?!\d)", text[comma - 1 : comma + 5]) for comma in commas)
            spaced = any(text[comma + 1] == " " for comma in commas)
            if grouped and (spaced or not _are_clearly_separate(node, items)):
                raise CalculationError(_COMMAS)


def _are_clearly_separate(node: ast.expr, items: list[ast.expr]) -> bool:
    """Return whether one long number would make no sense, as in range(1,101) or mean([100,200,300])."""
    function = getattr(getattr(node, "func", None), "id", "")
    if function in ("range", "comb", "gcd", "lcm", "pow", "atan2", "hypot"):
        return True
    alike = all(isinstance(item, ast.Constant) and item.value in range(100, 1000) for item in items)
    return alike and function not in ("log", "round", "perm")


def _check_kind(node: ast.AST) -> None:
    if isinstance(node, ast.BitAnd | ast.BitOr | ast.Invert | ast.LShift | ast.RShift):
        raise CalculationError("There are no bitwise operators. To shift, multiply or divide by 2**n.")
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) not in FUNCTIONS:
        raise CalculationError(
            "Call functions by their plain names, as in sqrt(2), and write * to multiply, as in 2 * (3 + 4)."
        )
    if not isinstance(node, _ALLOWED) or not isinstance(getattr(node, "value", 0), int | float | ast.AST):
        raise CalculationError(
            "The calculator takes real numbers, lists, operators and functions; no text or other code."
        )


def _exact_number(literal: str) -> int | float | Fraction:
    mantissa, scientific, _ = literal.lower().partition("e")
    if not scientific:
        return simplify(Fraction(literal))
    if math.isinf(number := float(literal)) or (number == 0 and float(mantissa) != 0):
        raise CalculationError(f"{literal[:40]} is out of range for e notation. Write it with 10**n.")
    return number
