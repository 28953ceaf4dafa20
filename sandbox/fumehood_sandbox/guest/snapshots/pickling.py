"""Decides how each object is pickled: by reference, by one of this package's reducers, or by cloudpickle."""
# cloudpickle's look-up of importable objects is private. Its major version is pinned.
# ruff: noqa: SLF001

import enum
import importlib
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

from ..worker import contexts
from ..worker.shell import Shell
from . import arrays, definitions, standard
from .databases import Databases
from .definitions import Reduced, Unsupported
from .records import Attachment, Call, Tag, Writer, rebuilder
from .unpickling import attachment

cloudpickle: Any = importlib.import_module("..cloudpickle", __package__)

_GUEST = __package__.partition(".")[0]
_MIN_BUFFER = 4096
_IS_IMMUTABLE_TYPE = 1 << 8
_is_importable: Callable[[Any], object] = cloudpickle._lookup_module_and_qualname


def _predefined(shell: Shell) -> dict[str, Any]:
    """Return the objects that every sandbox has its own of."""
    found = {
        name: value
        for name, value in shell.user_ns_hidden.items()
        if name.strip("_") and not isinstance(value, str | list | dict | None)
    }
    found |= {"<shell>": shell, "<stdin>": sys.stdin, "<stdout>": sys.stdout, "<stderr>": sys.stderr}
    if guards := found.get("_guards_"):
        module = type(guards).read.__globals__
        found |= {f"<{name}>": module[name] for name in ("Guards", "Restricted", "RestrictedImport")}
    return found


@rebuilder
def predefined(name: str) -> Any:
    """Return this sandbox's own object of that name."""
    return _predefined(Shell.instance())[name]


@rebuilder
def context_namespace(id: str) -> dict[str, Any]:
    """Return the live variables of a context."""
    return contexts.existing[id].variables


@rebuilder
def same(item: Any) -> Any:
    """Return the argument."""
    return item


