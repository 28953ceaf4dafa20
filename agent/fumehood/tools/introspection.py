"""Reads a definition from a function: its signature, annotations and docstring."""

import contextlib
import functools
import inspect
import re
import sys
import types
import typing
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from keyword import iskeyword
from typing import Annotated, Any, get_args, get_origin

from pydantic import TypeAdapter

from fumehood_sandbox.units import parse_duration

from .arguments import Arguments
from .context import BuiltinContext, ToolContext
from .decorator import Mark, mark_of
from .definition import Definition
from .schemas import Schema, schema_of, type_text
from .tables import is_table_type

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_TABLE: Schema = {
    "type": "object",
    "properties": {
        "columns": {"type": "array", "items": {"type": "string"}},
        "rows": {"type": "array", "items": {"type": "array", "items": {}}},
    },
    "required": ["columns", "rows"],
}
_TYPES = "text, numbers, dates, enums, lists, dicts, dataclasses or pydantic models"


@dataclass
class _Reading:
    """What depends on the function alone. It must not refer to the function, which keys it weakly."""

    description: str = ""
    arguments: Arguments | None = None
    returns: Schema = field(default_factory=dict)
    returns_text: str = "Any"
    context_parameter: str | None = None
    faults: list[str] = field(default_factory=list)


_readings: weakref.WeakKeyDictionary[Any, dict[bool, _Reading]] = weakref.WeakKeyDictionary()


def name_of(target: Any) -> str:
    mark = mark_of(target)
    if mark and mark.name is not None:
        return str(mark.name)
    if isinstance(target, functools.partial):
        return name_of(target.func)
    if not isinstance(target, type) and hasattr(target, "__name__"):
        return str(target.__name__)
    kind = target if isinstance(target, type) else type(target)
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", kind.__name__).lower()


def describe(function: Callable[..., Any], *, origin: str, offered: bool) -> Definition | list[str]:
    """The definition, or else every fault of it."""
    # A partial keeps its function's hints, or `approval` would be lost unseen.
    mark = mark_of(function) or mark_of(_source(function)) or Mark()
    name, reading = name_of(function), _cached_reading(function)
    faults = list(reading.faults)
    if not _NAME.fullmatch(name) or iskeyword(name):
        faults.append(
            f"the name {name!r} is not usable. Use up to 64 of a-z, 0-9 and _, starting with a letter, "
            'and no Python keyword: @tool(name="...")'
        )
    description = (reading.description if mark.description is None else str(mark.description)).strip()
    if not description:
        faults.append('it has no description. Write a docstring, or @tool(description="...")')
    hints: dict[str, Any] = {}
    for option in ("timeout", "cache"):
        try:
            given = getattr(mark, option)
            hints[option] = None if given is None else parse_duration(given) or None
        except ValueError as error:
            faults.append(f"{option}: {error}")
    for option in ("idempotent", "approval", "sends_data"):
        hints[option] = getattr(mark, option)
        if not isinstance(hints[option], bool):
            faults.append(f"{option} must be True or False")
    if faults or reading.arguments is None:
        return faults
    return Definition(
        name=name,
        description=description,
        arguments=reading.arguments,
        returns=reading.returns,
        returns_text=reading.returns_text,
        function=function,
        context_parameter=reading.context_parameter,
        origin=origin,
        offered=offered,
        **hints,
    )


def _cached_reading(function: Any) -> _Reading:
    """Tools are loaded for every sandbox, and pydantic takes milliseconds for each."""
    key = function.__func__ if inspect.ismethod(function) else function
    if mark_of(type(key)):
        key = type(key)
    try:
        known = _readings.setdefault(key, {})
    except TypeError:
        return _read(function)
    is_bound = inspect.ismethod(function)
    if is_bound not in known:
        known[is_bound] = _read(function)
    return known[is_bound]


