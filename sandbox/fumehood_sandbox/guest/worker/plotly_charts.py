"""Shows each Plotly figure once, as its JSON and a summary, whichever renderer the code asks for.

This module is imported only once a cell has imported Plotly's renderers or its HTML writer.
"""
# Plotly has no public way to keep a renderer from starting.
# ruff: noqa: SLF001

import functools
import json
import sys
from typing import Any

from .. import plotly_figures
from ..layout import CHART_TEXTS_TYPE, MAX_PLOTLY_BYTES, PLOTLY_TYPE
from . import hints
from .chart_contents import distinct_texts
from .shell import Shell

_TOO_LARGE = (
    "The chart was not shown: its data takes {:.1f} MiB, and the limit is {} MiB. Aggregate or sample the "
    "rows first, or draw it with matplotlib."
)
_EMPTY = "The chart has no data on it, so it was not shown."
_NEEDS_NETWORK = (
    "Charts are drawn offline, so the user will not see this chart's map or linked pictures. Use a bar "
    "chart, or px.choropleth with a geojson object and fig.update_geos(visible=False, fitbounds='locations')."
)
_ONLY_SAVED = "The HTML file is only a download. To show the chart to the user, call fig.show()."

_shell: Shell = Shell.instance()
_shown: set[int] = set()
"""A hash of each figure that this cell has shown."""
_saved: dict[int, list[str]] = {}
"""The texts of each figure that this cell has written as HTML, by its hash."""


def adapt_renderers(module: Any) -> None:
    """Replace `plotly.io.show`, in which `fig.show()`, `display(fig)` and a last expression all end."""
    module.show = functools.wraps(module.show)(_show)
    # The notebook's renderer would start by displaying all of plotly.js.
    type(module.renderers)._activate_pending_renderers = lambda *_, **__: None
    _shell.events.register("post_execute", _end_cell)


def adapt_html(module: Any) -> None:
    """Make `write_html` report the texts of its figure, so that their numbers are checked."""
    write = module.write_html

    @functools.wraps(write)
    def write_html(fig: Any, *args: Any, **kwargs: Any) -> None:
        write(fig, *args, **kwargs)
        text = _to_json(fig, False)
        _saved[hash(text)] = _texts(json.loads(text))

    module.write_html = write_html
    _shell.events.register("post_execute", _end_cell)


def _to_json(figure: Any, validate: bool) -> str:
    return str(sys.modules["plotly.io"].to_json(figure, validate=validate))


def _texts(figure: dict[str, Any]) -> list[str]:
    """Return a figure's texts. The layout's have a limit of their own, so no labels crowd out a title."""
    parts = (distinct_texts(plotly_figures.texts(figure.get(part))) for part in ("layout", "data"))
    return list(dict.fromkeys(text for part in parts for text in part))


def _show(fig: Any, renderer: object = None, validate: bool = True, **options: Any) -> None:
    text = _to_json(fig, validate)
    if hash(text) in _shown:
        return
    if (size := len(text.encode(errors="replace"))) > MAX_PLOTLY_BYTES:
        hints.add(_TOO_LARGE.format(size / 2**20, MAX_PLOTLY_BYTES // 2**20))
        return
    figure = json.loads(text.encode(errors="replace"))
    if plotly_figures.is_empty(figure):
        hints.add(_EMPTY)
        return
    if plotly_figures.needs_network(figure):
        hints.add(_NEEDS_NETWORK)
    if isinstance(options.get("height"), int):
        figure.setdefault("layout", {})["height"] = options["height"]
    _shown.add(hash(text))
    summary, texts = plotly_figures.summary(figure), {"texts": _texts(figure)}
    _shell.show({"text/plain": summary, PLOTLY_TYPE: figure, CHART_TEXTS_TYPE: texts}, False)


def _end_cell() -> None:
    try:
        for key, texts in _saved.items():
            if texts and key not in _shown:
                _shell.show({CHART_TEXTS_TYPE: {"texts": texts}}, False)
        if _saved and not _shown:
            hints.add(_ONLY_SAVED)
    finally:
        _shown.clear()
        _saved.clear()
