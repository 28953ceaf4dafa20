"""Reads the data of a drawn matplotlib figure: its lines, points, bars, wedges or boxes, with their labels.

The fields are those of E2B's charts. Axes that hold anything else, or a mixture, have the type `unknown`.
"""

import collections
import math
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy
from matplotlib import dates
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer, ErrorbarContainer
from matplotlib.patches import PathPatch, Shadow, Wedge

from .chart_contents import has_given_labels

_UNIT = re.compile(r"\s\(([^()]*)\)|\[([^\[\]]*)\]")
_Chart = dict[str, Any]


def describe(figure: Any, check_size: Callable[[int], None]) -> _Chart | None:
    """Return a figure's chart, if any. `check_size` is first told how many numbers it has, and may raise."""
    plots = [axes for axes in figure.axes if axes.get_visible() and axes.get_label() != "<colorbar>"]
    lines = sum(line.get_xydata().size for axes in plots for line in axes.lines)
    check_size(lines + sum(each.get_offsets().size for axes in plots for each in axes.collections))
    with warnings.catch_warnings(action="ignore"):  # They would not be about the cell's own code.
        charts = [_chart(axes) for axes in plots if axes.has_data()]
    title = figure.get_suptitle() or None
    if len(charts) > 1:
        return {"type": "superchart", "title": title, "elements": charts}
    return charts[0] | {"title": charts[0]["title"] or title} if charts else None


def _chart(axes: Any) -> _Chart:
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right")
    is_flat = axes.name == "rectilinear" and not axes.images
    found = (_pie(axes) or _boxes(axes) or _bars(axes) or _points(axes)) if is_flat else None
    return {"title": title or None, **(found or {"type": "unknown", "elements": []})}


def _data_lines(axes: Any) -> list[Any]:
    """Return the lines, except rules across the axes, error bars' caps, and seaborn's empty ones."""
    caps = {cap for each in axes.containers if isinstance(each, ErrorbarContainer) for cap in each.lines[1]}
    lines = (line for line in axes.lines if line.get_transform() is axes.transData and line not in caps)
    return [line for line in lines if len(line.get_xydata())]


def _labels(across: Any, up: Any) -> _Chart:
    fields: _Chart = {}
    for name, axis in (("x", across), ("y", up)):
        unit = _UNIT.search(label := axis.get_label_text())
        fields |= {f"{name}_label": label or None, f"{name}_unit": unit and (unit[1] or unit[2])}
    return fields


def _names(axes: Any, labels: Sequence[object], kind: str) -> list[str]:
    """Return the name of each series: its label, else its entry in the legend, else its kind and number."""
    legend = [text.get_text() for text in axes.legend_.get_texts()] if axes.legend_ else []
    others = legend if len(legend) == len(labels) else [f"{kind} {number}" for number in range(len(labels))]
    return [_given(label) or other for label, other in zip(labels, others, strict=True)]


def _given(label: object) -> str:
    """Return an artist's label, or "" for one that matplotlib made up."""
    return "" if not label or str(label).startswith("_") else str(label)


def _ticks(axis: Any) -> dict[float, str]:
    places, labels = axis.get_majorticklocs(), axis.get_majorticklabels()
    texts = [label.get_text() for label in labels] or axis.get_major_formatter().format_ticks(places)
    return dict(zip(map(float, places), texts, strict=False))


def _scale(axis: Any) -> str:
    if has_given_labels(axis):
        return "categorical"
    is_time = hasattr(axis, "freq") or "Date" in type(axis.get_converter()).__name__
    return "datetime" if is_time else str(axis.get_scale())


def _values(axis: Any, places: Any) -> list[Any]:
    """Return places on an axis as what they stand for: dates, the names of categories, or numbers."""
    numbers: list[float] = numpy.ma.filled(numpy.ma.asarray(places, float), numpy.nan).tolist()
    if (scale := _scale(axis)) == "categorical":
        names = {place: text for place, text in _ticks(axis).items() if text}
        # The ticks may have been thinned out.
        names |= {place: name for name, place in getattr(axis.get_units(), "_mapping", {}).items()}
        return [names[place] for place in numbers] if names.keys() >= set(numbers) else numbers
    if scale != "datetime":
        return numbers
    if hasattr(axis, "freq"):
        import pandas  # It draws a regular series of times at the numbers of its periods.

        return list(pandas.PeriodIndex.from_ordinals(list(map(round, numbers)), freq=axis.freq).start_time)
    return [None if math.isnan(place) else dates.num2date(place).replace(tzinfo=None) for place in numbers]


def _points(axes: Any) -> _Chart | None:
    lines = [(each, each.get_xydata()) for each in _data_lines(axes)]
    dots: list[Any] = [
        (each, each.get_offsets()) for each in axes.collections if isinstance(each, PathCollection)
    ]
    if bool(lines) == bool(dots) or any(isinstance(each, BarContainer) for each in axes.containers):
        return None
    chart = {"type": "line" if lines else "scatter", **_labels(axes.xaxis, axes.yaxis), "elements": []}
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        ticks, scale = _ticks(axis), _scale(axis)
        places = _values(axis, list(ticks)) if scale == "datetime" else list(ticks)
        chart |= {f"{name}_ticks": places, f"{name}_tick_labels": [*ticks.values()], f"{name}_scale": scale}
    names = _names(axes, [artist.get_label() for artist, _ in lines or dots], "Line" if lines else "Group")
    for name, (_, points) in zip(names, lines or dots, strict=True):
        pairs = zip(_values(axes.xaxis, points[:, 0]), _values(axes.yaxis, points[:, 1]), strict=True)
        chart["elements"].append({"label": name, "points": list(pairs)})
    return chart


