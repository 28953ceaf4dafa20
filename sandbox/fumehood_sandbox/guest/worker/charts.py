"""Shows each matplotlib figure once, whichever backend and calls the code uses, and never an empty one.

Agg draws every figure. One that a cell has changed is shown when the code asks, or else when the cell ends,
unless the code has closed it. This module is imported only once matplotlib has figures.
"""

import functools
import io
import os
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..layout import CHART_TEXTS_TYPE
from . import full_results, hints
from .chart_contents import is_empty, texts_of
from .shell import Shell


@dataclass(eq=False)
class _State:
    """What has become of one figure."""

    picture: int | None = None
    """A hash of the picture that was last shown."""
    is_closed: bool = False
    """Whether the code closed it, and so does not want it shown."""
    is_implicit: bool = False
    """Whether pyplot made it only because no figure was open."""


_shell: Shell = Shell.instance()
_states: weakref.WeakKeyDictionary[Any, _State] = weakref.WeakKeyDictionary()
_changed: dict[Any, None] = {}
"""The figures that have changed since they were shown, in order."""
_shown: set[_State] = set()
_saved_texts: dict[_State, list[str]] = {}
"""The texts of the figures that this cell has saved, and has not shown in that form."""
_previous: Any = None
"""The last figure that pyplot closed with something on it."""


def adapt_figures(module: Any) -> None:
    """Make `matplotlib.figure` report its figures' changes, and show them in the cell's output."""
    _wrap(module.Figure, "__init__", _create)
    _wrap(module.Figure, "savefig", _save)
    module.Figure.show = lambda figure, warn=True: _show(figure)
    module.Figure._repr_mimebundle_ = _bundle
    _shell.events.register("post_execute", _end_cell)


def adapt_pyplot(pyplot: Any) -> None:
    """Keep pyplot on Agg, and make its `show` show figures in the cell's output."""
    _wrap(pyplot, "switch_backend", lambda switch, newbackend: switch("agg"))
    _wrap(pyplot, "install_repl_displayhook", lambda _: None)  # It redraws windows after every cell.
    _wrap(pyplot, "show", lambda *_, **__: _show_open_figures())
    # The original draws a second time, for a window.
    _wrap(pyplot, "savefig", lambda _, *args, **kwargs: pyplot.gcf().savefig(*args, **kwargs))
    _wrap(pyplot, "gcf", _current_figure)
    _wrap(pyplot.FigureManagerBase, "destroy", _close)
    pyplot.switch_backend("agg")


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function with `wrapper`, which gets the original as its first argument."""
    original = getattr(owner, name)
    setattr(
        owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))
    )


def _state(figure: Any) -> _State:
    return _states.setdefault(figure, _State())


def _open_figures() -> list[Any]:
    """Return pyplot's figures, of which the current one is the last."""
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    return [manager.canvas.figure for manager in helpers.Gcf.figs.values()] if helpers else []


def _create(create: Callable[..., None], figure: Any, *args: Any, **kwargs: Any) -> None:
    create(figure, *args, **kwargs)
    figure.stale_callback = on_change


def on_change(figure: Any, _is_stale: bool) -> None:
    """Note that a figure is due to be shown."""
    _changed[figure] = None


def forget_changes() -> None:
    """Count every figure as shown, as those from a snapshot have been."""
    _changed.clear()


def _current_figure(gcf: Callable[[], Any]) -> Any:
    is_new, figure = not _open_figures(), gcf()
    if is_new:
        _state(figure).is_implicit = True
    return figure


def _close(destroy: Callable[[Any], None], manager: Any) -> None:
    global _previous
    figure = manager.canvas.figure
    destroy(manager)
    _state(figure).is_closed = True
    _changed.pop(figure, None)
    if not is_empty(figure):
        _previous = figure


