"""Loads the entries of a stream, so that an object that fails costs only the entries that hold it.

The C unpickler is used until something fails. It cannot carry on after that, and later entries refer to what
it had yet to build, so Python's own unpickler takes over, with a placeholder for each object that fails.
"""

import contextlib
import io
import itertools
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from .records import Reader, Tag, rebuilder, rebuilders

_PythonUnpickler: Any = pickle._Unpickler  # noqa: SLF001 (the class that libraries extend)
_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
# Makes the namespace the first object in the memo, as it is in the pickler's.
_PRELUDE = pickle.BININT1 + b"\0" + pickle.BINPERSID + pickle.MEMOIZE + pickle.STOP


class Lost(Exception):
    """An entry did not load. The argument is the reason."""


@rebuilder
def attachment(number: int) -> Any:
    """Stand in for `Reader.attachment`."""
    raise NotImplementedError


def describe(error: BaseException) -> str:
    """Return an error's name and the start of its message."""
    with contextlib.suppress(Exception):
        return f"{type(error).__name__}: {str(error).splitlines()[0][:160]}"
    return type(error).__name__


class Loader:
    """Loads one entry after another."""

    def __init__(self, reader: Reader, namespace: dict[str, Any]) -> None:
        self._reader, self._namespace = reader, namespace
        self.scope = namespace
        """The variables of the context to which the next entry belongs."""
        self._restart()

    def _restart(self) -> None:
        self._reader.buffers.clear()
        self._source = _Source(io.BytesIO(_PRELUDE))
        self._unpickler: Any = _Unpickler(self._source, buffers=self._buffers(0))
        self._unpickler.reader, self._unpickler.namespace = self._reader, self._namespace
        self._last_loaded: Any = self._unpickler.load()
        self._source.file = self._reader
        self._fatal = ""

    def load(self) -> Any:
        """Return the next entry's value, or Tag.RESTART. Raise Lost if it cannot be built."""
        first_buffer, failure = len(self._reader.buffers), self._fatal
        self._reader.begin_entry()
        try:
            loaded = None if failure else self._load()
        except (Exception, SystemExit) as error:
            failure = describe(error)
        if self._reader.end_entry() == Tag.RESTART:
            self._restart()
            return Tag.RESTART
        if failure:
            loaded = self._load_again(first_buffer, failure)
        if reason := self._unpickler.lost.get(id(loaded)):
            raise Lost(reason)
        self._last_loaded = loaded
        return loaded[0]  # type: ignore[index]

    def _load(self) -> Any:
        # statsmodels evaluates a model's formula with the variables of whoever loads it.
        return eval("load()", self.scope, {"load": self._unpickler.load})

    def _load_again(self, first_buffer: int, failure: str) -> Any:
        if not self._fatal and isinstance(self._unpickler, _Unpickler) and (replay := self._reader.replay()):
            # An entry is a tuple of one value, and so the last thing that its pickle memoizes.
            memo = self._unpickler.memo.copy()
            end = next(index for index, item in memo.items() if item is self._last_loaded)
            self._unpickler = _TolerantUnpickler(self._source, buffers=self._buffers(first_buffer))
            self._unpickler.reader = self._reader
            self._unpickler.memo = {index: memo[index] for index in range(end + 1)}
            self._source.file = replay
            try:
                return self._load()
            except Exception:
                pass
            finally:
                self._source.file = self._reader
        self._fatal = "it was stored after a very large variable that failed to load"
        raise Lost(failure)

    def _buffers(self, first: int) -> Iterator[Any]:
        return map(self._reader.buffers.__getitem__, itertools.count(first))


class _Source:
    """A file that can be exchanged under an unpickler."""

    def __init__(self, file: Any) -> None:
        self.file = file

    def read(self, size: int) -> Any:
        return self.file.read(size)

    def readinto(self, target: Any) -> Any:
        return self.file.readinto(target)

    def readline(self) -> Any:
        return self.file.readline()


