"""Reads a drafted script and report, without running them: their parameters, inputs and fixed values."""

import ast
import calendar
import collections
import re
import string
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from fumehood.evidence.figures import is_time, kind_of_time
from fumehood.evidence.statements import stated_numbers
from fumehood.evidence.terms import terms
from fumehood.models.messages import parse_python
from fumehood.models.text import fenced

from .definition import Definition, Input, Parameter, Part

_MAX_REPLY_CHARS = 100_000
_MAX_NAMED = 5
_REPORT = re.compile(r"^(`{3,})(?:markdown|md)[ \t]*\n(.*)", re.DOTALL | re.MULTILINE | re.IGNORECASE)
_MARKED = re.compile(r"#\s*(?:parameters?|参数)\b[:：]?\s*(.*)", re.IGNORECASE)
_MONTH = re.compile(r"(?:19|20)\d\d-(?:0[1-9]|1[0-2])")
_DAY = re.compile(rf"{_MONTH.pattern}-[0-3]\d")
_DATE = re.compile(
    r"(?<!\d)(?:(?:19|20)\d\d(?:[-/]|年 ?)(?:1[0-2]|0?[1-9])(?:[-/][0-3]?\d|月)?"
    r"|[0-3]?\d[-/.][0-3]?\d[-/.](?:19|20)\d\d)(?!\d)"
)
_DEFINING = re.compile(
    r"\b(?:starts?|begins?|ends?|starting|beginning) (?:in|on) (?:1 )?\w+"
    r"|[\d一二三四五六七八九十]+ ?月份?(?:开始|起)"
)
_CONVERSIONS = {"int", "float", "round", "str"}


class Proposal(Part):
    """The fields of a `Definition`, which need not obey its rules yet."""

    script: str = ""
    parameters: tuple[Parameter, ...] = ()
    inputs: tuple[Input, ...] = ()
    report: str = ""


class Flaw(NamedTuple):
    """A reason why a draft cannot be saved."""

    kind: str
    message: str
    is_private: bool = False
    """Whether it tells something of the data's values."""


def read_reply(text: str) -> Proposal:
    """Return the script, parameters and report in a model's reply. What is missing stays empty."""
    text = text[:_MAX_REPLY_CHARS].replace("\r\n", "\n").replace("\0", "").encode(errors="replace").decode()
    report = ""
    if found := _REPORT.search(text):
        report, *after = re.split(rf"(?m)^{found[1]}[ \t]*$", found[2], maxsplit=1)
        text = "\n".join([text[: found.start()], *after])
    blocks = (call.parse().get("code", "") for _, call in fenced.find_calls(text, cut_off=False))
    script, parameters = _without_parameters("\n".join(blocks))
    # A small model often declares the month, and then writes it out all the same.
    for each in parameters:
        if (
            each.type in ("month", "date")
            and [other.default for other in parameters].count(each.default) == 1
        ):
            script = _with_name(script, str(each.default), each.name)
            report = re.sub(_spellings(str(each.default)), f"{{{each.name}}}", report)
    return Proposal(script=script, parameters=parameters, report=report.strip())


def with_result(proposal: Proposal) -> Proposal:
    """Put the script's last result into a report that names none of its variables, as a small model's may."""
    body = _parse(proposal.script).body
    variables = [
        node.id for each in body for node in ast.walk(each) if isinstance(node, ast.Name) and _is_stored(node)
    ]
    if not variables or set(variables) & set(re.findall(r"\{(\w+)", proposal.report)):
        return proposal
    known = "|".join(each.name for each in proposal.parameters)
    figure = re.compile(rf"\{{(?!(?:{known})\}})[^{{}}]*\}}|(?<![\w{{:.])-?\d[\d,]*(?:\.\d+)?", re.ASCII)
    if len(found := figure.findall(proposal.report)) == 1:
        decimals = min(len(found[0].partition(".")[2]), 4) if found[0][0] != "{" else 2
        report = figure.sub(f"{{{variables[-1]}:,.{decimals}f}}", proposal.report)
    else:
        lines = (line for line in proposal.report.splitlines() if not figure.search(line))
        report = "\n".join(lines).strip() + f"\n\n{{{variables[-1]}}}"
    return proposal.model_copy(update={"report": report.strip()})


