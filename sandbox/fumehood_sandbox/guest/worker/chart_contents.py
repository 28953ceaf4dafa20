"""Looks into a matplotlib figure: whether anything is drawn on it, and which texts."""

from collections.abc import Iterable, Iterator
from typing import Any

_MAX_TEXTS, _MAX_TEXT_CHARS = 1000, 300
_DRAWN = ("lines", "patches", "images", "texts", "artists", "collections", "tables")


def is_empty(figure: Any) -> bool:
    """Return whether a figure has nothing but bare axes, with their titles and labels."""
    return not any(map(_has_content, _drawn(figure)))


def _drawn(holder: Any) -> Iterator[Any]:
    """Yield what was drawn on a figure or on axes, and on those within."""
    # A figure keeps its titles among its other texts.
    titles = [getattr(holder, name, None) for name in ("_suptitle", "_supxlabel", "_supylabel")]
    for kind in _DRAWN:
        yield from (artist for artist in getattr(holder, kind, ()) if artist not in titles)
    if (legend := getattr(holder, "legend_", None)) and legend.get_texts():
        yield legend
    yield from getattr(holder, "legends", ())
    for inner in holder.child_axes if hasattr(holder, "child_axes") else [*holder.subfigs, *holder.axes]:
        yield from _drawn(inner)


def _has_content(artist: Any) -> bool:
    if hasattr(artist, "get_xdata"):
        return bool(len(artist.get_xydata()))
    return bool(len(artist.get_offsets())) if hasattr(artist, "get_offsets") else True


def texts_of(figure: Any, also: Iterable[str] = ()) -> list[str]:
    """Return the distinct texts of a figure that has been drawn, except its automatic tick labels."""
    return distinct_texts([*also, *_texts(figure)])


def distinct_texts(found: Iterable[str]) -> list[str]:
    """Return each of a chart's texts once, within the limits on their number and length."""
    texts = list(dict.fromkeys(text.strip()[:_MAX_TEXT_CHARS] for text in found))
    if len(texts) > _MAX_TEXTS:  # The cells of a heat map must not crowd out its title.
        texts.sort(key=len, reverse=True)
    return list(filter(None, texts))[:_MAX_TEXTS]


def _texts(artist: Any) -> Iterator[str]:
    from matplotlib.axis import Axis
    from matplotlib.table import Cell
    from matplotlib.text import Text

    if not artist.get_visible():
        return
    if isinstance(artist, Text):
        yield artist.get_text()
        return
    if isinstance(artist, Axis):
        is_drawn = artist.axes.axison or artist.axes.name == "3d"  # Those draw their own.
        labels = artist.get_majorticklabels() if is_drawn and has_given_labels(artist) else []
        children = [artist.label, *labels] if is_drawn else []
    else:
        children = [artist.get_text()] if isinstance(artist, Cell) else artist.get_children()
    for child in children:
        yield from _texts(child)


def has_given_labels(axis: Any) -> bool:
    """Return whether an axis's tick labels are categories, or `set_ticklabels` gave them."""
    formatter = axis.get_major_formatter()
    function = getattr(getattr(formatter, "func", None), "func", None)
    is_given = type(formatter).__name__ in ("FixedFormatter", "StrCategoryFormatter")
    return is_given or getattr(function, "__name__", "") == "_format_with_dict"
