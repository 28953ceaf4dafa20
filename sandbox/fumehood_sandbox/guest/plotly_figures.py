"""Reads a Plotly figure's JSON: its texts, its data as a table, and a summary for a model.

It needs no library, so that the host can tabulate a figure that a cell displayed.
"""

import array
import base64
import html
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Json = Mapping[str, Any]

# What a figure of the wrong shape raises here. Code can turn Plotly's own validation off.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
_FEW_VALUES = 120
_MAX_SERIES = 12
_MAX_COLUMNS = 13
_MAX_CHARS = 200
_MAX_GRID = 100_000
_TYPECODES = {"i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I", "f4": "f", "f8": "d"}
# The attributes that hold a trace's data. Those that name a point come before those that measure it.
_CHANNELS = (
    *("labels", "parents", "locations", "theta", "lat", "lon", "x", "y", "z", "r", "a", "b", "c"),
    *("open", "high", "low", "close", "values", "value"),
)
_TEXT_KEYS = ("text", "name", "ticktext", "label", "labels", "x", "y", "theta", "values")
_TOTALS: dict[str, Callable[[list[Any]], Any]] = {
    "sum": sum,
    "count": len,
    "min": min,
    "max": max,
    "avg": lambda values: sum(values) / len(values),
}
_TAG = re.compile(r"</?(?:a|b|i|u|s|em|br|span|sub|sup|extra)\b[^<>]*>", re.IGNORECASE)
_TIME = re.compile(r"\d{4}-\d\d-\d\d[\d:.T +-]*")
_MIDNIGHT = re.compile(r"(?<=^\d{4}-\d\d-\d\d)T00:00:00(?:\.0+)?$")


class Outline(NamedTuple):
    """A chart's title, and the first rows of its data as text."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    total_rows: int


class _Series(NamedTuple):
    """The data of one trace, by the name of each column."""

    kind: str
    name: str
    columns: dict[str, Sequence[Any]]


def outline(figure: Json, max_rows: int) -> Outline:
    """Return a figure's title and data. A malformed figure has neither."""
    try:
        return _tabulate(_title(figure.get("layout", {})), _all_series(figure), max_rows)
    except _MALFORMED:
        return Outline("", [], [], 0)


def summary(figure: Json) -> str:
    """Describe a figure: its kind, title and axes, and then its values, or their ranges if they are many."""
    try:
        layout, series = figure.get("layout", {}), _all_series(figure)
        kinds = " and ".join(dict.fromkeys(each.kind for each in series)) or "text"
        parts = [f"{kinds.capitalize()} chart" + (f": {title}" if (title := _title(layout)) else "")]
        parts += [f"{axis} axis: {name}" for axis in "xy" if (name := _title(layout.get(f"{axis}axis", {})))]
        parts += ["animated, and this is its first frame"] if figure.get("frames") else []
        table = _tabulate("", series, _FEW_VALUES)
        if table.rows and table.total_rows * len(table.columns) <= _FEW_VALUES:
            lines = _aligned([table.columns, *table.rows])
        else:
            lines = [_ranges(each) for each in series[:_MAX_SERIES] if each.columns]
            lines += [f"and {len(series) - _MAX_SERIES} more series"] * (len(series) > _MAX_SERIES)
        return "\n".join(["; ".join(parts), *lines])
    except _MALFORMED:
        return "Chart whose data could not be read. It may not be drawn."


def texts(value: Any, key: str = "") -> Iterator[str]:
    """Yield the strings that are drawn in a figure, such as its titles, notes and categories."""
    if isinstance(value, dict):
        for name in value:
            yield from texts(value[name], name) if name not in ("template", "geojson") else ()
    elif isinstance(value, list):
        for each in value:
            yield from texts(each, key) if isinstance(each, str | list | dict) else ()
    elif isinstance(value, str) and key in _TEXT_KEYS and not _TIME.fullmatch(value):
        yield _plain(value)


def is_empty(figure: Json) -> bool:
    """Return whether a figure has nothing but bare axes."""
    layout = figure.get("layout", {})
    return not (figure.get("data") or any(map(layout.get, ("annotations", "shapes", "images"))))