def inputs_of(
    script: str, columns: Mapping[str, Collection[str]], given: Sequence[Input] = ()
) -> list[Input]:
    """Return the files that a script names or that are `given`, with those of their columns that it names."""
    nodes = list(ast.walk(_parse(script)))
    texts = [text for node in nodes if (text := _text_of(node))]
    # These take a column's name within a longer text.
    queries = [text for text in texts if re.search(r"(?i)\bselect\s|[<>=!]=|[<>~]", text)]
    named = {*texts, *(node.attr for node in nodes if isinstance(node, ast.Attribute))}
    named -= {node.func.attr for node in nodes if _is_method_call(node)} - set(texts)  # type: ignore[attr-defined]
    stated = {each.name: each.columns for each in given}
    inputs = []
    for name, known in columns.items():
        pattern = re.compile(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])")
        if name in stated or any(map(pattern.search, texts)):
            used = [each for each in known if each in named or any(_has_word(q, each) for q in queries)]
            # The record knows the columns only of a file's main table.
            used += [each for each in stated.get(name, ()) if each not in known]
            inputs.append(Input(name=name, columns=tuple(used)))
    return inputs


def flaws_of(definition: Definition, questions: str) -> list[Flaw]:
    """Return what is typed into a script or its report, and would be wrong in a later run."""
    tree = _parse(definition.script)
    defaults = [str(each.default) for each in definition.parameters]
    periods = {term.text for term in terms("\n".join([questions, *defaults])) if is_time(term)}
    words = " 〼 ".join(text for text, *_ in string.Formatter().parse(definition.report))
    words = words.replace("`", " ").replace("~~~", " ")  # Numbers in code would be passed over.
    for each in definition.inputs:
        words = words.replace(each.name, " ")
    flaws = []
    if found := [words[each.start : each.end] for each in stated_numbers(words)]:
        message = f"The report has typed numbers: {listed(found)}. Put a variable's placeholder for each."
        flaws.append(Flaw("typed", message))
    if found := list(_times_in(_DEFINING.sub(" ", words))):
        message = f"The report names a fixed time: {listed(found)}. Put a parameter's placeholder there."
        flaws.append(Flaw("fixed_time", message))
    if found := list(_fixed_times(tree, definition.inputs, periods)):
        message = f"The script has a fixed time: {listed(found)}. Take it from a parameter."
        flaws.append(Flaw("fixed_time", message))
    texts = set(map(_text_of, ast.walk(tree))) - {name for each in definition.inputs for name in each.columns}
    for parameter in definition.parameters:
        value = str(parameter.default)
        if parameter.type == "text" and len(value) > 1 and (value in texts or _has_word(words, value)):
            message = f"{value:.60} is written out, although it is the parameter {parameter.name}."
            flaws.append(Flaw("fixed_value", f"{message} Use the parameter there."))
    if found := [name for name in _constant_names(tree) if name in definition.figures]:
        message = f"The script gives fixed values to these figures: {listed(found)}. Compute them."
        flaws.append(Flaw("typed", message))
    return flaws


def listed(texts: Sequence[str]) -> str:
    """Join the first few texts, each once and cut short."""
    unique = [" ".join(text.split())[:60] for text in dict.fromkeys(texts)]
    return "; ".join(unique[:_MAX_NAMED] + ["…"] * (len(unique) > _MAX_NAMED))


def _parse(script: str) -> ast.Module:
    try:
        return parse_python(script)  # type: ignore[no-any-return]
    except ValueError:
        return ast.Module([], [])  # `read_definition` says what is wrong with it.


def _without_parameters(script: str) -> tuple[str, tuple[Parameter, ...]]:
    """Take out the assignments that are marked as parameters, and those of a month or a date."""
    lines: list[str | None] = list(script.split("\n"))
    parameters: dict[str, Parameter] = {}
    is_in_list = False
    for node in _parse(script).body:
        at = node.lineno - 1
        line, above = lines[at] or "", lines[at - 1] if at else ""
        is_heading = bool(above and _MARKED.fullmatch(above.strip()))
        is_in_list = is_heading or (is_in_list and above is None)
        match node:
            case ast.Assign([ast.Name(name)], value) if node.col_offset == 0 and node.end_lineno == at + 1:
                rest = line.encode()[node.end_col_offset :].decode().strip()
                mark = _MARKED.fullmatch(rest)
                parameter = _parameter(name, value, mark[1] if mark else "")
                is_meant = parameter and (mark or is_in_list or parameter.type in ("month", "date"))
                if parameter and is_meant and name not in parameters and not rest.startswith(";"):
                    parameters[name], lines[at] = parameter, None
                    if is_heading:
                        lines[at - 1] = None
    return "\n".join(line for line in lines if line is not None).strip(), tuple(parameters.values())


