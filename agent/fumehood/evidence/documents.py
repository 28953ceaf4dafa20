"""Checks the numbers that the model typed into a document or a chart.

A number that the code computed and wrote into the file needs no other evidence, so it is not checked.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

from .choices import nodes_of, sizes_in
from .claims import Flag
from .numerals import last_place, numerals, plain
from .sources import Source
from .tracing import Finding, check

_CONTEXT_CHARS = 6
_MARKUP = re.compile(r"[<>*|\n{}#\\&;]")
_FORMAT = re.compile(r"%[-+ ,]?\d*\.?\d*[dfgs]|\{[^{}]*\}")
_CELL_WRITERS = ("write", "write_number", "cell", "str")
_STYLERS = ("add_format", "insert_chart", "conditional_format", "setStyle", "TableStyle")
_CHART_SETTERS = re.compile(r"add_series|set_(title|size|legend|[xy]2?_axis)")


def check_file(name: str, text: str, questions: Sequence[str], sources: Sequence[Source]) -> list[Flag]:
    """Flag the numbers in a file's text that were typed in the code, and that no source supports."""
    flagged = [finding for finding in check(text, questions, sources) if finding.flag]
    if not flagged:
        return []
    typed, text = _TypedNumbers([source.code for source in sources]), plain(text)
    flags = (finding.flag for finding in flagged if typed.explain(finding, text))
    return list(dict.fromkeys(replace(flag, file=name) for flag in flags if flag))


class _TypedNumbers:
    """The numbers in the model's code that could reach a file as they were typed."""

    def __init__(self, cells: Sequence[str]) -> None:
        self._phrases: dict[str, set[tuple[str, str]]] = {}
        """The words before and after each number in a string, by its digits."""
        self._values: set[Decimal] = set()
        nodes = [node for code in cells for node in nodes_of(code)]
        styling = {part for node in nodes for part in _styling(node)}
        nodes = [node for node in nodes if node not in styling]
        formatted = (node for node in nodes if isinstance(node, ast.FormattedValue))
        specs = {part for node in formatted if node.format_spec for part in ast.walk(node.format_spec)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in specs:
                self._add_string(plain(_FORMAT.sub("\n", node.value)))
        self._values.update(size for value in _shown_values(nodes) for size in sizes_in(value))

    def explain(self, finding: Finding, text: str) -> bool:
        """Tell whether a number in a file's text is one of the typed ones."""
        start, end = finding.number.start, finding.number.end
        for numeral in numerals(text[start:end]):
            near = " ".join(text[max(start - 30, 0) : end + 30].split())
            phrases = self._phrases.get(numeral.digits, ())
            if any(
                re.search(rf"{before}\D{{0,5}}{re.escape(numeral.digits)}\D{{0,16}}{after}", near)
                for before, after in phrases
            ):
                return True
        # A typed 0.372 may have been formatted as 37%, but a typed 37 is not where 37.2 came from.
        return any(
            size == reading.value.scaleb(power)
            or (
                last_place(size) < last_place(reading.value).scaleb(power)
                and reading.low.scaleb(power) <= size <= reading.high.scaleb(power)
            )
            for reading in finding.number.readings
            for power in {0, reading.power}
            for size in self._values
        )

    def _add_string(self, string: str) -> None:
        for numeral in numerals(string):
            before = _MARKUP.split(string[max(numeral.start - _CONTEXT_CHARS, 0) : numeral.start])[-1]
            after = _MARKUP.split(string[numeral.end : numeral.end + _CONTEXT_CHARS])[0]
            words = re.escape(" ".join(before.split())), re.escape(" ".join(after.split()))
            self._phrases.setdefault(numeral.digits, set()).add(words)


def _styling(node: ast.AST) -> list[ast.AST]:
    """Return the parts of a node that only set a look. A font's size may equal any number in the data."""
    match node:
        case ast.keyword("style" | "number_format"):
            return list(ast.walk(node))
        case ast.Call(ast.Attribute(attr=name) | ast.Name(name)) if name in _STYLERS:
            return list(ast.walk(node))
        case ast.Call(ast.Attribute(attr=name), [ast.Dict() as options]) if _CHART_SETTERS.fullmatch(name):
            # Its texts stay, since one may be a title.
            return [part for part in ast.walk(options) if isinstance(part, ast.Dict)]
    return []


def _shown_values(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """Yield the expressions whose literal numbers are data or text, rather than settings."""
    options = {
        node.value for node in nodes if isinstance(node, ast.keyword) and node.arg not in ("data", "value")
    }
    updated = {
        node.target.id
        for node in nodes
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name)
    }
    shown = {ast.unparse(node.value) for node in nodes if isinstance(node, ast.FormattedValue)}
    for node in nodes:
        match node:
            case ast.FormattedValue(value) | ast.Assign(
                [ast.Subscript() | ast.Attribute(attr="value")], value
            ):
                yield value
            case ast.Assign([ast.Name(name)], ast.Constant(number) as value) if name not in updated:
                # A variable that holds a small whole number is mostly a counter or a setting.
                if name in shown or not (isinstance(number, int) and number <= 100):
                    yield value
            case ast.Call(ast.Attribute(attr=name) | ast.Name(name), [*_, value]) if name in _CELL_WRITERS:
                yield value
            case ast.List(items) | ast.Tuple(items) | ast.Dict(values=items) if node not in options:
                is_data = isinstance(node, ast.Dict) or any(
                    isinstance(getattr(item, "value", None), str) for item in items
                )
                yield from (
                    item
                    for item in items
                    if is_data or any(size > 100 or size % 1 for size in sizes_in(item))
                )
