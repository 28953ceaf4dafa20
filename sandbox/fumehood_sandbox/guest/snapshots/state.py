"""Turns the worker's state into one stream of bytes, and back."""

import importlib
import io
import marshal
import pickle
import random
import sys
import types
from typing import Any, BinaryIO

from ..worker.shell import Shell

cloudpickle: Any = importlib.import_module("..cloudpickle", __package__)

_HEADER = b"fumehood state 0\n"


def _function(code: bytes, closure: Any) -> Any:
    return types.FunctionType(marshal.loads(code), vars(sys.modules["__main__"]), closure=closure)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, io.TextIOWrapper):
            raise TypeError("it is a file")
        reduced = super().reducer_override(item)
        if isinstance(item, types.FunctionType) and item.__globals__ is vars(sys.modules["__main__"]):
            reduced[2][1]["__globals__"] = {}
            return _function, (marshal.dumps(item.__code__), reduced[1][4]), *reduced[2:]
        return reduced


class _Discard:
    def write(self, _data: object) -> None:
        pass


def save(shell: Shell, stream: BinaryIO) -> dict[str, str]:
    """Write the state, and return the reason for each variable that could not be kept."""
    kept, skipped = {}, {}
    for name, value in shell.variables().items():
        try:
            _Pickler(_Discard(), 5).dump(value)
            kept[name] = value
        except Exception as error:
            skipped[name] = str(error)[:200]
    stream.write(_HEADER)
    numpy = sys.modules.get("numpy.random")
    _Pickler(stream, 5).dump((kept, random.getstate(), numpy and numpy.get_state()))
    return skipped


def load(shell: Shell, stream: BinaryIO) -> dict[str, str]:
    """Read a state into the shell, and return the reason for each variable that did not come back."""
    if stream.read(len(_HEADER)) != _HEADER:
        raise ValueError("The state has an unknown format.")
    variables, random_state, numpy_state = pickle.load(stream)
    shell.user_ns.update(variables)
    random.setstate(random_state)
    if numpy_state:
        importlib.import_module("numpy.random").set_state(numpy_state)
    return {}
