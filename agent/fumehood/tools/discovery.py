"""Finds the tools in a module, a class, an object, a factory's result or an installed package."""

import copy
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel, ValidationError

from fumehood.policy import Policy
from fumehood.policy.file import describe_problems
from fumehood_sandbox.errors import FumehoodError, UsageError

from .decorator import mark_of
from .definition import Definition
from .introspection import define_tool, name_of, resolve_annotation, union_members

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

FROM_PROGRAM = "tools="
"""The origin of the tools that the program passes."""


class LoadProblem(NamedTuple):
    """A reason why some tools cannot be loaded."""

    text: str
    names: tuple[str, ...] | None = None
    """The names of the affected tools, or None if they are unknown."""


class ToolFinder:
    """Collects the tools from one origin. Whatever their code raises is recorded in `problems`."""

    def __init__(self, policy: Policy, origin: str, is_wanted: Callable[[str], bool]) -> None:
        self._policy, self._is_wanted = policy, is_wanted
        self.origin = origin
        self.found: list[tuple[Any, Definition]] = []
        """Each tool with its function or factory, which tells a tool found twice from a name clash."""
        self.problems: list[LoadProblem] = []
        self.unbuilt: list[str] = []
        """The names of the tools whose class was not instantiated, because none of them is wanted."""
        self._visited: dict[int, object] = {}

    def load(self, loader: Callable[[], object]) -> None:
        """Add the tools in the object that `loader` imports."""
        try:
            self.add(loader())
        except (Exception, SystemExit) as error:
            self._report(f"{self.origin}: it cannot be imported: {_error_text(error)}")

    def add(self, target: Any, factory: Any = None) -> None:
        """Add the tools in `target`. `factory` is the function or class that returned it, if any."""
        if id(target) in self._visited:
            return
        self._visited[id(target)] = target
        mark = mark_of(target)
        if isinstance(target, list | tuple):
            for each in target:
                self.add(each, factory)
        elif isinstance(target, ModuleType):
            self._add_module(target)
        elif isinstance(target, type) or (mark and mark.is_factory):
            self._build(target)
        elif methods := _marked_methods(type(target)):
            for method in methods:
                self._define(target if method == "__call__" else getattr(target, method), factory)
        elif callable(target):
            self._define(target, factory)
        else:
            kind = type(target).__name__
            self._report(f"{self.origin}: this {kind} is not a function, and has no @tool method")

    def _report(self, text: str, names: tuple[str, ...] | None = None) -> None:
        self.problems.append(LoadProblem(text, names))

    def _add_module(self, module: ModuleType) -> None:
        public = [value for name, value in vars(module).items() if not name.startswith("_")]
        objects = [each for each in public if _marked_methods(type(each))]
        # A class is left unbuilt where the module has made the object itself, or has a subclass of it.
        classes = [each for each in public if isinstance(each, type) and _marked_methods(each)]
        covered = {base for each in classes for base in each.__mro__[1:]} | set(map(type, objects))
        others = [each for each in public if mark_of(each) and not _marked_methods(type(each))]
        if any(getattr(mark_of(each), "is_factory", False) for each in others):
            # Likewise where a factory may be what builds it.
            covered |= {each for each in classes if not mark_of(each)}
        targets = [each for each in (*others, *classes) if not (isinstance(each, type) and each in covered)]
        if not targets and not objects:
            self._report(f"{self.origin}: it holds no tool. Mark one with @tool")
        self.add([*targets, *objects])

    def _build(self, factory: Any) -> None:
        names = None
        label = f"{name_of(factory)} ({self.origin})"
        if isinstance(factory, type):
            methods = _marked_methods(factory)
            names = tuple(
                name_of(factory if each == "__call__" else getattr(factory, each)) for each in methods
            )
            if not names:
                self._report(f"{label}: a tool class needs @tool and __call__, or @tool methods")
                return
            if not any(map(self._is_wanted, names)):
                self.unbuilt += names
                return
        try:
            made = _call_factory(factory, self._policy)
            made = list(made) if isinstance(made, Iterator) else made
        except (Exception, SystemExit) as error:
            self._report(f"{label}: it cannot be built: {_error_text(error)}", names)
            return
        if made is None:
            self._report(f"{label}: the factory returned None. Return a tool or a list of them")
        else:
            self.add(made, factory)

    def _define(self, function: Any, factory: Any) -> None:
        name = name_of(function)
        outcome = define_tool(function, origin=self.origin, offered=self.origin == FROM_PROGRAM)
        if isinstance(outcome, Definition):
            is_second = any(each.name == name for _, each in self.found)
            self.found.append((function if is_second or factory is None else factory, outcome))
        else:
            label = f"{name or getattr(function, '__name__', '')} ({self.origin})"
            self.problems += [LoadProblem(f"{label}: {problem}", (name,)) for problem in outcome]


def _marked_methods(kind: type) -> list[str]:
    if kind.__module__ == "builtins":
        return []
    attributes = {name: value for base in reversed(kind.__mro__[:-1]) for name, value in vars(base).items()}
    return [
        name
        for name, value in attributes.items()
        if (inspect.isroutine(value) and mark_of(value)) or (name == "__call__" and mark_of(kind))
    ]


def _error_text(error: BaseException) -> str:
    return str(error) if isinstance(error, FumehoodError) else f"{type(error).__name__}: {error}"


def installed_entry_points() -> tuple["EntryPoint", ...]:
    """Return the entry points of installed tool packages, cached until a folder in `sys.path` changes."""
    return _entry_points(tuple((folder, _modified_time(folder)) for folder in sys.path))


def _modified_time(folder: str) -> int | None:
    try:
        return os.stat(folder).st_mtime_ns
    except OSError:
        return None


@functools.lru_cache(maxsize=1)
def _entry_points(folders: object) -> tuple["EntryPoint", ...]:
    from importlib.metadata import entry_points

    return tuple(sorted(entry_points(group="fumehood.tools"), key=lambda entry: (entry.name, entry.value)))


def _call_factory(factory: Callable[..., Any], policy: Policy) -> Any:
    """Call a factory or a tool class, passing the policy and the settings if it asks for them."""
    if inspect.iscoroutinefunction(factory):
        raise UsageError("a factory cannot be async. Its tools can")
    dependencies: dict[str, Any] = {}
    for name, parameter in inspect.signature(factory).parameters.items():
        try:
            kinds = union_members(resolve_annotation(parameter.annotation, factory))
        except NameError:
            kinds = []
        if name == "policy" or Policy in kinds:
            dependencies[name] = policy
        elif name == "settings":
            dependencies[name] = _factory_settings(name_of(factory), kinds, policy)
        elif parameter.default is parameter.empty and not str(parameter).startswith("*"):
            raise UsageError(
                f"nothing supplies its argument {name}. It can take `policy` and `settings`; "
                "for anything else, build it yourself and pass the result in tools="
            )
    return factory(**dependencies)


def _factory_settings(name: str, kinds: list[Any], policy: Policy) -> Any:
    table = copy.deepcopy(dict(policy.tools.settings.get(name, {})))
    model = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)
    if model is None:
        return table
    problems = {}
    if model.model_config.get("extra") is None:
        # As everywhere in the policy, a misspelt key is an error.
        known = [field.alias or key for key, field in model.model_fields.items()]
        problems = {key: f"unknown key; the keys here are {', '.join(known)}" for key in table.keys() - known}
    try:
        settings = model.model_validate(table)
    except ValidationError as error:
        problems |= describe_problems(error, model)
    if problems:
        raise UsageError(
            "; ".join(f"tools.settings.{name}.{key}: {problems[key]}" for key in sorted(problems))
        )
    return settings
