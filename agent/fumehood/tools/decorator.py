"""Provides `@tool`, which only marks a function. Its problems are reported together when tools are loaded."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from fumehood_sandbox.errors import UsageError

T = TypeVar("T", bound=Callable[..., Any])
_MARK = "__fumehood_tool__"


@dataclass(frozen=True, kw_only=True)
class ToolMark:
    """The options that `@tool` was given, stored on the function or class."""

    is_factory: bool = False
    name: str | None = None
    description: str | None = None
    idempotent: bool = False
    timeout: float | str | None = None
    cache: float | str | None = None
    approval: bool = False
    sends_data: bool = False


def mark_of(target: object) -> ToolMark | None:
    """Return the mark that `@tool` left on an object, or None."""
    if isinstance(target, staticmethod | classmethod) or inspect.ismethod(target):
        target = target.__func__
    # A module may hold proxies that answer to any attribute, or raise, so the look-up is static.
    found = inspect.getattr_static(target, _MARK, None)
    return found if isinstance(found, ToolMark) else None


def _apply(mark: ToolMark, target: Any) -> Any:
    if target is None:
        return lambda later: _apply(mark, later)
    if isinstance(target, str):
        raise UsageError(f"Give a tool's name by keyword: @tool(name={target!r}).")
    # A function that is marked twice must keep its first mark, and a bound method or a built-in takes no
    # attribute. For these, a wrapper is marked.
    if not (inspect.isfunction(target) and mark_of(target)):
        holder = target.__func__ if isinstance(target, staticmethod | classmethod) else target
        with contextlib.suppress(AttributeError, TypeError):
            setattr(holder, _MARK, mark)
            return target
    if not callable(target):
        raise UsageError(f"@tool goes on a function, a method or a class, not on {type(target).__name__}.")
    wrapper = functools.wraps(target)(lambda *positional, **named: target(*positional, **named))
    setattr(wrapper, _MARK, mark)
    return wrapper


class _ToolDecorator:
    """Mark a function, a method or a class with `__call__` as a tool. It can still be called directly.

    Args:
        name: The tool's name. By default it is the function's name, or the class's in snake_case.
        description: What the model is told about the tool. By default it is the docstring.
        idempotent: Whether calling the tool twice does no harm, so that a failed call may be retried.
        timeout: How long a call may take, in seconds or as text such as "2m".
        cache: How long a result may be reused for the same caller and arguments.
        approval: Whether a person must confirm each call, unless the policy waives that.
        sends_data: Whether the tool's arguments leave this machine.
    """

    @overload
    def __call__(self, target: T, /) -> T: ...
    @overload
    def __call__(
        self,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        idempotent: bool = False,
        timeout: float | str | None = None,
        cache: float | str | None = None,
        approval: bool = False,
        sends_data: bool = False,
    ) -> Callable[[T], T]: ...
    def __call__(self, target: Any = None, /, **options: Any) -> Any:
        known = [option for option in ToolMark.__dataclass_fields__ if option != "is_factory"]
        if unknown := [option for option in options if option not in known]:
            raise UsageError(f"@tool has no option {unknown[0]}. Its options are {', '.join(known)}.")
        return _apply(ToolMark(**options), target)

    @overload
    def factory(self, target: T, /) -> T: ...
    @overload
    def factory(self, /, *, name: str | None = None) -> Callable[[T], T]: ...
    def factory(self, target: Any = None, /, *, name: str | None = None) -> Any:
        """Mark a function that returns tools. It may take `policy` and `settings`.

        Args:
            name: The NAME of the factory's `[tools.settings.NAME]`. By default it is the function's name.
        """
        return _apply(ToolMark(is_factory=True, name=name), target)


tool = _ToolDecorator()