def _places(axis: Any, middles: Sequence[float]) -> list[str]:
    """Return the label for each bar or box: the nearest category, or else its own place on the axis."""
    if _scale(axis) == "categorical" and (ticks := numpy.array(axis.get_majorticklocs(), float)).size:
        is_whole = (ticks % 1 == 0).all()
        middles = [round(at) if is_whole else ticks[abs(ticks - at).argmin()] for at in middles]
    values = _values(axis, middles)
    return [f"{at:.12g}" if isinstance(at, float) else str(at).removesuffix(" 00:00:00") for at in values]


def _bars(axes: Any) -> _Chart | None:
    groups: list[Any] = [each for each in axes.containers if isinstance(each, BarContainer) and len(each)]
    if not groups:
        return None
    side = int(groups[0].orientation == "horizontal")
    across, up = (axes.yaxis, axes.xaxis) if side else (axes.xaxis, axes.yaxis)
    thickness = abs(groups[0][0].get_bbox().size[side])
    for line in _data_lines(axes):  # An error bar stays on its bar. Any other line is a series of its own.
        places = line.get_xydata()[:, side]
        if numpy.nanmax(places) - numpy.nanmin(places) > thickness:
            return None
    # A histogram labels its first bar.
    names = _names(axes, [_given(bars.get_label()) or bars[0].get_label() for bars in groups], "Group")
    elements = []
    for name, bars in zip(names, groups, strict=True):
        for label, bar in zip(_places(across, [bar.get_center()[side] for bar in bars]), bars, strict=True):
            value = bar.get_width() if side else bar.get_height()
            elements.append({"label": label, "group": name, "value": float(value)})
    return {"type": "bar", **_labels(across, up), "elements": elements}


def _pie(axes: Any) -> _Chart | None:
    wedges = [patch for patch in axes.patches if not isinstance(patch, Shadow)]
    if not wedges or not all(isinstance(patch, Wedge) for patch in wedges):
        return None
    elements = [
        {"label": _given(each.get_label()), "angle": round(each.theta2 - each.theta1, 4), "radius": each.r}
        for each in wedges
    ]
    return {"type": "pie", "elements": elements}


def _boxes(axes: Any) -> _Chart | None:
    """Read a box plot from its shapes, since matplotlib keeps no record of one."""
    lines = _data_lines(axes)
    outlines: list[Any] = [each.get_path().vertices for each in axes.patches if isinstance(each, PathPatch)]
    outlines += [line.get_xydata() for line in lines if _is_joined(line) and len(line.get_xydata()) > 2]
    if not outlines or len(lines) < 3 * len(outlines):
        return None
    # A box's first side lies along its lower quartile.
    side = int(outlines[0][0][1] != outlines[0][1][1])
    parts = collections.defaultdict(list)
    for line in lines:
        parts[_middle(line.get_xydata(), side)].append(line)
    middles = [_middle(outline, side) for outline in outlines]
    boxes = [_box(parts[middle], side) for middle in middles]
    if not all(boxes):
        return None
    across, up = (axes.yaxis, axes.xaxis) if side else (axes.xaxis, axes.yaxis)
    elements = [{"label": label, **box} for label, box in zip(_places(across, middles), boxes, strict=True)]
    return {"type": "box_and_whisker", **_labels(across, up), "elements": elements}


def _is_joined(line: Any) -> bool:
    return bool(line.get_linestyle() != "None")


def _middle(points: Any, side: int) -> float:
    return round(float(points[:, side].min() + points[:, side].max()) / 2, 6)


def _box(lines: list[Any], side: int) -> _Chart:
    """Return the values of the box that these lines draw, or nothing if it lacks whiskers or a median."""
    # The median, and after it the mean, are drawn on top of the rest.
    bottom = min((line.get_zorder() for line in lines), default=0)
    on_top = [line.get_xydata() for line in lines if line.get_zorder() > bottom]
    rest = [(line.get_xydata(), _is_joined(line)) for line in lines if line.get_zorder() == bottom]
    strokes = [points for points, is_joined in rest if is_joined and len(points) == 2]
    whiskers = [points[:, 1 - side] for points in strokes if points[0, side] == points[1, side]]
    if len(whiskers) != 2 or not on_top:
        return {}
    (first_quartile, least), (third_quartile, most) = whiskers
    return {
        "min": least,
        "first_quartile": first_quartile,
        "median": on_top[0][0, 1 - side],
        "third_quartile": third_quartile,
        "max": most,
        "outliers": [value for points, is_joined in rest if not is_joined for value in points[:, 1 - side]],
    }
