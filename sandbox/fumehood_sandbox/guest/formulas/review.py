"""Decides whether the engine gives a formula the value that a spreadsheet would, and words it for the engine.

The engine has no error for what it does differently. Given a range, LEFT reads only its first cell, and
IFERROR hides an unknown function. So only the functions and the uses that were compared with LibreOffice
are calculated.
"""

import importlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

# For each argument, "v" takes one value and "r" also takes a range. The last two letters repeat.
_SIGNATURES = {
    "vv": """ABS CEILING CHAR CHOOSE COLUMN CONCATENATE DATE DATEDIF DATEVALUE DAY DAYS EDATE EOMONTH EXACT
        EXP FALSE FIND FLOOR FV HOUR HYPERLINK IF IFERROR IFNA IFS INT IPMT ISBLANK ISERROR ISNA ISNUMBER
        ISOWEEKNUM ISTEXT LEFT LEN LN LOG LOG10 LOWER MID MINUTE MOD MONTH MROUND NA NOT NOW NPER PI PMT POWER
        PPMT PROPER PV QUOTIENT RATE REPLACE REPT RIGHT ROUND ROUNDDOWN ROUNDUP ROW SEARCH SIGN SLN SQRT
        SUBSTITUTE SWITCH TEXT TIME TODAY TRIM TRUE TRUNC UPPER VALUE WEEKDAY WEEKNUM YEAR YEARFRAC""",
    "rr": """AND AVERAGE COLUMNS CONCAT CORREL COUNT COUNTA COUNTBLANK GEOMEAN INTERCEPT MAX MEDIAN MIN MODE
        OR PRODUCT ROWS RSQ SLOPE STDEV STDEV.P STDEV.S STDEVP SUM SUMPRODUCT SUMSQ VAR VAR.P VAR.S""",
    "rvv": "INDEX IRR LARGE PERCENTILE PERCENTILE.INC QUARTILE QUARTILE.INC SMALL",
    "vrr": "FORECAST LOOKUP NPV SUBTOTAL XNPV",
    "vrvv": "HLOOKUP MATCH RANK RANK.EQ VLOOKUP",
    "vvrr": "NETWORKDAYS TEXTJOIN WORKDAY",
    "rv": "AVERAGEIF COUNTIF COUNTIFS SUMIF",
    "rrv": "AVERAGEIFS MAXIFS MINIFS SUMIFS",
    "rrvv": "XIRR",
    "vrrvv": "XLOOKUP",
}
FUNCTIONS = {name: signature for signature, names in _SIGNATURES.items() for name in names.split()}
"""The functions that are calculated."""
_PREFIX = "_xlfn."
_NEED_PREFIX = re.compile(r"CONCAT|DAYS|IFNA|(MAX|MIN)?IFS|ISOWEEKNUM|SWITCH|TEXTJOIN|XLOOKUP|\w+\.\w+")
_TAKE_ARRAYS = ("SUMPRODUCT", "XLOOKUP")
_COMPARISONS = ("=", "<>", "<", ">", "<=", ">=")
_PLAIN_FORMAT = re.compile(r'(?i)"(?:""[^"]*""|[-+0#,.%;()$¥€£ /:ymdhs年月日万亿元])*"')
_ADDRESS = re.compile(r"(?i)\$?([A-Z]{1,3})(?:\$?\d+|(?:\$?\d+)?:\$?([A-Z]{1,3})(?:\$?\d+)?)|[$\d]+:[$\d]+")

# A spreadsheet compares, cuts and writes out numbers by their first 15 digits, and the engine by all.
_COMPARED = "LET(l_,{0},r_,{1},IF(IF(AND(ISNUMBER(l_),ISNUMBER(r_)),ABS(l_-r_)<ABS(l_)*2^-48),0{2}0,l_{2}r_))"
_ROUNDED = "LET(n_,{},IF(ISNUMBER(n_),ROUND(n_,14-INT(LOG10(ABS(n_)+1E-99))),n_))"
# The engine reads fewer texts as dates and numbers. These let that #VALUE! out, and do not hide it.
_IF_ERROR = "LET(e_,{0},IF(IFERROR(ERROR.TYPE(e_)=3,FALSE),e_,IFERROR(e_,{1})))"
_TEXT = "LET(t_,{0},TEXT(IF(ISTEXT(t_),t_+0,t_),{1}))"


class Unsupported(Exception):
    """A formula cannot be calculated. The message says why, to follow the cell's name."""


class Columns(NamedTuple):
    """Some columns of a sheet, which is named in lower case."""

    sheet: str
    first: int = 1
    last: int = 16_384


class _Term(NamedTuple):
    text: str
    is_range: bool = False


def column_number(letters: str) -> int:
    """Return the number of a column, where A is 1."""
    return sum((ord(letter) - ord("@")) * 26**place for place, letter in enumerate(letters.upper()[::-1]))