def _save(savefig: Callable[..., None], figure: Any, fname: Any, *args: Any, **kwargs: Any) -> None:
    if is_empty(figure):
        figure = _figure_meant(figure, fname)
    # Drawing counts as a change. And a figure outside pyplot needs no closing, so saving it is its end.
    is_due = figure in _changed and figure in _open_figures()
    is_new = figure in _changed or _state(figure).picture is None
    savefig(figure, fname, *args, **kwargs)
    if is_new:
        _saved_texts[_state(figure)] = texts_of(figure, also=_saved_texts.get(_state(figure), []))
    if not is_due:
        _changed.pop(figure, None)
    if full_results.is_wanted() and isinstance(fname, str):  # Programs for E2B look for it in the results.
        _show(figure)


def _figure_meant(empty: Any, target: Any) -> Any:
    """Return the figure to save in place of an empty one, or that one with a note if there is no other."""
    name = repr(os.fspath(target)) if isinstance(target, str | os.PathLike) else "the saved picture"
    figures, meant = _open_figures(), None
    if _state(empty).is_implicit and _previous:
        if not (_state(_previous).is_closed or empty.axes):
            return _previous  # Just after `plt.show()`, there is no doubt.
        meant = _previous
    elif empty in figures and not is_empty(figures[-1]) and figures[-1].number == empty.number + 1:
        meant = figures[-1]  # `df.plot()` and seaborn's grids ignore the open figure, and make the next.
    if meant:
        hints.add(f"The figure to save was empty, so {name} holds the last chart that was drawn.")
    else:
        hints.add(f"Nothing was drawn on the figure, so {name} is blank. Draw first, and then save.")
    return meant or empty


def _bundle(figure: Any, *, only_if_new: bool = False, **_: Any) -> dict[str, Any]:
    """Return a figure's picture and texts, or nothing if it is empty or this cell has shown it as it is."""
    state, file = _state(figure), io.BytesIO()
    if is_empty(figure) or (state in _shown and figure not in _changed):
        return {}
    try:
        colours = {"facecolor": figure.get_facecolor(), "edgecolor": figure.get_edgecolor()}
        figure.canvas.print_figure(file, format="png", dpi=figure.dpi, bbox_inches="tight", **colours)
        texts, data = texts_of(figure), full_results.of_figure(figure)
    finally:
        _changed.pop(figure, None)
    picture = file.getvalue()
    # Some calls that only read a figure count as changes too.
    if hash(picture) == state.picture and (only_if_new or state in _shown):
        return {}
    state.picture = hash(picture)
    _shown.add(state)
    if set(texts).issuperset(_saved_texts.get(state, ())):
        _saved_texts.pop(state, None)
    return {"image/png": picture, CHART_TEXTS_TYPE: {"texts": texts}, **data}


def _show(figure: Any, *, only_if_new: bool = False) -> None:
    try:
        if bundle := _bundle(figure, only_if_new=only_if_new):
            _shell.display_pub.publish({"text/plain": repr(figure), **bundle})
    except Exception:  # A figure that cannot be drawn does not fail the cell, or hold back the others.
        _shell.showtraceback()


def _show_open_figures() -> None:
    """Show pyplot's figures and close them, so that the next plot starts a new one."""
    for figure in _open_figures():
        _show(figure)
        if is_empty(figure) and (texts := texts_of(figure)):
            hints.add(f"The figure with the text {texts[0]!r:.60} has no data on it, so it was not shown.")
        sys.modules["matplotlib.pyplot"].close(figure)
        _state(figure).is_closed = False


def _end_cell() -> None:
    if not (_changed or _shown or _saved_texts or _open_figures()):
        return
    try:
        _show_open_figures()
        for figure in list(_changed):
            if not _state(figure).is_closed:
                _show(figure, only_if_new=True)
        for texts in filter(None, _saved_texts.values()):
            _shell.display_pub.publish({CHART_TEXTS_TYPE: {"texts": texts}})
    finally:
        for each in (_changed, _shown, _saved_texts):
            each.clear()


def warm_up() -> None:
    """Draw a chart, and leave no trace of it."""
    global _previous
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(2, 2))
    axes.bar(["a"], [1])
    _shell.display_formatter.format(figure)
    pyplot.close(figure)
    _previous = None
