"""Saves and loads the whole state: the files, then each variable, then the settings."""

import contextlib
import functools
import pickle
import re
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from ..worker import contexts
from ..worker.shell import Shell
from . import files, settings, tracking
from .databases import Databases
from .definitions import Unsupported
from .pickling import Discard, Pickler
from .records import DamagedStream, Reader, Tag, TemporaryFiles, Writer
from .unpickling import Loader, Lost, describe

# Deep enough for a linked list of a few thousand, and safe for the C stack whatever limit a cell has set.
_RECURSION_LIMIT = 10_000
_LARGE_PICKLE = 8 * 2**20


class _Entry(NamedTuple):
    kind: str
    """A "variable", the last "result", or a "step", which is a call to make once all has been read."""
    name: str
    value: Any
    context: str = ""
    """The id of a variable's context, unless that is Python's default one."""

    @property
    def label(self) -> str:
        """What a note calls it."""
        return contexts.label(self.context, self.name) if self.context else self.name


def save(shell: Shell, stream: BinaryIO) -> dict[str, str]:
    """Write the state to the stream, and return the reason for each thing that was not kept."""
    _require_sandbox()
    hidden, missing = shell.user_ns_hidden, object()
    variables = {
        name: value
        for name, value in list(shell.user_ns.items())
        if isinstance(name, str) and hidden.get(name, missing) is not value and name != "__warningregistry__"
    }
    # Loading an instance may run its class's code, which may use any module or function.
    entries = [_Entry("variable", *each) for each in sorted(variables.items(), key=_definitions_first)]
    if "_" not in variables:
        entries.append(_Entry("result", "_", hidden.get("_", "")))
    for context_id, context in contexts.existing.items():
        own = sorted(context.own().items(), key=_definitions_first)
        entries += [_Entry("variable", *each, context_id) for each in own if each[0] != "__warningregistry__"]
    places = {name: [context.language, context.folder] for name, context in contexts.existing.items()}
    writer = Writer(stream)
    skipped = files.save(writer)
    writer.json(settings.describe_process() | {"variables": list(variables), "contexts": places})
    steps = functools.partial(
        settings.steps, filters=[*warnings.filters], recursion_limit=sys.getrecursionlimit()
    )
    with TemporaryFiles() as temporary, _recursion_limit(), warnings.catch_warnings(action="ignore"):
        named = variables | contexts.all_variables()
        names = {id(value): name for name, value in reversed(named.items())}
        databases = Databases(temporary, names, settings.mentions())
        databases.add_default_connection()
        trial = _Trial(shell, databases)
        for entry in entries:
            trial.add(entry)
        for step in databases.steps:  # The list grows as connections are found.
            trial.add(_Entry("step", *step))
        for step in steps(trial.packages):
            trial.add(_Entry("step", *step))
        entries, failed = trial.finish()
        while not _write(writer, Pickler(writer, shell, databases), entries, failed):
            writer.record(Tag.RESTART)
        writer.json(None)
    return failed | databases.skipped | skipped


def _require_sandbox() -> None:
    if not tracking.initial_path:  # Only a worker starts the tracking.
        raise RuntimeError("A state is saved and loaded only in a sandbox, since it covers all of /tmp.")


def _definitions_first(variable: tuple[str, Any]) -> int:
    kinds: Any = (types.ModuleType, (types.FunctionType, type), object)
    return next(rank for rank, kind in enumerate(kinds) if issubclass(type(variable[1]), kind))


@contextlib.contextmanager
def _recursion_limit() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(_RECURSION_LIMIT)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


class _Trial:
    """Finds the entries that can be pickled, since the stream cannot take back half of one.

    It copies no array, so it takes time only for large numbers of Python objects.
    """

    def __init__(self, shell: Shell, databases: Databases) -> None:
        self._output = Discard()
        self._new_pickler = functools.partial(Pickler, self._output, shell, databases)
        self._pickler = self._new_pickler()
        self._small: list[_Entry] = []
        self._large: list[_Entry] = []
        self._failed: dict[str, str] = {}
        self.packages: set[str] = set()

    def add(self, entry: _Entry) -> None:
        self._output.size = 0
        if _dump(self._pickler, entry, self._failed):
            (self._large if self._output.size > _LARGE_PICKLE else self._small).append(entry)
            self.packages |= self._pickler.packages
        else:
            self._pickler = self._new_pickler()  # Its memo holds objects that it did not finish.

    def finish(self) -> tuple[list[_Entry], dict[str, str]]:
        """Return the entries, and the reasons for the others."""
        del self._pickler
        # A large pickle is not held for a second attempt, so its failure to load costs all that follows.
        return self._small + self._large, self._failed