class _Names:
    """Finds this package's functions by their bare names."""

    reader: Reader

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(__package__):
            return self.reader.attachment if name == attachment.__name__ else rebuilders[name]
        return super().find_class(module, name)  # type: ignore[misc]


class _Unpickler(_Names, pickle.Unpickler):
    namespace: dict[str, Any]
    lost: ClassVar[dict[int, str]] = {}

    def persistent_load(self, _id: object) -> Any:
        return self.namespace


def _tolerant(opcode: bytes, count: int | None, *, in_place: bool = False) -> tuple[int, Callable[..., None]]:
    """Wrap an opcode that takes `count` operands, or all since the mark, and makes or changes an object."""
    perform = _PythonUnpickler.dispatch[opcode[0]]
    runs_no_code = opcode in (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3)

    def step(self: "_TolerantUnpickler") -> None:
        below = self.metastack[-1] if count is None else self.stack
        depth, size = len(self.metastack) - (count is None), len(below) - (count or 0)
        operands = self.stack[:] if count is None else below[size:]
        involved = [*operands, below[size - 1]] if in_place else operands
        reason = next(filter(None, map(self.lost.get, map(id, involved))), None)
        try:
            if runs_no_code or not reason:
                perform(self)
                self.last_operands = operands
                self.hold(below[-1], operands)
                return
        except (Exception, SystemExit) as error:
            reason = describe(error)
        del self.metastack[depth:], below[size:]
        self.stack, self.append, self.last_operands = below, below.append, operands
        if not in_place:
            below.append(object())
        self.lose(below[-1], reason)

    return opcode[0], step


class _TolerantUnpickler(_Names, _PythonUnpickler):  # type: ignore[misc]
    """Carries on past an object that fails, and records every object that holds it, however indirectly."""

    stack: list[Any]
    append: Callable[[Any], None]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.lost: dict[int, str] = {}
        self.last_operands: list[Any] = []
        self._holders: defaultdict[int, list[Any]] = defaultdict(list)
        self._kept_alive: list[Any] = []

    def hold(self, holder: Any, parts: list[Any]) -> None:
        """Note what an object was made from. In a cycle, a part may fail only later."""
        if type(holder) in _ATOMS:
            return
        for part in parts:
            if reason := self.lost.get(id(part)):
                self.lose(holder, reason)
            elif type(part) not in _ATOMS:
                self._holders[id(part)].append(holder)
                self._kept_alive.append(part)

    def lose(self, item: Any, reason: str) -> None:
        """Mark an object and its holders as lost."""
        pending = [item]
        while pending:
            self._kept_alive.append(item := pending.pop())
            self.lost.setdefault(id(item), reason)
            pending += self._holders.pop(id(item), ())

    def _pop(self) -> None:
        # A state setter is called as `setter(item, state)`, and its result is dropped.
        match self.last_operands, self.stack[-2:]:
            case [_, (item, _) as arguments], [below, result] if item is below:
                self.hold(item, [arguments, result])
        self.load_pop()

    dispatch: ClassVar[dict[int, Any]] = _PythonUnpickler.dispatch | dict(
        [
            (pickle.POP[0], _pop),
            *(_tolerant(opcode, None) for opcode in (pickle.TUPLE, pickle.FROZENSET)),
            _tolerant(pickle.TUPLE1, 1),
            *(_tolerant(op, 2) for op in (pickle.TUPLE2, pickle.REDUCE, pickle.NEWOBJ, pickle.STACK_GLOBAL)),
            *(_tolerant(opcode, 3) for opcode in (pickle.TUPLE3, pickle.NEWOBJ_EX)),
            *(_tolerant(opcode, 1, in_place=True) for opcode in (pickle.APPEND, pickle.BUILD)),
            _tolerant(pickle.SETITEM, 2, in_place=True),
            *(
                _tolerant(op, None, in_place=True)
                for op in (pickle.APPENDS, pickle.SETITEMS, pickle.ADDITEMS)
            ),
        ]
    )
