"""Pickles the functions and classes that cells define, and the modules that they import.

cloudpickle's own way would give each function a private copy of its globals and of its closure, hide its
source from tracebacks, and drop a class's slots and the attributes of an enum's members.
"""

import abc
import contextlib
import enum
import importlib
import linecache
import marshal
import sys
import types
from collections.abc import Iterator
from typing import Any

from ..layout import INPUTS, PACKAGES
from ..worker.tracebacks import CELL_PREFIX
from .records import Call, rebuilder

Reduced = tuple[Any, ...]

_FUNCTION_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")
_CLASS_HEADER = ("__module__", "__doc__", "__slots__", "__orig_bases__")
_CLASS_INTERNALS = ("_abc_impl", "__annotate_func__", "__annotations_cache__", "__slotnames__")
_METHODS = (types.FunctionType, classmethod, staticmethod, property)
_NATIVE_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_SLOTS = (types.MemberDescriptorType, types.GetSetDescriptorType)
IS_HEAP_TYPE = 1 << 9


class Unsupported(Exception):
    """An object cannot be kept. The argument says what it is, as in "an open file"."""


def is_local(module: object) -> bool:
    """Return whether a module is a file of the user's, and not a library."""
    path = str(getattr(module, "__dict__", {}).get("__file__"))
    return path.startswith(("/mnt/", "/tmp/")) and not path.startswith(f"{INPUTS}/{PACKAGES}/")


def reduce_module(module: types.ModuleType) -> Reduced:
    """Reduce a module to its name, with the submodules that can be reached through it."""
    prefix = f"{module.__name__}."
    below = [name for name in list(sys.modules) if name.startswith(prefix) and "._" not in name]
    return import_module, (module.__name__, below)


@rebuilder
def import_module(name: str, submodules: list[str]) -> types.ModuleType:
    """Import a module and its submodules."""
    module = importlib.import_module(name)
    for submodule in submodules:
        if submodule not in sys.modules:
            with contextlib.suppress(Exception):  # Some entries of sys.modules cannot be imported by name.
                importlib.import_module(submodule)
    return module


def reduce_code(code: types.CodeType) -> Reduced:
    """Reduce compiled code, with the source of its cell."""
    cached: Any = linecache.cache.get(code.co_filename) if code.co_filename.startswith(CELL_PREFIX) else None
    return make_code, (marshal.dumps(code), cached and cached[2])


@rebuilder
def make_code(data: bytes, lines: list[str] | None) -> types.CodeType:
    """Load compiled code, and give tracebacks its source. New cells are numbered on from the old."""
    code: types.CodeType = marshal.loads(data)
    if lines:
        linecache.cache[code.co_filename] = (0, None, lines, code.co_filename)
    return code


def reduce_function(function: Any, namespace: object) -> Reduced:
    """Reduce a function whose globals are `namespace`, or what that is loaded as."""
    # Python 3.14 evaluates annotations only on request.
    annotations = "__annotate__" if getattr(function, "__annotate__", None) else "__annotations__"
    attributes = {name: getattr(function, name) for name in (*_FUNCTION_ATTRIBUTES, annotations, "__dict__")}
    if getattr(function, "__type_params__", None):
        attributes["__type_params__"] = function.__type_params__
    arguments = function.__code__, namespace, function.__closure__
    return make_function, arguments, attributes, None, None, set_attributes


@rebuilder
def make_function(code: types.CodeType, namespace: dict[str, Any], closure: Any) -> Any:
    """Make a function."""
    return types.FunctionType(code, namespace, closure=closure)


@rebuilder
def set_attributes(item: Any, attributes: dict[str, Any]) -> None:
    """Set attributes, whatever `__setattr__` the object's class has."""
    for name, value in attributes.items():
        (type if isinstance(item, type) else object).__setattr__(item, name, value)