def _dump(pickler: Pickler, entry: _Entry, failed: dict[str, str]) -> bool:
    try:
        pickler.dump((entry.value,))
    except (Exception, SystemExit) as error:
        if entry.kind != "result":  # Nobody asked to keep it.
            failed[entry.label] = _reason(error)
        return False
    return True


def _reason(error: BaseException) -> str:
    if isinstance(error, Unsupported):
        return f"it is or holds {error}"
    if isinstance(error, pickle.PicklingError) and isinstance(error.__cause__, RecursionError):
        return "it is nested too deeply"
    if kind := re.fullmatch(r"TypeError: cannot pickle '(.*)' \w+", describe(error)):
        return f"it is or holds an object of type {kind[1]}"
    return describe(error)


def _write(writer: Writer, pickler: Pickler, entries: list[_Entry], failed: dict[str, str]) -> bool:
    """Write the entries. If one fails after all, as when a thread changes it, remove it and return False."""
    for position, entry in enumerate(entries):
        writer.json([entry.kind, entry.name, entry.context])
        if not _dump(pickler, entry, failed):
            del entries[position]
            return False
        writer.record(Tag.DONE)
    return True


def load(shell: Shell, stream: BinaryIO) -> dict[str, str]:
    """Read a state from the stream, and return the reason for each thing that did not come back."""
    _require_sandbox()
    namespace, before = shell.user_ns, dict(shell.user_ns)
    with TemporaryFiles() as temporary, _without_output():
        try:
            with contextlib.ExitStack() as undo:
                reader = Reader(stream, temporary)
                restorer = files.Restorer(reader, undo)
                restorer.create()
                process = reader.json()
                skipped = settings.restore_process(process, undo) | restorer.skipped
                undo.callback(_reset, namespace, before)
                undo.callback(contexts.existing.clear)
                for context_id, place in process.get("contexts", {}).items():
                    contexts.create(shell, context_id, *place)
                entries, failed = _read(reader, namespace, before)
                undo.pop_all()
        except DamagedStream as error:
            raise ValueError(f"The state cannot be loaded: {error}.") from None
        for name in process["variables"]:  # In the order in which they were defined.
            if name in namespace and name not in before:
                namespace[name] = namespace.pop(name)
        if "_" not in process["variables"]:  # A result that was not kept must not pass for an empty one.
            namespace.pop("_", None)
            shell.user_ns_hidden.pop("_", None)
        for entry in entries:
            try:
                shell.predefine(_=entry.value) if entry.kind == "result" else entry.value()
            except Exception as error:
                failed[entry.name] = describe(error)
    restorer.finish()
    return failed | skipped


def _read(
    reader: Reader, namespace: dict[str, Any], before: dict[str, Any]
) -> tuple[list[_Entry], dict[str, str]]:
    """Define each variable as it is read. Return the other entries, and the reasons for those that failed."""
    loader, entries, failed = Loader(reader, namespace), list[_Entry](), {}
    while heading := reader.json():
        entry = _Entry(heading[0], heading[1], None, *heading[2:])  # An earlier release wrote no context.
        loader.scope = contexts.existing[entry.context].variables if entry.context else namespace
        try:
            entry = entry._replace(value=loader.load())
        except Lost as error:
            if entry.kind != "result":
                failed[entry.label] = str(error)
            continue
        if entry.value is Tag.RESTART:
            entries, failed = [], {}
            _reset(namespace, before)
            for context in contexts.existing.values():
                _reset(context.variables, context.hidden)
        elif entry.kind == "variable":
            loader.scope[entry.name] = entry.value
        else:
            entries.append(entry)
    return entries, failed


def _reset(namespace: dict[str, Any], before: dict[str, Any]) -> None:
    for name in namespace.keys() - before.keys():
        del namespace[name]
    namespace.update(before)


@contextlib.contextmanager
def _without_output() -> Iterator[None]:
    """Keep the warnings and the figures of this block out of the next cell's result."""
    # `catch_warnings` would also undo the filters that are restored, and those that imports add.
    show, warnings.showwarning = warnings.showwarning, lambda *_, **__: None
    try:
        yield
    finally:
        warnings.showwarning = show
        if "matplotlib.figure" in sys.modules:
            from ..worker import charts

            charts.forget_changes()