def needs_network(figure: Json) -> bool:
    """Return whether a figure has a map or a picture that plotly.js would fetch."""
    layout, traces = figure.get("layout", {}), figure.get("data", [])
    for trace in traces:
        kind, is_bare = trace.get("type", ""), layout.get(trace.get("geo", "geo"), {}).get("visible") is False
        if kind.startswith(("scattermap", "choroplethmap", "densitymap")):
            return True
        if kind in ("choropleth", "scattergeo"):
            has_shapes = isinstance(trace.get("geojson"), dict) or "locations" not in trace
            if not (is_bare and has_shapes):
                return True
    sources = (each.get("source", "data:") for each in (*layout.get("images", ()), *traces))
    return any(not str(source).startswith("data:") for source in sources)


def _plain(text: str) -> str:
    return " ".join(html.unescape(_TAG.sub(lambda tag: " " * ("br" in tag[0][:3].lower()), text)).split())


def _text(value: Any) -> str:
    if isinstance(value, float):
        digits = f"{value:.2f}".removesuffix(".00") if 1e6 <= abs(value) < 1e16 else f"{value:.9g}"
        return digits if math.isfinite(value) else ""
    return "" if value is None else _MIDNIGHT.sub("", _plain(str(value)[: 5 * _MAX_CHARS]))[:_MAX_CHARS]


def _title(holder: Json) -> str:
    title = holder.get("title")
    return _text(title.get("text") if isinstance(title, dict) else title)


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _values(data: Any) -> Sequence[Any]:
    """Return an attribute's values. Plotly writes those of a NumPy array as base64."""
    if not isinstance(data, dict):
        return data if isinstance(data, list) else [data]
    values: list[Any] = array.array(_TYPECODES[data["dtype"]], base64.b64decode(data["bdata"])).tolist()
    if data["dtype"] == "f4":  # Else 0.1 would read 0.10000000149.
        values = [float(f"{value:.7g}") for value in values]
    if "," not in (shape := str(data.get("shape", ""))):
        return values
    width = len(values) // int(shape.partition(",")[0])
    return [values[start : start + width] for start in range(0, len(values), width)]


def _all_series(figure: Json) -> list[_Series]:
    traces = (trace for trace in figure.get("data", ()) if trace.get("visible") is not False)
    return [_series(trace, figure.get("layout", {})) for trace in traces]


def _series(trace: Json, layout: Json) -> _Series:
    kind = _text(trace.get("type", "scatter")).removesuffix("gl")
    # Plotly Express names each column here, and the group and the facet of the trace.
    pairs = [part.partition("=") for part in str(trace.get("hovertemplate", "")).split("<br>")]
    names = {found[1]: name for name, _, value in pairs if (found := re.match(r"%\{(\w+)", value))}
    groups = [value for name, _, value in pairs if value and "%{" not in name + value]
    columns: dict[str, Sequence[Any]] = {}
    for channel, values in _channels(trace, kind).items():
        axis = layout.get(str(trace.get(f"{channel}axis", channel)).replace(channel, f"{channel}axis"), {})
        name = _text(names.get(channel) or names.get(channel.removesuffix("s"))) or _title(axis) or channel
        columns[f"{name} ({channel})" if name in columns else name] = values
    if kind == "scatter" and "lines" in trace.get("mode", "lines"):
        kind = "line"
    return _Series(kind, _text(", ".join(groups) or trace.get("name")) or _title(trace), columns)