def _source(function: Any) -> Any:
    """The plain function whose annotations and docstring count."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _source(function.func)
    if isinstance(function, type):
        return function.__init__  # type: ignore[misc]
    return function if inspect.isroutine(function) else type(function).__call__


def resolve(annotation: Any, function: Any) -> Any:
    """One annotation at a time, so that each that names something unknown is reported."""
    if annotation is inspect.Parameter.empty:
        return Any
    source = inspect.unwrap(_source(function))
    home = sys.modules.get(getattr(function, "__module__", ""))
    names = getattr(source, "__globals__", {})
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    # A dataclass's __init__ is generated, so its class's module is looked in too.
    return typing.get_type_hints(holder, {**getattr(home, "__dict__", {}), **names}, include_extras=True)[
        "it"
    ]


def members(annotation: Any) -> list[Any]:
    """The alternatives of a union, without `Annotated`."""
    if get_origin(annotation) is Annotated:
        return members(get_args(annotation)[0])
    if get_origin(annotation) in (typing.Union, types.UnionType):
        return [member for each in get_args(annotation) for member in members(each)]
    return [annotation]


def _read(function: Any) -> _Reading:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError, NameError) as error:
        return _Reading(faults=[f"its signature cannot be read ({error}). Wrap it in a function"])
    reading = _Reading()
    reading.description, descriptions, returned = _docstring(function)
    # What a partial has fixed, such as a key, is neither shown nor open to the caller.
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    parameters = []
    for parameter in (each for each in signature.parameters.values() if each.name not in fixed):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            reading.faults.append(f"argument {parameter.name} cannot be passed by name. Drop /, * or **")
        elif parameter.name == "self":
            reading.faults.append("it is a method. Pass an object of its class")
        else:
            try:
                parameter = parameter.replace(annotation=resolve(parameter.annotation, function))
            except Exception as error:
                reading.faults.append(f"argument {parameter.name}: {_unresolved(error)}")
                continue
            if any(kind in members(parameter.annotation) for kind in (ToolContext, BuiltinContext)):
                reading.context_parameter = parameter.name
            else:
                parameters.append(parameter)
    try:
        reading.arguments = Arguments(parameters, descriptions)
    except Exception as error:
        unsupported = [fault for each in parameters if (fault := _unsupported(each))]
        reading.faults += unsupported or [f"its arguments have no schema ({error})"]
    else:
        if list(reading.arguments.schema["properties"]) != [each.name for each in parameters]:
            reading.faults.append("an argument has an alias, or is left out of the schema. Drop that")
    _read_return(signature.return_annotation, function, reading)
    if returned:
        reading.returns["description"] = returned
    return reading


def _unsupported(parameter: inspect.Parameter) -> str | None:
    with contextlib.suppress(Exception):
        Arguments([parameter], {})
        return None
    kind = inspect.formatannotation(parameter.annotation)
    advice = f"Use {_TYPES}"
    if typing.is_typeddict(parameter.annotation):
        advice = "Before Python 3.12, import TypedDict from typing_extensions"
    return f"argument {parameter.name} has the unsupported type {kind}. {advice}"


def _unresolved(error: Exception) -> str:
    return f"its annotation cannot be read ({error}). Import or define the type at the top of the module"


def _read_return(annotation: Any, function: Any, reading: _Reading) -> None:
    if inspect.isasyncgenfunction(_source(function)):
        reading.faults.append("it is an async generator. Return a list")
        return
    try:
        annotation = resolve(annotation, function)
    except Exception as error:
        # pandas is often imported only inside the function.
        if re.fullmatch(r"""['"]?(\w+\.)?DataFrame['"]?""", str(annotation)):
            reading.returns, reading.returns_text = dict(_TABLE), "DataFrame"
        else:
            reading.faults.append(f"the return type: {_unresolved(error)}")
        return
    try:
        options = [_returned(member) for member in members(annotation)]
    except Exception:
        kind = inspect.formatannotation(annotation)
        reading.faults.append(f"it has the unsupported return type {kind}. Use a table, {_TYPES}")
        return
    shared = {name: each for schema in options for name, each in schema.pop("$defs", {}).items()}
    reading.returns = (options[0] if len(options) == 1 else {"anyOf": options}) | (
        {"$defs": shared} if shared else {}
    )
    reading.returns_text = " | ".join("DataFrame" if each == _TABLE else type_text(each) for each in options)


def _returned(kind: Any) -> Schema:
    if is_table_type(kind):
        return dict(_TABLE)
    if getattr(kind, "__module__", "").startswith("numpy"):
        return {}
    return schema_of(TypeAdapter(kind), "serialization")


def _docstring(function: Any) -> tuple[str, dict[str, str], str]:
    """The description, each argument's, and the result's."""
    while isinstance(function, functools.partial) and "__doc__" not in vars(function):
        function = function.func
    texts = [function.__doc__]
    if not inspect.isroutine(function) and not hasattr(function, "__wrapped__"):
        texts.append(getattr(_source(function), "__doc__", None))
    description, returned = "", ""
    arguments: dict[str, str] = {}
    for text in filter(None, texts):
        import docstring_parser

        parsed = docstring_parser.parse(text)
        description = description or parsed.description or ""
        arguments |= {each.arg_name: each.description for each in parsed.params if each.description}
        returned = (parsed.returns and parsed.returns.description) or returned
    return description.strip(), arguments, returned