def _parameter(name: str, node: ast.expr, label: str) -> Parameter | None:
    try:
        value = ast.literal_eval(node)
        kind = {bool: "boolean", int: "integer", float: "number", str: "text"}[type(value)]
        if kind == "text":
            kind = "month" if _MONTH.fullmatch(value) else "date" if _DAY.fullmatch(value) else kind
        return Parameter.model_validate({"name": name, "type": kind, "default": value, "label": label[:60]})
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def _with_name(script: str, value: str, name: str) -> str:
    """Return the script with a name in place of its date, also where `.year` or `.month` is compared."""
    tree, lines = _parse(script), [line.encode() for line in script.split("\n")]
    # Putting the name there would turn a later assignment into one that looks computed.
    if any(isinstance(node, ast.Name) and node.id == name and _is_stored(node) for node in ast.walk(tree)):
        return script
    parts = {("year", int(value[:4])): f"int({name}[:4])", ("month", int(value[5:7])): f"int({name}[5:7])"}
    changes: list[tuple[ast.expr, str]] = []
    for node in ast.walk(tree):
        match node:
            case ast.Constant(str(text)) if text == value:
                changes.append((node, name))
            case ast.Compare(ast.Attribute(_, part), [ast.Eq()], [ast.Constant(int(number)) as constant]):
                changes += [(constant, parts[part, number])] if (part, number) in parts else []
    for node, new in sorted(changes, key=lambda change: -change[0].col_offset):
        line, start, end = lines[node.lineno - 1], node.col_offset, node.end_col_offset
        if (old := line[start:end].decode(errors="replace")) in (f'"{value}"', f"'{value}'") or old.isdigit():
            lines[node.lineno - 1] = line[:start] + new.encode() + line[end:]
    return b"\n".join(lines).decode()


def _spellings(time: str) -> str:
    """Return a pattern for a month or a date as a report would write it."""
    year, month, *day = map(int, time.split("-"))
    names = f"(?:{calendar.month_name[month]}|{calendar.month_abbr[month]})"
    in_words = "" if day else rf"|(?<!\d )\b{names},? {year}\b|{year} ?年 ?0?{month} ?月份?(?! ?\d+ ?日)"
    return rf"(?<![\w-]){time}(?![\w.-]?\w){in_words}"


def _times_in(text: str, among: Collection[str] | None = None) -> Iterator[str]:
    """Yield a text's dates, and its years, quarters and months, or only those `among` these terms."""
    yield from (found[0] for found in _DATE.finditer(text))
    text = _DATE.sub(" ", text)
    for term in filter(is_time, terms(text)):
        if kind_of_time(term) in ("year", "quarter", "month") and (among is None or term.text in among):
            yield text[term.start : term.end]


def _fixed_times(tree: ast.Module, inputs: Sequence[Input], periods: Collection[str]) -> Iterator[str]:
    """Yield the dates in a script, and the parts of those `periods` that the question was about."""
    # A column such as "revenue_2025" is checked at each run. One that is only a month chooses the month.
    columns = {name for each in inputs for name in each.columns if not all(map(is_time, terms(name)))}
    messages = [node.msg for node in ast.walk(tree) if isinstance(node, ast.Assert) and node.msg]
    unseen = {node for message in messages for node in ast.walk(message)}
    for node in ast.walk(tree):
        if (text := _text_of(node)) and text not in columns and node not in unseen:
            for each in inputs:
                text = text.replace(each.name, " ")
            yield from _times_in(text, periods)
        match node:
            case ast.Constant(int(year)) if 1900 < year < 2100 and str(year) in periods:
                yield str(year)
            case (
                ast.Compare(named, [ast.Eq()], [ast.Constant(int() | str() as number)])
                | ast.Assign([named], ast.Constant(int() | str() as number))
                | ast.Call(ast.Attribute(named, "eq"), [ast.Constant(int() | str() as number)])
            ):
                name = ast.unparse(named)
                kinds = re.findall(
                    "month|quarter", name.lower().replace("月", "month").replace("%m", "month")
                )
                if any(f"{kind} {str(number).lstrip('0')}" in periods for kind in kinds):
                    yield ast.unparse(node)


def _constant_names(tree: ast.Module) -> list[str]:
    """Return the variables whose one value follows from typed values alone."""
    stores = collections.Counter(n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and _is_stored(n))
    constants: list[str] = []

    def is_constant(node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return node.id in constants or node.id in _CONVERSIONS
        # A container may be filled later.
        return not isinstance(node, ast.List | ast.Dict | ast.Set)

    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(name)], value) if stores[name] == 1:
                constants += [name] * all(map(is_constant, ast.walk(value)))
    return constants


def _text_of(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _is_stored(node: ast.Name) -> bool:
    return isinstance(node.ctx, ast.Store)


def _is_method_call(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)


def _has_word(text: str, word: str) -> bool:
    return bool(word and re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text, re.ASCII))
