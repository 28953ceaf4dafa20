"""Reads the data of a drawn matplotlib figure: its lines, points, bars, wedges or boxes, with their labels.

The fields are those of E2B's charts. Axes that hold anything else, or a mixture, have the type `unknown`.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy
from matplotlib import category, dates
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.patches import PathPatch, Shadow, Wedge

_UNIT = re.compile(r"\s\(([^()]*)\)|\[([^\[\]]*)\]")
_Chart = dict[str, Any]


def describe(figure: Any, check_size: Callable[[int], None]) -> _Chart:
    """Return a figure's chart. `check_size` is first told how many numbers it has, and may raise."""
    plots = [axes for axes in figure.axes if axes.get_visible() and axes.get_label() != "<colorbar>"]
    lines = sum(line.get_xydata().size for axes in plots for line in axes.lines)
    check_size(lines + sum(each.get_offsets().size for axes in plots for each in axes.collections))
    charts = [_chart(axes) for axes in plots if axes.has_data()]
    if len(charts) == 1:
        return charts[0] | {"title": charts[0]["title"] or figure.get_suptitle() or None}
    return {"type": "superchart", "title": figure.get_suptitle() or None, "elements": charts}


def _chart(axes: Any) -> _Chart:
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right")
    is_flat = axes.name == "rectilinear" and not axes.images
    found = (_pie(axes) or _boxes(axes) or _bars(axes) or _points(axes)) if is_flat else None
    return {"title": title or None, **(found or {"type": "unknown", "elements": []})}


def _data_lines(axes: Any) -> list[Any]:
    """Return the lines, without rules across the axes and the empty ones that seaborn adds for a legend."""
    return [line for line in axes.lines if line.get_transform() is axes.transData and len(line.get_xydata())]


def _labels(across: Any, up: Any) -> _Chart:
    fields: _Chart = {}
    for name, axis in (("x", across), ("y", up)):
        unit = _UNIT.search(label := axis.get_label_text())
        fields |= {f"{name}_label": label or None, f"{name}_unit": unit and (unit[1] or unit[2])}
    return fields


def _name(artist: Any, default: str) -> str:
    label = str(artist.get_label() or "_")
    return default if label.startswith("_") else label


def _ticks(axis: Any) -> dict[float, str]:
    places, labels = axis.get_majorticklocs(), axis.get_majorticklabels()
    texts = [label.get_text() for label in labels] or axis.get_major_formatter().format_ticks(places)
    return dict(zip(map(float, places), texts, strict=False))


def _scale(axis: Any) -> str:
    converter, formatter = axis.get_converter(), axis.get_major_formatter()
    if "Date" in type(converter).__name__ or (hasattr(axis.axes, "freq") and axis.axis_name == "x"):
        return "datetime"
    function = getattr(getattr(formatter, "func", None), "func", None)
    has_given_labels = type(formatter).__name__ == "FixedFormatter" or (
        getattr(function, "__name__", "") == "_format_with_dict"
    )
    if isinstance(converter, category.StrCategoryConverter) or has_given_labels:
        return "categorical"
    return str(axis.get_scale())


def _values(axis: Any, places: Any) -> list[Any]:
    """Return places on an axis as what they stand for: dates, the names of categories, or numbers."""
    places = numpy.ma.filled(numpy.ma.asarray(places, float), numpy.nan).tolist()
    if (scale := _scale(axis)) == "categorical":
        names = {place: text for place, text in _ticks(axis).items() if text}
        # The ticks may have been thinned out.
        names |= {place: name for name, place in getattr(axis.get_units(), "_mapping", {}).items()}
        return [names.get(place, place) for place in places]
    if scale != "datetime":
        return list(places)
    if frequency := axis.axis_name == "x" and getattr(axis.axes, "freq", None):
        import pandas  # It draws a regular series of times by the numbers of its periods.

        return [pandas.Period(ordinal=int(place), freq=frequency).start_time for place in places]
    return [dates.num2date(place).replace(tzinfo=None) if place == place else None for place in places]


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
    for number, (artist, points) in enumerate(lines or dots):
        pairs = zip(_values(axes.xaxis, points[:, 0]), _values(axes.yaxis, points[:, 1]), strict=True)
        label = _name(artist, f"Line {number}" if lines else f"Group {number}")
        chart["elements"].append({"label": label, "points": list(pairs)})
    return chart