@rebuilder
def make_own_instance(kind: type, make: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Make an instance of a restricted cell's class. Anything else would get its state past the guards."""
    item = make(*arguments)
    if type(item) is not kind or isinstance(item, type | types.ModuleType):
        raise TypeError(f"python.restricted does not let a {kind.__name__} load as another kind of object")
    return item


class Discard:
    """Stands in for a Writer when a variable is only tried out, and counts the bytes of its pickle."""

    size = 0

    def write(self, data: Any) -> None:
        self.size += len(data)

    def record(self, _tag: Tag, _data: Any) -> None:
        pass

    def attach(self, _attachment: Attachment) -> int:
        return 0


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles entries one after another. What they share is written once."""

    def __init__(self, output: Writer | Discard, shell: Shell, databases: Databases) -> None:
        def write_buffer(buffer: pickle.PickleBuffer) -> bool:
            if not (is_small := buffer.raw().nbytes < _MIN_BUFFER):
                output.record(Tag.BUFFER, buffer.raw())
            return is_small

        self.dispatch_table = dict(cloudpickle.Pickler.dispatch_table)
        super().__init__(output, 5, write_buffer)
        self._output, self._namespace = output, shell.user_ns
        self.memo = {id(shell.user_ns): (0, shell.user_ns)}
        self._contexts = {id(context.variables): name for name, context in contexts.existing.items()}
        self._is_restricted = "_guards_" in shell.user_ns_hidden
        self._predefined = {id(value): name for name, value in _predefined(shell).items()}
        self._by_name = standard.REDUCERS | arrays.REDUCERS | databases.reducers()
        self._arrow_buffers: dict[tuple[int, int], Any] = {}
        self._plans: dict[int, tuple[type, dict[int, str], Any]] = {}
        self._module_members: dict[str, dict[int, str]] = {}
        self.packages: set[str] = set()
        """The top-level packages of the modules and instances that were pickled."""

    def reducer_override(self, item: Any) -> Any:
        if id(item) in self._predefined:
            return predefined, (self._predefined[id(item)],)
        kind = type(item)
        _, members, reduce = self._plans.get(id(kind)) or self._plan(kind)
        if id(item) in members:  # Such as `random`'s generator, `os.environ` or `dataclasses.MISSING`.
            return getattr, (Call(importlib.import_module, kind.__module__), members[id(item)])
        reduced = reduce(self, item) if reduce else NotImplemented
        if self._is_restricted and not issubclass(kind, type | types.ModuleType):
            return self._guarded(item, reduced)
        return reduced

    def _plan(self, kind: type) -> tuple[type, dict[int, str], Any]:
        """Return the objects of this class that its module holds, and the reducer for all the others."""
        module = str(kind.__module__)
        self.packages.add(module.partition(".")[0])
        if module not in self._module_members:
            home = sys.modules.get(module)
            is_library = module not in ("__main__", "builtins") and not definitions.is_local(home)
            found = list(getattr(home, "__dict__", {}).items()) if is_library else []
            self._module_members[module] = {id(value): name for name, value in found}
        members = {} if issubclass(kind, type) else self._module_members[module]
        self._plans[id(kind)] = plan = kind, members, self._find_reducer(kind)
        return plan

    def _find_reducer(self, kind: type) -> Any:
        # Methods are returned unbound, so that no cycle keeps the memo and its objects alive.
        if issubclass(kind, type):
            return Pickler._reduce_class
        if issubclass(kind, types.ModuleType):
            return Pickler._reduce_module
        if issubclass(kind, enum.Enum) and not _is_importable(kind):
            return lambda _, member: definitions.reduce_member(member)
        if (kind.__module__, kind.__qualname__) == ("builtins", "Tools"):  # An earlier value of `tools`.
            return lambda *_: (predefined, ("tools",))
        for base in kind.__mro__:
            if not (base.__flags__ & _IS_IMMUTABLE_TYPE or _is_importable(base)):
                continue  # A cell's class may give itself any name.
            name = f"{str(base.__module__).partition('.')[0]}.{base.__name__}"
            if method := _METHODS.get(name):
                return method
            if reduce := self._by_name.get(name):
                return lambda _, item: reduce(item)
        return None

    def _reduce_class(self, kind: type) -> Any:
        if not _is_importable(kind) and kind not in cloudpickle._BUILTIN_TYPE_NAMES:
            return definitions.reduce_class(kind)
        return super().reducer_override(kind)

    def _reduce_module(self, module: types.ModuleType) -> Any:
        if sys.modules.get(module.__name__) is not module:
            if self._is_restricted:
                raise Unsupported("a module that was not imported")
            return cloudpickle.dynamic_subimport, (module.__name__, vars(module) | {"__builtins__": None})
        self.packages.add(module.__name__.partition(".")[0])
        return definitions.reduce_module(module)

    def _reduce_function(self, function: Any) -> Any:
        if function.__globals__ is self._namespace:
            return definitions.reduce_function(function, self._namespace)
        if context := self._contexts.get(id(function.__globals__)):
            return definitions.reduce_function(function, Call(context_namespace, context))
        if _is_importable(function):
            return NotImplemented
        home = str(function.__globals__.get("__name__"))
        if home.startswith(_GUEST):
            return self._reduce_guest_function(function)
        if getattr(sys.modules.get(home), "__dict__", None) is function.__globals__:
            return definitions.reduce_function(function, Call(vars, Call(importlib.import_module, home)))
        return super().reducer_override(function)

    def _reduce_guest_function(self, function: Any) -> Reduced:
        """Find a tool, or a library's function that the worker has wrapped. Our own code is never copied."""
        if function.__module__ == "tools" and not function.__name__.startswith("_"):
            return getattr, (Call(predefined, "tools"), function.__name__)
        name, module = (
            function.__name__,
            sys.modules.get(str(function.__module__).partition(".")[0].lstrip("_")),
        )
        if getattr(module, name, None) is not function:
            raise Unsupported("a function that the sandbox made")
        return getattr, (module, name)

    def _reduce_method(self, method: Any) -> Any:
        is_ours = getattr(method.__func__, "__globals__", {}).get("__name__", "").startswith(_GUEST)
        # A cell can change a function's name, and so could have any attribute read for it.
        if is_ours and getattr(method.__self__, method.__name__, None) == method:
            return getattr, (method.__self__, method.__name__)
        return NotImplemented

    def _reduce_cached(self, function: Any) -> Any:
        return NotImplemented if _is_importable(function) else standard.reduce_cached(function)

    def _reduce_attachment(self, item: Attachment) -> Reduced:
        return attachment, (self._output.attach(item),)

    def _reduce_arrow_buffer(self, buffer: Any) -> Any:
        # Each slice of an Arrow array has a new object for the same whole buffer.
        first = self._arrow_buffers.setdefault((buffer.address, buffer.size), buffer)
        return NotImplemented if first is buffer else (same, (first,))

    def _guarded(self, item: Any, reduced: Any) -> Any:
        """Keep a restricted cell from setting attributes that it may not, through the pickle's state."""
        kind: Any = type(item)
        try:
            attributes = object.__getattribute__(item, "__dict__")
        except AttributeError:
            attributes = {}
        if "__reduce_ex__" in attributes or "__reduce__" in attributes:
            raise Unsupported("an object with a __reduce__ of its own, which python.restricted forbids")
        if not kind.__flags__ & definitions.IS_HEAP_TYPE or _is_importable(kind):
            return reduced
        reduced = kind.__reduce_ex__(item, 5) if reduced is NotImplemented else reduced
        if type(reduced) is not tuple:
            raise Unsupported("an object that is pickled by name, which python.restricted forbids")
        return make_own_instance, (kind, *reduced[:2]), *reduced[2:]


_METHODS: dict[str, Callable[[Pickler, Any], Any]] = {
    "builtins.function": Pickler._reduce_function,
    "builtins.method": Pickler._reduce_method,
    "functools._lru_cache_wrapper": Pickler._reduce_cached,
    "pyarrow.Buffer": Pickler._reduce_arrow_buffer,
    f"{_GUEST}.Attachment": Pickler._reduce_attachment,
}
