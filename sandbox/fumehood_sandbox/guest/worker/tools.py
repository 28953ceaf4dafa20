"""Builds the `tools` object that cells use. The host checks and runs each call."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from .. import tool_values
from ..frames import MAX_BODY, Frame, frame
from .channel import Channel
from .shell import Shell


class ToolError(Exception):
    """A tool failed."""

    __module__ = "builtins"  # Tracebacks then show the bare name.


class ToolDenied(ToolError):
    """The policy or a person refused a call."""

    __module__ = "builtins"
    denied_by = "tool"


class _Unquoted(str):
    """A string that a signature shows without quotes."""

    __repr__ = str.__str__


def make_tools(channel: Channel, stubs: list[dict[str, Any]]) -> object:
    """Return an object with a function for each tool that `stubs` describes."""
    functions = {stub["name"]: _make_function(channel, stub) for stub in stubs}
    listing = "\n".join(f"tools.{name}{inspect.signature(function)}" for name, function in functions.items())

    class Tools:
        __doc__ = f"Functions that are carried out on the host.\n\n{listing}"

        def __getattr__(self, name: str) -> Callable[..., Any]:
            if name.startswith("_"):
                raise AttributeError(name)
            # The host names the rule, and records the attempt.
            return lambda *_, **arguments: _call(channel, name, arguments)

        def __repr__(self) -> str:
            return listing or "No tool is allowed in this sandbox."

    for name, function in functions.items():
        setattr(Tools, name, staticmethod(function))
    Tools.__qualname__, Tools.__module__ = "Tools", "builtins"
    return Tools()


def _make_function(channel: Channel, stub: dict[str, Any]) -> Callable[..., Any]:
    name = stub["name"]
    parameters: list[inspect.Parameter] = []
    kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
    for parameter, annotation, default in stub["parameters"]:
        if default is None and parameters and parameters[-1].default is not inspect.Parameter.empty:
            kind = inspect.Parameter.KEYWORD_ONLY  # Python allows no other order.
        shown = inspect.Parameter.empty if default is None else _Unquoted(default)
        parameters.append(inspect.Parameter(parameter, kind, default=shown, annotation=_Unquoted(annotation)))
    signature = inspect.Signature(parameters, return_annotation=_Unquoted(stub["returns"]))

    def function(*positional: Any, **named: Any) -> Any:
        try:
            arguments = signature.bind(*positional, **named).arguments
        except TypeError as error:
            raise TypeError(f"{error}; the signature is tools.{name}{signature}") from None
        return _call(channel, name, arguments)

    function.__name__ = function.__qualname__ = name
    function.__doc__, function.__module__ = stub["doc"], "tools"
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


def _call(channel: Channel, name: str, arguments: dict[str, Any]) -> Any:
    try:
        request = tool_values.encode({"name": name, "arguments": arguments})
    except (TypeError, ValueError, RecursionError) as error:
        raise ToolError(f"The arguments of {name} cannot be sent: {error}") from None
    if len(request) > MAX_BODY:
        raise ToolError(f"The arguments of {name} pass the limit of {MAX_BODY // 2**20} MiB.")
    first = _request(channel, frame("call", request))
    while first.fields.get("task"):
        from .tasks import perform

        first = _request(
            channel,
            frame("call", perform(first.body, Shell.instance(), channel), more_of=first.fields["more_of"]),
        )

    def pieces(reply: Frame) -> Iterator[bytes]:
        yield reply.body
        while "more_of" in reply.fields:
            reply = _request(channel, frame("call", more_of=reply.fields["more_of"]))
            yield reply.body

    return tool_values.decode(first.fields["format"], pieces(first))


def _request(channel: Channel, request: Frame) -> Frame:
    reply = channel.request(request)
    if reply is None:
        raise ToolError("Tools can be called only while a cell runs, and not from a child process.")
    if reply.fields.get("cancelled"):
        raise KeyboardInterrupt
    if "error" in reply.fields:
        raise (ToolDenied if reply.fields.get("denied") else ToolError)(reply.fields["error"])
    return reply
