"""What a restricted cell calls at run time, for all that its text cannot show."""

import builtins
import functools
import operator
import string
import sys
from collections.abc import Callable, Iterable, Sequence
from types import BuiltinFunctionType, ModuleType
from typing import Any, NoReturn

from .imports import DEFAULT_IMPORTS, is_allowed
from .rules import (
    FORMATTING,
    GUARDS,
    REFUSED_BUILTINS,
    REPLACED_BUILTINS,
    Restricted,
    RestrictedImport,
    check_attribute,
    is_special,
)

# Libraries keep functions of these in their own namespaces, as after `from subprocess import Popen`.
_SYSTEM = {"posix": "os", "_ctypes": "ctypes", "_pickle": "pickle", "_socket": "socket"} | {
    name: name
    for name in ("os", "sys", "subprocess", "shutil", "importlib", "inspect", "ctypes", "socket", "IPython")
}
_MADE_OF_SYSTEM_PARTS = ("posixpath", "IPython.display")


class _Snapshot(dict[str, Any]):
    def _refuse(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        raise Restricted("changing variables through globals() or locals()", "Assign them, or use a dict.")

    __setitem__ = __delitem__ = update = setdefault = pop = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Guards:
    def __init__(self, imports: Sequence[str] | None, hidden: Iterable[str]) -> None:
        self._imports = tuple(DEFAULT_IMPORTS if imports is None else imports)
        self._hidden = frozenset({*hidden, *GUARDS})
        self._listed: dict[ModuleType, bool] = {}
        self._passed: dict[str, Any] = {}
        """By name, the function that a listed module last gave and that needed no stand-in."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Guards, (self._imports, self._hidden)

    def read(self, owner: Any, name: str) -> Any:
        """`owner.name`, for a name that is not unusual. Loops spend their time here."""
        value = getattr(owner, name)
        if isinstance(owner, ModuleType):
            is_known = self._passed.get(name, self) is value and self._listed.get(owner)
            return value if is_known else self._member(owner, value, name)
        if type(value) is BuiltinFunctionType:
            return self.vet(value) if value.__self__ is builtins else value
        return self.vet(value) if isinstance(value, ModuleType) else value

    def getattr(self, owner: Any, name: str, /, *default: Any) -> Any:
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
        return self._member(owner, value, name) if isinstance(owner, ModuleType) else self.vet(value)

    def write(self, owner: Any) -> Any:
        """The owner of an attribute that is being set or deleted."""
        if isinstance(owner, ModuleType):
            raise Restricted(f"changing the module {owner.__name__}", "Use its own functions and settings.")
        return owner

    def vet(self, value: Any) -> Any:
        """The value, or a guarded stand-in for it."""
        if isinstance(value, ModuleType):
            if not self._is_listed(value):
                raise self._unlisted(value.__name__)
        elif type(value) is BuiltinFunctionType and value.__self__ is builtins:
            if value.__name__ in (*REFUSED_BUILTINS, "__import__"):
                raise Restricted(f"{value.__name__}()", "Write the code itself, or parse data with json.")
            return getattr(self, value.__name__) if value.__name__ in REPLACED_BUILTINS else value
        elif value is operator.attrgetter or value is operator.methodcaller:
            return getattr(self, value.__name__)
        return value

    def admit(self, *values: Any) -> bool:
        for value in values:
            self._check_home(value)
            if self.vet(value) is not value:
                raise Restricted(f"capturing {value.__name__} in a pattern", "Call it by its name.")
        return True

    def class_of(self, value: Any) -> Any:
        return value.__class__

    def check_import(self, module: str) -> None:
        if not is_allowed(module, self._imports):
            raise self._unlisted(module)

    def import_from(self, module: str, name: str) -> Any:
        if not is_allowed(f"{module}.{name}", self._imports):
            self.check_import(module)
        found = _imported(module, name)[name]
        self._check_name(sys.modules[module], name)
        return self._member(sys.modules[module], found, name)

    def import_all(self, module: str) -> None:
        """Names that would be refused one by one are left out."""
        self.check_import(module)
        for name in _imported(module, "*"):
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
        operator.attrgetter(*paths)  # For its complaints about the arguments.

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

    def _member(self, module: ModuleType, value: Any, name: str) -> Any:
        if not self._is_listed(module):
            # `import os.path` binds `os`, which then leads to `os.path` and to nothing else.
            path = f"{module.__name__}.{name}"
            if any(entry.startswith(f"{path}.") for entry in self._imports):
                return value
            if not isinstance(value, ModuleType) and name != "__version__":
                raise self._unlisted(path)
        elif module.__name__ not in _MADE_OF_SYSTEM_PARTS:
            self._check_home(value)
        if (vetted := self.vet(value)) is value and (callable(value) or isinstance(value, ModuleType)):
            self._passed[name] = value
        return vetted

    def _check_home(self, value: Any) -> None:
        if callable(value) and type(home := getattr(value, "__module__", None)) is str:
            system = _SYSTEM.get(home.partition(".")[0])
            if system and not is_allowed(system, self._imports):
                raise self._unlisted(system)

    def _is_listed(self, module: ModuleType) -> bool:
        if module not in self._listed:
            # By the names it is imported under, not by its own: os.path calls itself posixpath.
            names = [name for name, each in list(sys.modules.items()) if each is module]
            self._listed[module] = any(is_allowed(name, self._imports) for name in names)
        return self._listed[module]

    def _unlisted(self, name: str) -> RestrictedImport:
        allowed = ", ".join(self._imports) or "no module"
        return RestrictedImport(f"using {name}", f"python.imports allows: {allowed}.")

    def _snapshot(self, variables: Any) -> _Snapshot:
        shown = (name for name in variables if name not in self._hidden and not is_special(name))
        return _Snapshot({name: variables[name] for name in shown})


def _plain_name(name: object) -> str:
    """A subclass of str could answer our questions falsely."""
    if not isinstance(name, str):
        raise TypeError(f"attribute name must be string, not {type(name).__name__!r}")
    return str.__str__(name)


def _imported(module: str, name: str) -> dict[str, Any]:
    """By the statement itself, which has its own ways with submodules and its own words for a failure."""
    found: dict[str, Any] = {}
    exec(compile(f"from {module} import {name}", "<fumehood/import>", "exec"), {}, found)
    return found


def _check_template(template: str) -> str:
    """`"{0.a.b}".format(x)` reads attributes too."""
    if "." in template:
        for _, field, specification, _ in string.Formatter().parse(template):
            for part in (field or "").split(".")[1:]:
                check_attribute(part.partition("[")[0])
            _check_template(specification or "")
    return template
