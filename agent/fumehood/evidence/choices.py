"""Recognises the numbers that describe the model's method, such as a cut-off. They need no output."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal

from .literals import parse
from .numerals import last_place
from .sources import Source
from .statements import StatedNumber

_LOOKS_ONLY = re.compile(
    r"round|print|display|str|int|float|format|append|write|to_\w+|DataFrame|Series|array"
    r"|figure|subplots|savefig|set_\w+|plot|title|text|annotate|add_\w+|Pt|Inches|Cm|RGBColor"
)
_IN_QUERY = re.compile(r"(?:[<>=]|\b(?:between|and|limit|in|interval)\b)[ (']*(\d+(?:\.\d+)?)", re.IGNORECASE)
_IS_QUERY = re.compile(r"\bselect\b|^[\w `]+[<>=]=? ?-?[\d.]+(?: (?:and|or|&|\|) .*)?$", re.IGNORECASE)
_MAX_OUTPUT_CHARS = 20_000
_MAX_BAND = 30
_SENTENCE_END = re.compile(r"\.\s|[。\n]")
_NAME = re.compile(r"\b[A-Za-z_]\w{1,40}", re.ASCII)
_IN_NAME = re.compile(r"(?<=[^\W\d]_)\d+|(?<=[^\W\dt])\d\d+|\d+(?=[^\W\d]|_)")
_METHOD_BEFORE = re.compile(
    r"(?:(?:\b(?:thresholds?|cut-?offs?|above|below|over|under|beyond|within|than|exceed\w*|up to|between"
    r"|at least|at most|(?:en)?coded|mapped|labell?ed|target|seed|using|multipl\w+|divid\w+)\b"
    r"|阈值|门槛|[跌突]破|超[过出]?|[高低大小少多]于|不[足到满]|至[少多]|编码|记[为作]|正好|[按满以乘除])"
    r"[^,;.，；。\n\d]{0,25}|\b(?:per|at|every|after|the|these|those|an?|out of|\w+est) |[<>≤≥=→±×每这] ?)"
    r"[$£€¥]?(?:[\d.,%]+ ?(?:and|to|-|[和至到~～]) ?)?\Z",
    re.IGNORECASE,
)
_METHOD_AFTER = re.compile(
    r"\+|[^,;.，；。\n\d]{0,12}(?:\bor (?:more|less|fewer|above|below|\w+er)|\band (?:above|below|over|under)"
    r"|threshold|cut-?off|及?以[上下内]|[天月年日时周钟][内后]|阈值)|[ *]*(?:=|表示|代表|小时)|-[a-z]",
    re.IGNORECASE,
)
_ABOUT_METHOD = re.compile(
    r"\b(?:I|[Ww]e) (?:\w+ )?(?!found|got|see|saw)\w+|[Mm]ethod|held[- ]out|\bsplit\b"
    r"|\b(?:means|defined|counts? as)\b|方法|口径|定义|留出|测试集|森林|模型|我[把按用将]|[是指][^，]*的占比"
)
_OPEN_BAND = re.compile(r"\+|[^\d,，]{0,8}(?:(?:and|or) (?:over|above|older|more)|以[上下内])")
_LIMIT = re.compile(r"(?:\b(?:under|below|fewer than|at least) |不[足到满]|[低少]于|至少) ?\Z")
_RANGE_SIGN = re.compile(r"[-~～]| to \W?\d")
_RESULT_BEFORE = re.compile(
    r"(?:\*\*|[:：=(（]|\b(?:is|are|was|were|has|have|had|found|with|only|just|about|to|by|\w+ed)"
    r"|[有共达约仅了])[ *]*\Z"
)
_PERIOD = re.compile(r" ?(?:(?:day|week|month|hour|year)s?\b|[天周]|个月)")
_ASSUMPTION = re.compile(r"(?:\b[Aa]ssum\w+|假[设定])[^,;，；]*\Z")
_RANGE = re.compile(r"(?<![\d.])(\d{1,3}) ?([-~～:：/]) ?(\d{1,3})(?![\d%]|\.\d)")


def is_choice(text: str, number: StatedNumber, parameters: Callable[[], set[Decimal]]) -> bool:
    """Tell whether a text gives a number as an assumption, or as a parameter that the code really has."""
    before = _SENTENCE_END.split(text[max(number.start - 200, 0) : number.start])[-1]
    after = _SENTENCE_END.split(text[number.end : number.end + 100])[0]
    value, power = number.readings[0].value, number.readings[0].power
    is_short = len(value.normalize().as_tuple().digits) < 3
    if (is_short and _ASSUMPTION.search(before)) or not parameters().isdisjoint(_band_edges(text, number)):
        return True
    # "65 and over" follows a bin that ends at 64.
    is_band = (
        _OPEN_BAND.match(after)
        or _LIMIT.search(before)
        or (value % 10 == 0 and (_RANGE_SIGN.match(after) or _RANGE_SIGN.match(before[-1:])))
    )
    is_edge = bool(
        is_band and last_place(value) == 1 and any(abs(value - size) <= 1 for size in parameters())
    )
    values = {each.value.scaleb(scale) for each in number.readings for scale in (0, each.power)}
    if not is_edge and values.isdisjoint(parameters()):
        return False
    is_cued = _METHOD_BEFORE.search(before[-60:]) or _METHOD_AFTER.match(after)
    if is_cued or is_edge or _RANGE_SIGN.match(after) or not is_short or _ABOUT_METHOD.search(before + after):
        return True
    # Without such words, only a round number is taken for a parameter. Code is full of small ones.
    is_round = last_place(value) == 1 and (
        value >= 100 or value % 10 == 0 or power > 0 or _PERIOD.match(after)
    )
    return bool(is_round and re.search(r"[^\W\d]", before + after) and not _RESULT_BEFORE.search(before))


def _band_edges(text: str, number: StatedNumber) -> set[Decimal]:
    """Return what code could give for a band such as 7-8, or a split such as 70/30, that holds the number."""
    for band in _RANGE.finditer(text, max(number.start - 6, 0), number.end + 6):
        low, high = Decimal(band[1]), Decimal(band[3])
        if not band.start() <= number.start < band.end():
            continue
        if band[2] in ":：/":
            return {low / (low + high), high / (low + high)} if low + high in (10, 100) else set()
        if high - low <= _MAX_BAND or (low - 1) % 10 == high % 10 == 0:
            return {edge for edge in (low - 1, low, high, high + 1) if edge > 1}
    return set()


def parameters(sources: Sequence[Source]) -> set[Decimal]:
    """Return the numbers that steer the cells: cut-offs, codes, bins, arguments and parts of names."""
    nodes = [node for source in sources for node in nodes_of(source.code)]
    variables = defaultdict(list)
    for node in nodes:
        if isinstance(node, ast.Assign):
            for target in node.targets:
                for name in ast.walk(target) if isinstance(target, ast.Name | ast.Tuple) else ():
                    variables[getattr(name, "id", "")].append(node.value)
    steering = [each for node in nodes for each in _steering(node)]
    used = {name.id for each in steering for name in _names_in(each)}
    literals = [*steering, *(value for name in used for value in variables[name])]
    sizes = {size for literal in literals for size in sizes_in(literal)}
    texts = (f"{source.code}\n{source.output[:_MAX_OUTPUT_CHARS]}" for source in sources)
    names = {name for text in texts for name in _NAME.findall(text)}
    # A quantile of 0.9 gives the top 10%, and 120 minutes are 2 hours.
    return {
        *sizes,
        *(1 - size for size in sizes if size < 1),
        *(size // 60 for size in sizes if size % 60 == 0),
        *(size * 60 for size in sizes if size % 1),
        *(Decimal(digits) for name in names for digits in _IN_NAME.findall(name)),
    }


def _names_in(node: ast.AST) -> Iterator[ast.Name]:
    """Yield the variable that an expression is, or whose items it takes."""
    match node:
        case ast.Name():
            yield node
        case ast.Subscript(inner) | ast.Call(ast.Attribute(inner, "items" | "values" | "get")):
            yield from _names_in(inner)


def nodes_of(code: str) -> Iterable[ast.AST]:
    """Return every node of a cell's syntax tree, or none if it cannot be parsed."""
    try:
        return ast.walk(parse(code))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ()


def _steering(node: ast.AST) -> Iterator[ast.AST]:
    match node:
        case ast.Compare():
            yield from (node.left, *node.comparators)
        case ast.Call(ast.Attribute(attr=name) | ast.Name(name)) if not _LOOKS_ONLY.fullmatch(name):
            yield from (*node.args, *(each.value for each in node.keywords))
        case ast.BinOp():
            yield from (node.left, node.right)
        case ast.For(iter=values) | ast.comprehension(iter=values):
            yield values
        case ast.Constant(str() as text) if _IS_QUERY.search(text):
            yield from (ast.Constant(float(each)) for each in _IN_QUERY.findall(text))


def sizes_in(node: ast.AST | None) -> Iterator[Decimal]:
    """Yield the absolute value of a literal number, or of those in a literal list or dict."""
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool) and abs(number) < 1e30:
            yield Decimal(repr(number))
        case ast.UnaryOp(operand=operand):
            yield from sizes_in(operand)
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            yield from (size for item in items for size in sizes_in(item))
        case ast.Dict(keys, values):
            yield from (size for item in (*keys, *values) for size in sizes_in(item))
