"""Finds the tools in a module, a class, an object or a factory's result."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fumehood.policy import Policy
from fumehood_sandbox.errors import FumehoodError

from .decorator import mark_of
from .definition import Definition
from .factories import build
from .introspection import describe, name_of

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "fumehood.tools"


@dataclass(frozen=True)
class Fault:
    text: str
    names: tuple[str, ...] | None = None
    """The tools that it keeps from working. None where they cannot be told."""


class Search:
    """One place's tools. Nothing that its code raises escapes."""

    def __init__(
        self, policy: Policy, origin: str, is_wanted: Callable[[str], bool], *, offered: bool = False
    ) -> None:
        self._policy, self._is_wanted = policy, is_wanted
        self.origin, self.offered = origin, offered
        self.found: list[tuple[Any, Definition]] = []
        """Each with what it came from, by which one tool that is found twice is told from a clash."""
        self.faults: list[Fault] = []
        self.unbuilt: list[str] = []
        self._visited: dict[int, object] = {}

    def load(self, loader: Callable[[], object]) -> None:
        try:
            self.add(loader())
        except (Exception, SystemExit) as error:
            self.faults.append(Fault(f"{self.origin}: it cannot be imported: {_reason(error)}"))

    def add(self, target: Any, maker: Any = None) -> None:
        if id(target) in self._visited:
            return
        self._visited[id(target)] = target
        mark = mark_of(target)
        if isinstance(target, list | tuple):
            for each in target:
                self.add(each, maker)
        elif isinstance(target, ModuleType):
            self._add_module(target)
        elif isinstance(target, type) or (mark and mark.is_factory):
            self._build(target)
        elif methods := _marked_methods(type(target)):
            for method in methods:
                self._define(target if method == "__call__" else getattr(target, method), maker)
        elif callable(target):
            self._define(target, maker)
        else:
            kind = type(target).__name__
            self.faults.append(
                Fault(f"{self.origin}: this {kind} is not a function, and has no @tool method")
            )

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
            self.faults.append(Fault(f"{self.origin}: it holds no tool. Mark one with @tool"))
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
                self.faults.append(Fault(f"{label}: a tool class needs @tool and __call__, or @tool methods"))
                return
            if not any(map(self._is_wanted, names)):
                self.unbuilt += names
                return
        try:
            made = build(factory, self._policy)
            made = list(made) if isinstance(made, Iterator) else made
        except (Exception, SystemExit) as error:
            self.faults.append(Fault(f"{label}: it cannot be built: {_reason(error)}", names))
            return
        if made is None:
            self.faults.append(Fault(f"{label}: the factory returned None. Return a tool or a list of them"))
        else:
            self.add(made, factory)

    def _define(self, function: Any, maker: Any) -> None:
        name = name_of(function)
        outcome = describe(function, origin=self.origin, offered=self.offered)
        if isinstance(outcome, Definition):
            is_second = any(each.name == name for _, each in self.found)
            self.found.append((function if is_second or maker is None else maker, outcome))
        else:
            label = f"{name or getattr(function, '__name__', '')} ({self.origin})"
            self.faults += [Fault(f"{label}: {fault}", (name,)) for fault in outcome]


def _marked_methods(kind: type) -> list[str]:
    if kind.__module__ == "builtins":
        return []
    attributes = {name: value for base in reversed(kind.__mro__[:-1]) for name, value in vars(base).items()}
    return [
        name
        for name, value in attributes.items()
        if (inspect.isroutine(value) and mark_of(value)) or (name == "__call__" and mark_of(kind))
    ]


def _reason(error: BaseException) -> str:
    return str(error) if isinstance(error, FumehoodError) else f"{type(error).__name__}: {error}"


def installed() -> tuple["EntryPoint", ...]:
    """Reading every package's metadata is slow, so it is done again only when a folder of them changes."""
    return _entry_points(tuple((folder, _changed(folder)) for folder in sys.path))


def _changed(folder: str) -> int | None:
    try:
        return os.stat(folder).st_mtime_ns
    except OSError:
        return None


@functools.lru_cache(maxsize=1)
def _entry_points(folders: object) -> tuple["EntryPoint", ...]:
    from importlib.metadata import entry_points

    return tuple(sorted(entry_points(group=GROUP), key=lambda entry: (entry.name, entry.value)))
