"""The rules for a restricted cell, and the guards that apply them while it runs."""

# `sys._getframe` is the documented way to reach the calling cell's variables.
# ruff: noqa: SLF001
import builtins
import functools
import operator
import string
import sys
from collections.abc import Callable, Iterable, Sequence
from types import BuiltinFunctionType, ModuleType
from typing import Any, NoReturn

from RestrictedPython.transformer import INSPECT_ATTRIBUTES

from .imports import DEFAULT_IMPORTS, is_allowed

GUARDS = ("_getattr_", "_write_", "_guards_")
"""The names by which compiled code calls its guards."""
FORMATTING = ("format", "format_map", "vformat", "get_field")
"""The methods that read whichever attributes a format string names."""
REFUSED_BUILTINS = ("eval", "exec", "compile", "breakpoint")
REPLACED_BUILTINS = ("getattr", "setattr", "delattr", "vars", "globals", "locals")

_LABELS = "name qualname module doc version"
_METHODS = """init post_init new repr str format hash bool len iter next contains getitem setitem delitem
    call enter exit eq ne lt le gt ge add sub mul truediv neg abs"""
_ATTRIBUTES = frozenset(f"__{word}__" for word in f"{_LABELS} {_METHODS} members dict cause context".split())
_VARIABLES = frozenset(f"__{word}__" for word in f"{_LABELS} file all slots hash author debug".split())

# Libraries keep functions of these in their own namespaces, as after `from subprocess import Popen`.
_SYSTEM_MODULES = {"posix": "os", "_ctypes": "ctypes", "_pickle": "pickle", "_socket": "socket"} | {
    name: name
    for name in ("os", "sys", "subprocess", "shutil", "importlib", "inspect", "ctypes", "socket", "IPython")
}
_BUILT_FROM_SYSTEM_MODULES = ("posixpath", "IPython.display")


class Restricted(Exception):
    """The cell did something that `python.restricted` forbids."""

    __module__ = "__main__"  # Tracebacks then show the bare name.
    denied_by = "restricted"

    def __init__(self, what: str, instead: str = "") -> None:
        # With one argument it is being unpickled.
        super().__init__(
            f"The policy (python.restricted) does not allow {what}. {instead}" if instead else what
        )


class RestrictedImport(Restricted, ImportError):
    """A forbidden import. As an ImportError, it lets code carry on without an optional module."""

    __module__ = "__main__"


def is_special(name: str) -> bool:
    """Return whether a name has the form `__name__`."""
    return name.startswith("__") and name.endswith("__") and bool(name.strip("_"))


def check_attribute(name: str) -> None:
    """Raise Restricted if the attribute leads into the interpreter."""
    if name in INSPECT_ATTRIBUTES or (is_special(name) and name not in _ATTRIBUTES):
        raise Restricted(
            f"the attribute {name}, which leads into the interpreter",
            "Ordinary attributes are allowed, as are type(x), __name__, __doc__, __version__ and __init__.",
        )


def check_variable(name: str) -> None:
    """Raise Restricted if a cell may not use the name for a variable."""
    if name == "get_ipython":
        raise Restricted(
            "magics, !commands or get_ipython()", "Write plain Python; figures show by themselves."
        )
    if name in GUARDS or (is_special(name) and name not in _VARIABLES):
        raise Restricted(f"the name {name}", "Use an ordinary name, or an import statement for a module.")