def reduce_cell(cell: types.CellType) -> Reduced:
    """Reduce a variable of a closure, which several functions may share."""
    try:
        return make_cell, (), {"cell_contents": cell.cell_contents}, None, None, set_attributes
    except ValueError:
        return make_cell, ()


@rebuilder
def make_cell() -> types.CellType:
    """Make an empty variable for a closure."""
    return types.CellType()


def reduce_class(kind: type) -> Reduced:
    """Reduce a class to an empty one and its attributes, which may refer to it."""
    own = {
        name: value for name, value in vars(kind).items() if name not in (*_CLASS_HEADER, *_CLASS_INTERNALS)
    }
    for name, value in list(own.items()):
        if type(value) in _SLOTS and value.__objclass__ is kind:
            del own[name]
    native = (each for each in own.values() if type(each) in _NATIVE_METHODS)
    if not kind.__flags__ & IS_HEAP_TYPE or any(each.__objclass__ is kind for each in native):
        raise Unsupported(f"the native class {kind.__name__}")
    if vars(kind).get("__annotate_func__"):
        with contextlib.suppress(NameError):
            own["__annotations__"] = kind.__annotations__
    header = {name: vars(kind)[name] for name in _CLASS_HEADER if name in vars(kind)}
    header["__qualname__"] = kind.__qualname__
    # Methods come first, since the other attributes may hold instances, which need them as they load.
    methods = {name: own.pop(name) for name, value in list(own.items()) if isinstance(value, _METHODS)}
    virtual = abc._get_dump(kind)[0] if isinstance(kind, abc.ABCMeta) else ()  # type: ignore[attr-defined]  # noqa: SLF001
    state = Call(set_attributes, kind, methods), own, [subclass for each in virtual if (subclass := each())]
    return make_class, (type(kind), kind.__name__, kind.__bases__, header), state, None, None, fill_class


@rebuilder
def make_class(metaclass: Any, name: str, bases: tuple[type, ...], header: dict[str, Any]) -> Any:
    """Make an empty class. The hooks of cells do not run again, since what they did is in the snapshot."""
    create = next(
        each.__new__
        for each in metaclass.__mro__
        if each is abc.ABCMeta or type(vars(each).get("__new__")) is types.BuiltinFunctionType
    )
    with _without_subclass_hooks(bases):
        return create(metaclass, name, bases, dict(header))


@contextlib.contextmanager
def _without_subclass_hooks(bases: tuple[type, ...]) -> Iterator[None]:
    hooks = {
        each: vars(each)["__init_subclass__"]
        for base in bases
        for each in base.__mro__
        if each.__module__ == "__main__" and "__init_subclass__" in vars(each)
    }
    try:
        for each in hooks:
            type.__delattr__(each, "__init_subclass__")
        yield
    finally:
        for each, hook in hooks.items():
            type.__setattr__(each, "__init_subclass__", hook)


@rebuilder
def fill_class(kind: Any, state: tuple[None, dict[str, Any], list[type]]) -> None:
    """Give a class its attributes and its virtual subclasses."""
    set_attributes(kind, state[1])
    for subclass in state[2]:
        abc.ABCMeta.register(kind, subclass)


def reduce_member(member: enum.Enum) -> Reduced:
    """Reduce a member of an enum that a cell defined."""
    base: Any = type(member)._member_type_  # type: ignore[attr-defined]
    if base is not object and not hasattr(base, "__getnewargs__"):
        raise Unsupported(f"an enum of {base.__name__}")
    arguments = () if base is object else base.__getnewargs__(member)
    # A member is hashed by its name, maybe before the rest of its state is there.
    return (
        make_member,
        (type(member), base, arguments, member._name_),
        vars(member),
        None,
        None,
        set_attributes,
    )


@rebuilder
def make_member(kind: type, base: Any, arguments: tuple[Any, ...], name: str) -> Any:
    """Make a member of an enum that is still being built."""
    member = base.__new__(kind, *arguments)
    vars(member)["_name_"] = name
    return member
