"""Holds the variables and the folder of each context but Python's default one, which is the shell's own.

The host keeps the list of contexts. Here one comes to exist with its first cell.
"""

import contextlib
import gc
import os
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..layout import WORK
from . import hints
from .shell import Shell
from .tracebacks import CellFailure

CELL_FILES = "/tmp/.cell"
"""Where a cell in another language has its files while it runs, if there is no scratch space."""


@dataclass
class Context:
    """One context. In a language other than Python, its variables are what its last process saved."""

    language: str
    folder: str
    module: types.ModuleType = field(default_factory=lambda: types.ModuleType("__main__"))
    hidden: dict[str, Any] = field(default_factory=dict)
    """The variables that do not count as the user's."""

    @property
    def variables(self) -> dict[str, Any]:
        """The live namespace."""
        return vars(self.module)

    def own(self) -> dict[str, Any]:
        """Return the variables that cells have defined."""
        return {
            name: value
            for name, value in self.variables.copy().items()
            if isinstance(name, str) and self.hidden.get(name, self) is not value
        }


existing: dict[str, Context] = {}


def create(shell: Shell, id: str, language: str, folder: str) -> Context:
    """Add an empty context."""
    existing[id] = context = Context(language, folder)
    if language == "python":
        shell.prepare_user_module(context.module)
        context.variables.update(_predefined(shell))
    context.hidden.update(context.variables)
    return context


def find_or_create(shell: Shell, id: str, language: str, folder: str) -> Context:
    """Return the context for a cell. A new one's folder is made, and one that has gone gives way to WORK."""
    if context := existing.get(id):
        if not os.access(f"{context.folder}/.", os.X_OK):
            hints.add(f"The folder {context.folder} has gone, so this cell began in {WORK}.")
            context.folder = WORK
        return context
    try:
        os.makedirs(folder, exist_ok=True)
        os.stat(f"{folder}/.")
    except OSError as error:
        message = f"The context cannot work in {folder}: {error.strerror}. Create one in {WORK} or /tmp."
        raise CellFailure(type(error).__name__, message) from None
    return create(shell, id, language, folder)


@contextlib.contextmanager
def entered(shell: Shell, context: Context) -> Iterator[None]:
    """Give the shell a Python context's variables and folder for this block."""
    module, hidden, folder = shell.user_module, shell.user_ns_hidden, current_folder()
    os.chdir(context.folder)
    _switch(shell, context.module, context.hidden)
    try:
        yield
    finally:
        _switch(shell, module, hidden)
        context.folder = current_folder()
        os.chdir(folder if os.access(f"{folder}/.", os.X_OK) else WORK)


def forget(shell: Shell, id: str) -> None:
    """Discard a context's variables, and free their memory. Its next cell starts afresh."""
    if id == "python":
        fresh = vars(shell.prepare_user_module()[0]) | _predefined(shell)
        shell.user_ns.clear()
        shell.user_ns.update(fresh)
        shell.predefine(_="")
        os.chdir(WORK)
    existing.pop(id, None)
    gc.collect()


def all_variables() -> dict[str, Any]:
    """Return the variables that cells have defined in the contexts, under their labels."""
    return {label(id, name): value for id, each in existing.items() for name, value in each.own().items()}


def label(id: str, name: str) -> str:
    """Return what a note calls a context's variable."""
    return f"{name} in the context {id}"


def current_folder() -> str:
    """Return the process's working folder, or WORK if that has been deleted."""
    try:
        return os.getcwd()
    except OSError:
        return WORK


def _predefined(shell: Shell) -> dict[str, Any]:
    return {name: value for name, value in shell.user_ns_hidden.items() if name.strip("_")}


def _switch(shell: Shell, module: types.ModuleType, hidden: dict[str, Any]) -> None:
    # pickle and multiprocessing look for a cell's functions in `__main__`.
    shell.user_module = sys.modules["__main__"] = module
    shell.user_ns, shell.user_ns_hidden = vars(module), hidden