def _channels(trace: Json, kind: str) -> dict[str, Sequence[Any]]:
    """Return a trace's columns by attribute, with the values that are drawn where those are totals."""
    if kind == "table":
        columns = map(_values, _values(trace.get("cells", {}).get("values", [])))
        heads = itertools.chain(_values(trace.get("header", {}).get("values", [])), itertools.count(1))
        return {_text(head): column for column, head in zip(columns, heads, strict=False)}
    if kind == "sankey":
        link, nodes = trace["link"], _values(trace.get("node", {}).get("label", []))
        ends = {end: _values(link[end]) for end in ("source", "target")}
        named = {end: [nodes[at] if at < len(nodes) else at for at in ends[end]] for end in ends}
        return {**named, "value": _values(link["value"])}
    if "dimensions" in trace:
        return {_text(each.get("label")): _values(each.get("values", [])) for each in trace["dimensions"]}
    found = {name: _values(trace[name]) for name in _CHANNELS if name in trace and kind != "image"}
    if (grid := found.get("z")) and isinstance(grid[0], list):
        if sum(map(len, grid)) > _MAX_GRID:
            return {"z": list(itertools.chain(*grid))}
        down, across = found.get("y") or range(len(grid)), found.get("x") or range(len(grid[0]))
        cells = (
            (y, x, z) for y, row in zip(down, grid, strict=False) for x, z in zip(across, row, strict=False)
        )
        return dict(zip("yxz", zip(*cells, strict=True), strict=False))
    label, measure = (
        ("labels", "values") if kind == "pie" else "yx" if trace.get("orientation") == "h" else "xy"
    )
    if label not in found:
        return found
    # plotly.js adds up the rows of a bar or a slice. It also chooses the bins of numbers and dates.
    has_categories = all(isinstance(each, str) and not each[:1].isdigit() for each in found[label])
    is_counted = (
        kind == "histogram" and has_categories and not (trace.get("histnorm") or "cumulative" in trace)
    )
    if is_counted or kind == "pie" or (kind == "bar" and measure in found and "base" not in trace):
        total = _TOTALS[trace.get("histfunc", "count") if is_counted else "sum"]
        groups: dict[Any, list[Any]] = {}
        for key, value in zip(found[label], found.get(measure, itertools.repeat(1)), strict=False):
            if _is_number(value):
                groups.setdefault(_text(key) if isinstance(key, list) else key, []).append(value)
        if groups and not isinstance(found[label][0], list):
            return {label: list(groups), measure: list(map(total, groups.values()))}
    return {label: found[label]} | found if kind != "pie" else found


def _length(series: _Series) -> int:
    return min(map(len, series.columns.values()), default=0)


def _tabulate(title: str, every: Sequence[_Series], max_rows: int) -> Outline:
    """Put the series side by side if they measure the same labels, and otherwise one below another."""
    series = [each for each in every if _length(each)]
    if 1 < len(series) < _MAX_COLUMNS and len({each.name for each in series} - {""}) == len(series):
        pairs = [dict(zip(*each.columns.values(), strict=False)) for each in series if _is_pairs(each)]
        labels = list(dict.fromkeys(itertools.chain(*pairs)))
        heads = {next(iter(each.columns)) for each in series}
        if len(heads) == 1 and list(map(len, pairs)) == list(map(_length, series)):
            rows = [[_text(key), *(_text(each.get(key)) for each in pairs)] for key in labels[:max_rows]]
            return Outline(title, [*heads, *(each.name for each in series)], rows, len(labels))
    names = list(dict.fromkeys(name for each in series for name in each.columns))[:_MAX_COLUMNS]
    lead = ["series"] * (len(series) > 1)
    every_row = (
        [each.name or str(number)] * len(lead)
        + [_text(each.columns[name][at]) if name in each.columns else "" for name in names]
        for number, each in enumerate(series, 1)
        for at in range(_length(each))
    )
    return Outline(
        title, lead + names, list(itertools.islice(every_row, max_rows)), sum(map(_length, series))
    )


def _is_pairs(series: _Series) -> bool:
    return len(series.columns) == 2 and not isinstance(next(iter(series.columns.values()))[0], list)


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lay a table out as pandas prints one."""
    filled = [[cell or "NaN" for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*filled, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in filled]


def _ranges(series: _Series) -> str:
    """Describe a series by the range of each column, and say where its lowest and highest value lie."""
    parts, labels = [f"{_length(series):,} values"], next(iter(series.columns.values()))
    for name, values in list(series.columns.items())[:_MAX_COLUMNS]:
        if numbers := [at for at, value in enumerate(values) if _is_number(value)]:
            is_labelled = len(series.columns) == 2 and values is not labels and len(labels) == len(values)
            ends = (pick(numbers, key=values.__getitem__) for pick in (min, max))
            low, high = (
                _text(values[at]) + (f" (at {_text(labels[at])})" if is_labelled else "") for at in ends
            )
            parts.append(f"{name} from {low} to {high}")
        elif words := list(dict.fromkeys(value for value in values if isinstance(value, str))):
            if all(word[:4].isdigit() for word in words):
                parts.append(f"{name} from {_text(min(words))} to {_text(max(words))}")
            else:
                parts.append(f"{name}: {', '.join(map(_text, words[:5]))}" + ", ..." * (len(words) > 5))
    return f"{series.name or series.kind}: {'; '.join(parts)}"