def _places(axis: Any, middles: Sequence[float]) -> list[str]:
    """Return the label for each bar or box: the nearest category, or else its own place on the axis."""
    if _scale(axis) == "categorical" and (ticks := _ticks(axis)):
        is_whole = all(place.is_integer() for place in ticks)
        nearest = (round(at) if is_whole else min(ticks, key=lambda tick: abs(tick - at)) for at in middles)
        middles = list(nearest)
    values = _values(axis, middles)
    return [
        f"{each:.12g}" if isinstance(each, float) else str(each).removesuffix(" 00:00:00") for each in values
    ]


def _bars(axes: Any) -> _Chart | None:
    groups = [each for each in axes.containers if isinstance(each, BarContainer) and len(each)]
    if not groups:
        return None
    is_upright = groups[0].orientation != "horizontal"
    across, up = (axes.xaxis, axes.yaxis) if is_upright else (axes.yaxis, axes.xaxis)
    legend = [text.get_text() for text in axes.legend_.get_texts()] if axes.legend_ else []
    elements = []
    for number, bars in enumerate(groups):
        # A histogram labels its first bar, and seaborn only its legend.
        default = legend[number] if len(legend) == len(groups) else f"Group {number}"
        group = _name(bars, _name(bars[0], default))
        labels = _places(across, [bar.get_center()[0 if is_upright else 1] for bar in bars])
        for label, bar in zip(labels, bars, strict=True):
            value = bar.get_height() if is_upright else bar.get_width()
            elements.append({"label": label, "group": group, "value": float(value)})
    return {"type": "bar", **_labels(across, up), "elements": elements}


def _pie(axes: Any) -> _Chart | None:
    wedges = [patch for patch in axes.patches if not isinstance(patch, Shadow)]
    if not wedges or not all(isinstance(patch, Wedge) for patch in wedges):
        return None
    elements = [
        {"label": _name(each, ""), "angle": round(float(each.theta2 - each.theta1), 4), "radius": each.r}
        for each in wedges
    ]
    return {"type": "pie", "elements": elements}


def _boxes(axes: Any) -> _Chart | None:
    """Read a box plot from its shapes, since matplotlib keeps no record of one."""
    outlines: list[Any] = [
        patch.get_path().vertices for patch in axes.patches if isinstance(patch, PathPatch)
    ]
    lines = _data_lines(axes)
    marks = [line.get_xydata() for line in lines if line.get_linestyle() == "None"]
    drawn = [line.get_xydata() for line in lines if line.get_linestyle() != "None"]
    strokes = [points for points in drawn if len(points) == 2]
    outlines += [points for points in drawn if len(points) > 2]
    if not outlines or len(strokes) < 3 * len(outlines):
        return None
    # A box's first side lies along its lower quartile.
    side = 0 if outlines[0][0][1] == outlines[0][1][1] else 1
    boxes = [_box(outline, strokes, marks, side) for outline in outlines]
    if not all(boxes):
        return None
    across, up = (axes.yaxis, axes.xaxis) if side else (axes.xaxis, axes.yaxis)
    labels = _places(across, [box.pop("middle") for box in boxes])
    elements = [{"label": label, **box} for label, box in zip(labels, boxes, strict=True)]
    return {"type": "box_and_whisker", **_labels(across, up), "elements": elements}


def _box(outline: Any, strokes: list[Any], marks: list[Any], side: int) -> _Chart:
    """Return the values of the box with this outline, or nothing if it lacks whiskers or a median."""
    middle = (outline[:, side].min() + outline[:, side].max()) / 2
    low, high = outline[:, 1 - side].min(), outline[:, 1 - side].max()

    def centred(shapes: list[Any]) -> list[Any]:
        return [each for each in shapes if abs(each[:, side].mean() - middle) < 1e-9]

    own = centred(strokes)
    whiskers = [each[1, 1 - side] for each in own if each[0, side] == each[1, side]]
    # The caps come first, and a line for the mean comes after the median.
    bars = [each[0, 1 - side] for each in own if each[0, side] != each[1, side]]
    if len(whiskers) != 2 or not bars:
        return {}
    least, most = min(whiskers), max(whiskers)
    # The outliers are the last marks, after one for the mean.
    dots = [value for each in centred(marks)[-1:] for value in each[:, 1 - side]]
    return {
        "middle": middle,
        "min": least,
        "first_quartile": low,
        "median": bars[2 if len(bars) > 2 else 0],
        "third_quartile": high,
        "max": most,
        "outliers": [value for value in dots if not least <= value <= most],
    }