class _Snapshot(dict[str, Any]):
    """A copy of a cell's variables that refuses changes, for `globals()` and `locals()`."""

    def _refuse(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        raise Restricted("changing variables through globals() or locals()", "Assign them, or use a dict.")

    __setitem__ = __delitem__ = update = setdefault = pop = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Guards:
    """Checks attributes and imports. A method named after a builtin or an operator function replaces it."""

    def __init__(self, imports: Sequence[str] | None, hidden: Iterable[str]) -> None:
        self._imports = tuple(DEFAULT_IMPORTS if imports is None else imports)
        self._hidden = frozenset({*hidden, *GUARDS})
        self._listed: dict[ModuleType, bool] = {}
        self._passed: dict[str, Any] = {}
        """A cache of the functions and modules that passed the checks unchanged, by attribute name."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Guards, (self._imports, self._hidden)

    def read(self, owner: Any, name: str) -> Any:
        """Return `owner.name` after checking the value. This is the fast path for ordinary names."""
        value = getattr(owner, name)
        if isinstance(owner, ModuleType):
            is_known = self._passed.get(name, self) is value and self._listed.get(owner)
            return value if is_known else self._check_member(owner, value, name)
        if type(value) is BuiltinFunctionType:
            return self.vet(value) if value.__self__ is builtins else value
        return self.vet(value) if isinstance(value, ModuleType) else value

    def getattr(self, owner: Any, name: str, /, *default: Any) -> Any:
        """Return an attribute after checking both its name and its value."""
        name = _plain_name(name)
        self._check_name(owner, name)
        if name == "__dict__" and hasattr(owner, name):
            return self.vars(owner)
        kind = owner if isinstance(owner, type) else type(owner)
        if name in FORMATTING and issubclass(kind, string.Formatter):
            raise Restricted("string.Formatter", "Use an f-string or str.format.")
        value = getattr(owner, name, *default)
        if name in FORMATTING and isinstance(owner, str):
            _check_template(owner)
        elif name in FORMATTING and issubclass(kind, str):
            return lambda template, /, *args, **kwargs: value(_check_template(template), *args, **kwargs)
        return self._check_member(owner, value, name) if isinstance(owner, ModuleType) else self.vet(value)

    def write(self, owner: Any) -> Any:
        """Return the object whose attribute is being set or deleted, unless it is a module."""
        if isinstance(owner, ModuleType):
            raise Restricted(f"changing the module {owner.__name__}", "Use its own functions and settings.")
        return owner

    def vet(self, value: Any) -> Any:
        """Return the value or a guarded replacement for it. Raise Restricted if it is forbidden."""
        if isinstance(value, ModuleType):
            if not self._is_listed(value):
                raise self._import_error(value.__name__)
        elif type(value) is BuiltinFunctionType and value.__self__ is builtins:
            if value.__name__ in (*REFUSED_BUILTINS, "__import__"):
                raise Restricted(f"{value.__name__}()", "Write the code itself, or parse data with json.")
            return getattr(self, value.__name__) if value.__name__ in REPLACED_BUILTINS else value
        elif value is operator.attrgetter or value is operator.methodcaller:
            return getattr(self, value.__name__)
        return value

    def check_captures(self, *values: Any) -> bool:
        """Check the values that a `match` pattern captured, and return True."""
        for value in values:
            self._check_defining_module(value)
            if self.vet(value) is not value:
                raise Restricted(f"capturing {value.__name__} in a pattern", "Call it by its name.")
        return True

    def class_of(self, value: Any) -> Any:
        """Return `value.__class__`, for the few expressions in which that is allowed."""
        return value.__class__

    def check_import(self, module: str) -> None:
        """Raise RestrictedImport unless the module is allowed."""
        if not is_allowed(module, self._imports):
            raise self._import_error(module)

    def import_from(self, module: str, name: str) -> Any:
        """Return the checked value of `from module import name`."""
        if not is_allowed(f"{module}.{name}", self._imports):
            self.check_import(module)
        found = _run_import(module, name)[name]
        self._check_name(sys.modules[module], name)
        return self._check_member(sys.modules[module], found, name)

    def import_all(self, module: str) -> None:
        """Do `from module import *`, leaving out the names that would be refused one by one."""
        self.check_import(module)
        for name in _run_import(module, "*"):
            try:
                value = self.getattr(sys.modules[module], name)
            except Restricted:
                continue
            sys._getframe(1).f_globals[name] = value

    def setattr(self, owner: Any, name: str, value: Any, /) -> None:
        check_attribute(name := _plain_name(name))
        setattr(self.write(owner), name, value)

    def delattr(self, owner: Any, name: str, /) -> None:
        check_attribute(name := _plain_name(name))
        delattr(self.write(owner), name)

    def globals(self) -> dict[str, Any]:
        return self._snapshot(sys._getframe(1).f_globals)

    def locals(self) -> dict[str, Any]:
        return self._snapshot(sys._getframe(1).f_locals)

    def vars(self, *owner: Any) -> Any:
        if not owner:
            return self._snapshot(sys._getframe(1).f_locals)
        if isinstance(owner[0], ModuleType | type):
            raise Restricted("vars() or __dict__ of a module or class", "Use dir() and getattr().")
        return vars(*owner)

    def attrgetter(self, *paths: str) -> Callable[[Any], Any]:
        operator.attrgetter(*paths)  # Raises the usual errors for bad arguments.

        def get(owner: Any) -> Any:
            found = tuple(functools.reduce(self.getattr, path.split("."), owner) for path in paths)
            return found if len(found) > 1 else found[0]

        return get

    def methodcaller(self, name: str, /, *args: Any, **kwargs: Any) -> Callable[[Any], Any]:
        return lambda owner: self.getattr(owner, name)(*args, **kwargs)

    def _check_name(self, owner: Any, name: str) -> None:
        check_attribute(name)
        if isinstance(owner, ModuleType) and name.startswith("_") and not is_special(name):
            raise Restricted(f"{owner.__name__}.{name}, which is private", "Use the module's public names.")

    def _check_member(self, module: ModuleType, value: Any, name: str) -> Any:
        if not self._is_listed(module):
            # `import os.path` binds `os`, which then leads to `os.path` and to nothing else.
            path = f"{module.__name__}.{name}"
            if any(entry.startswith(f"{path}.") for entry in self._imports):
                return value
            if not isinstance(value, ModuleType) and name != "__version__":
                raise self._import_error(path)
        elif module.__name__ not in _BUILT_FROM_SYSTEM_MODULES:
            self._check_defining_module(value)
        if (vetted := self.vet(value)) is value and (callable(value) or isinstance(value, ModuleType)):
            self._passed[name] = value
        return vetted

    def _check_defining_module(self, value: Any) -> None:
        if callable(value) and type(defined_in := getattr(value, "__module__", None)) is str:
            system = _SYSTEM_MODULES.get(defined_in.partition(".")[0])
            if system and not is_allowed(system, self._imports):
                raise self._import_error(system)

    def _is_listed(self, module: ModuleType) -> bool:
        if module not in self._listed:
            # By the names it is imported under, not by its own: os.path calls itself posixpath.
            names = [name for name, each in list(sys.modules.items()) if each is module]
            self._listed[module] = any(is_allowed(name, self._imports) for name in names)
        return self._listed[module]

    def _import_error(self, name: str) -> RestrictedImport:
        allowed = ", ".join(self._imports) or "no module"
        return RestrictedImport(f"using {name}", f"python.imports allows: {allowed}.")

    def _snapshot(self, variables: Any) -> _Snapshot:
        shown = (name for name in variables if name not in self._hidden and not is_special(name))
        return _Snapshot({name: variables[name] for name in shown})


def _plain_name(name: object) -> str:
    """Return the name as an exact `str`, since a subclass could lie to the checks."""
    if not isinstance(name, str):
        raise TypeError(f"attribute name must be string, not {type(name).__name__!r}")
    return str.__str__(name)


def _run_import(module: str, name: str) -> dict[str, Any]:
    """Run a real import statement, so that submodules and error messages behave as usual."""
    found: dict[str, Any] = {}
    exec(compile(f"from {module} import {name}", "<fumehood/import>", "exec"), {}, found)
    return found


def _check_template(template: str) -> str:
    """Check the attributes that a format string reads, as in `"{0.a.b}".format(x)`."""
    if "." in template:
        for _, field, specification, _ in string.Formatter().parse(template):
            for part in (field or "").split(".")[1:]:
                check_attribute(part.partition("[")[0])
            _check_template(specification or "")
    return template
