"""Pickles arrays and DataFrames without copying them, so that those that shared memory share it again.

Otherwise a few slices and lazy copies of one large frame would not fit in memory when they came back.
"""
# pandas has no public way to reach its blocks, or the references behind its copy-on-write.
# ruff: noqa: SLF001

import functools
import importlib
import pickle
import sys
from collections.abc import Callable
from typing import Any

from .definitions import Reduced
from .records import Attachment, Call, rebuilder

_POLARS_SLICE = 8 * 2**20


def _reduce_array(array: Any) -> Any:
    """Reduce an array that owns its memory to that memory, and a view to a place in its owner."""
    numpy = sys.modules["numpy"]
    if type(array) not in (numpy.ndarray, numpy.memmap) or array.dtype.hasobject or not array.nbytes:
        return NotImplemented
    owner, base = array, array.base
    while base is not None:  # `sliding_window_view` puts an object of its own in the chain.
        owner, base = base if isinstance(base, numpy.ndarray) else owner, getattr(base, "base", None)
    layout = array.dtype, array.shape, array.strides, array.flags.writeable
    is_dense = owner.flags.owndata or owner.flags.c_contiguous or owner.flags.f_contiguous
    if not is_dense or owner.dtype.hasobject or type(owner) not in (numpy.ndarray, numpy.memmap):
        return NotImplemented
    if owner is not array:
        offset = array.__array_interface__["data"][0] - owner.__array_interface__["data"][0]
        return make_view, (owner, offset, *layout, type(array))
    if type(array) is numpy.memmap and array.filename and array.mode != "c":
        order, mode = "C" if array.flags.c_contiguous else "F", array.mode.replace("w", "r")
        return numpy.memmap, (array.filename, array.dtype, mode, array.offset, array.shape, order)
    return make_array, (pickle.PickleBuffer(numpy.asarray(array).ravel("K").view("u1")), *layout)


@rebuilder
def make_array(memory: Any, *layout: Any) -> Any:
    """Make an array on memory that was read from the stream."""
    return _array_on(importlib.import_module("numpy").frombuffer(memory, "u1"), 0, *layout)


@rebuilder
def make_view(owner: Any, offset: int, *layout: Any) -> Any:
    """Make a view of an array from `make_array`, or of a mapped file."""
    *layout, kind = layout  # type: ignore[assignment]
    view = _array_on(owner.base if type(owner.base) is type(owner) else owner, offset, *layout)
    return view if type(view) is kind else view.view(kind)


def _array_on(memory: Any, offset: int, dtype: Any, shape: Any, strides: Any, is_writable: bool) -> Any:
    array = sys.modules["numpy"].ndarray(shape, dtype, memory, offset, strides)
    if not is_writable:
        array.flags.writeable = False
    return array


def _reduce_block(block: Any) -> Any:
    if not hasattr(block, "refs"):  # Before pandas 2.
        return NotImplemented
    return make_block, (type(block), block.values, block.mgr_locs.indexer, block.ndim, block.refs)


@rebuilder
def make_block(kind: Any, values: Any, place: Any, dimensions: int, references: Any) -> Any:
    """Make a block of a DataFrame, which knows the others that share its memory."""
    placement = sys.modules["pandas._libs.internals"].BlockPlacement(place)
    return kind(values, placement=placement, ndim=dimensions, refs=references)


def _reduce_index(index: Any) -> Any:
    if vars(index).get("_references") is None:
        return NotImplemented
    return *index.__reduce__()[:2], index._references, None, None, share_index


@rebuilder
def share_index(index: Any, references: Any) -> None:
    """Make the column from which an index was made copy its memory before it changes."""
    index._references = references
    references.add_index_reference(index)


def _reduce_arrow_column(column: Any) -> Reduced:
    # Its own `__getstate__` joins the chunks, in a copy.
    return make_arrow_column, (type(column), vars(column) | {"_cache": {}})


@rebuilder
def make_arrow_column(kind: type, attributes: dict[str, Any]) -> Any:
    """Make a pandas array that is backed by Arrow."""
    column: object = object.__new__(kind)
    vars(column).update(attributes)
    return column


def _reduce_polars_frame(frame: Any) -> Any:
    slices = frame.estimated_size() // _POLARS_SLICE + 1
    if type(frame) is not sys.modules["polars"].DataFrame or frame.estimated_size() < 2**16:
        return NotImplemented
    pickle.dumps(frame.head(1))  # Raises now if a column holds Python objects.
    rows = frame.height // slices + 1
    parts = [Attachment(functools.partial(frame.slice, row, rows)) for row in range(0, frame.height, rows)]
    return join_polars_frames, (parts,)


@rebuilder
def join_polars_frames(parts: list[Any]) -> Any:
    """Join the slices of a Polars frame, without copying them."""
    return sys.modules["polars"].concat(parts, rechunk=False)


def _reduce_polars_series(series: Any) -> Any:
    polars = sys.modules["polars"]
    return (
        (polars.DataFrame.to_series, (series.to_frame(),))
        if type(series) is polars.Series
        else NotImplemented
    )


def _reduce_artist(artist: Any) -> Any:
    """Keep the callbacks that matplotlib drops, through which a changed figure is shown again."""
    make, arguments, state, *rest = artist.__reduce_ex__(5)
    if isinstance(state, dict) and "stale_callback" in state:
        callback = artist.stale_callback
        state = state | {
            "stale_callback": Call(figure_callback) if callback is figure_callback() else callback
        }
    return make, arguments, state, *rest


@rebuilder
def figure_callback() -> Any:
    """Return the function through which a figure tells the worker of a change."""
    from ..worker import charts

    return charts.on_change


REDUCERS: dict[str, Callable[[Any], Any]] = {
    "numpy.ndarray": _reduce_array,
    "pandas.Block": _reduce_block,
    "pandas.BlockValuesRefs": lambda references: (type(references), ()),
    "pandas.SingleBlockManager": lambda manager: (type(manager), (manager.blocks[0], manager.axes[0])),
    "pandas.Index": _reduce_index,
    "pandas.ArrowExtensionArray": _reduce_arrow_column,
    "polars.DataFrame": _reduce_polars_frame,
    "polars.Series": _reduce_polars_series,
    "matplotlib.Artist": _reduce_artist,
}