class Review:
    """One formula, as `text` for the engine, with the columns that it `reads`. Raises Unsupported."""

    def __init__(
        self, formula: str, names: Mapping[str, list[str]], *, sheet: str, table: str, is_array: bool
    ) -> None:
        self._names, self._sheet, self._table, self._is_array = names, sheet, table, is_array
        self.reads: set[Columns] = set()
        self._root = _parse(formula)
        self.text = self._value(self._root, is_array)

    def _value(self, node: dict[str, Any], has_arrays: bool) -> str:
        if (term := self._term(node, has_arrays)).is_range:
            raise Unsupported("has a range where one value is expected; use SUMIFS or a helper column")
        return term.text

    def _term(self, node: dict[str, Any], has_arrays: bool) -> _Term:
        """Check a node. With `has_arrays`, a spreadsheet applies operators to each cell of a range."""

        def operand(key: str) -> _Term:
            return self._term(node[key], True) if has_arrays else _Term(self._value(node[key], False))

        match node["node_type"], node.get("operator"):
            case "Function", _:
                return self._call(node["name"], node["args"], has_arrays)
            case "Reference", _:
                reference = self._table * node["reference"].startswith("[") + node["reference"]
                return _Term(reference, self._read(reference))
            case "Literal", _:
                return _Term(_literal(node["value"]))
            case "Omitted", _:
                return _Term("")
            case "Array", _:
                rows = (
                    ",".join(self._value(each, False).strip("()") for each in row) for row in node["rows"]
                )
                return _Term("{" + ";".join(rows) + "}", True)
            case "UnaryOp", "+" | "-" | "%" as sign:
                text, is_range = operand("operand")
                return _Term(f"({text}%)" if sign == "%" else f"({sign}{text})", is_range)
            case "BinaryOp", sign if sign not in (":", ",", " "):
                left, right = operand("left"), operand("right")
                if left.is_range or right.is_range:
                    return _Term(f"({left.text}{sign}{right.text})", True)
                if sign in _COMPARISONS or (sign == "-" and node is self._root):
                    return _Term(_COMPARED.format(left.text, right.text, sign))
                sides = map(_rounded if sign == "&" else str, (left.text, right.text))
                return _Term(f"({str(sign).join(sides)})")
        raise Unsupported("has an operator that is not calculated here")

    def _call(self, written: str, arguments: list[dict[str, Any]], has_arrays: bool) -> _Term:
        name = written.upper().removeprefix(_PREFIX.upper())
        if not (signature := FUNCTIONS.get(name)):
            raise Unsupported(f"uses {name[:40]}, which is not calculated here")
        if _NEED_PREFIX.fullmatch(name) and name == written.upper():
            raise Unsupported(f"must write {name} as {_PREFIX}{name}, or Excel shows #NAME?")
        if name == "IF" and self._is_array:
            terms = [self._term(argument, True) for argument in arguments]
            return _Term(f"IF({','.join(term.text for term in terms)})", any(term.is_range for term in terms))
        kinds = signature + signature[-2:] * len(arguments)
        has_arrays = name != "LOOKUP" and (has_arrays or name in _TAKE_ARRAYS)
        texts = [
            self._term(argument, has_arrays).text if kind == "r" else self._value(argument, has_arrays)
            for argument, kind in zip(arguments, kinds, strict=False)
        ]
        return _Term(_worded(name, texts))

    def _read(self, reference: str) -> bool:
        """Note the columns of a reference, and return whether it is a range."""
        sheet, _, address = reference.rpartition("!")
        if re.search(r"[:\[]", sheet):
            raise Unsupported("refers to several sheets at once, or to another file")
        if "[" in address:
            self._read(address.partition("[")[0])
            return not re.search(r"@|#This Row|#Totals", address) or "]:[" in address
        if ends := _ADDRESS.fullmatch(address):
            sheet = (sheet[1:-1].replace("''", "'") if sheet.startswith("'") else sheet) or self._sheet
            columns = sorted(map(column_number, (ends[1], ends[2] or ends[1]))) if ends[1] else ()
            self.reads.add(Columns(sheet.lower(), *columns))
            return ":" in address
        if not (meanings := self._names.get(address.lower())):
            raise Unsupported(f"uses the name {address[:40]}, which is not defined")
        # Each sheet may give a name its own meaning.
        terms = [self._term(_parse(meaning), False) for meaning in meanings]
        return any(term.is_range for term in terms)


def _parse(formula: str) -> dict[str, Any]:
    formula = re.sub(r"(?<=\[\[#This Row\],)(\w+)\]", r"[\1]]", formula)  # As XlsxWriter writes [@name].
    try:
        return dict(importlib.import_module("formualizer").parse(f"={formula}").to_dict())
    except Exception:
        raise Unsupported("is not a valid formula, so Excel may refuse the file") from None


def _worded(name: str, arguments: list[str]) -> str:
    """Return a call, in a form that the engine calculates as a spreadsheet does."""
    match name, arguments:
        case "INT" | "CONCATENATE", _:
            arguments = [_rounded(argument) for argument in arguments]
        case "CEILING" | "FLOOR", [number, step]:
            return f"({name}({_rounded(f'{number}/{step}')},1)*{step})"
        case "IFERROR", [tried, _] if not re.search(r"(FIND|SEARCH)\(", tried):
            return _IF_ERROR.format(*arguments)
        case "TEXT", [_, form]:
            if not _PLAIN_FORMAT.fullmatch(form):
                raise Unsupported("gives TEXT a format that is not calculated here")
            return _TEXT.format(*arguments)
    return f"{name}({','.join(arguments)})"


def _rounded(text: str) -> str:
    return text if re.fullmatch(r'"[^"]*"', text) else _ROUNDED.format(text)


def _literal(value: object) -> str:
    if isinstance(value, int | float):
        return repr(value).upper()
    if re.fullmatch(r"#[A-Z/0]+[!?]|#N/A", str(value)):  # The parser does not tell an error from a text.
        raise Unsupported(f"holds {value}")
    return '"' + str(value).replace('"', '""') + '"'
