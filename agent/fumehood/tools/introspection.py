"""Builds a tool's definition from its function's signature, annotations and docstring."""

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

from .arguments import ToolArguments
from .context import BuiltinContext, ToolContext
from .decorator import ToolMark, mark_of
from .definition import Definition
from .schemas import Schema, schema_of, type_text
from .values import is_table_type

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_TABLE: Schema = {
    "type": "object",
    "properties": {
        "columns": {"type": "array", "items": {"type": "string"}},
        "rows": {"type": "array", "items": {"type": "array", "items": {}}},
    },
    "required": ["columns", "rows"],
}
_UNRESOLVED = "its annotation cannot be read ({}). Import or define the type at the top of the module"
_SUPPORTED_TYPES = "text, numbers, dates, enums, lists, dicts, dataclasses or pydantic models"


@dataclass
class _FunctionInfo:
    """What was read from a function. It must not refer to the function, which is its weak cache key."""

    description: str = ""
    arguments: ToolArguments | None = None
    returns: Schema = field(default_factory=dict)
    returns_text: str = "Any"
    context_parameter: str | None = None
    problems: list[str] = field(default_factory=list)


_inspected: weakref.WeakKeyDictionary[Any, dict[bool, _FunctionInfo]] = weakref.WeakKeyDictionary()


def name_of(target: Any) -> str:
    """Return a tool's name: the one given to `@tool`, the function's, or the class's in snake_case."""
    mark = mark_of(target)
    if mark and mark.name is not None:
        return str(mark.name)
    if isinstance(target, functools.partial):
        return name_of(target.func)
    if not isinstance(target, type) and hasattr(target, "__name__"):
        return str(target.__name__)
    kind = target if isinstance(target, type) else type(target)
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", kind.__name__).lower()


def define_tool(function: Callable[..., Any], *, origin: str, offered: bool) -> Definition | list[str]:
    """Return the definition of a tool, or else a list of all its problems."""
    # A partial keeps its function's options. Otherwise `approval` would be lost silently.
    mark = mark_of(function) or mark_of(_underlying_function(function)) or ToolMark()
    name, info = name_of(function), _inspect_cached(function)
    problems = list(info.problems)
    if not _NAME.fullmatch(name) or iskeyword(name):
        problems.append(
            f"the name {name!r} is not usable. Use up to 64 of a-z, 0-9 and _, starting with a letter, "
            'and no Python keyword: @tool(name="...")'
        )
    description = (info.description if mark.description is None else str(mark.description)).strip()
    if not description:
        problems.append('it has no description. Write a docstring, or @tool(description="...")')
    options: dict[str, Any] = {}
    for option in ("timeout", "cache"):
        try:
            given = getattr(mark, option)
            options[option] = None if given is None else parse_duration(given) or None
        except ValueError as error:
            problems.append(f"{option}: {error}")
    for option in ("idempotent", "approval", "sends_data"):
        options[option] = getattr(mark, option)
        if not isinstance(options[option], bool):
            problems.append(f"{option} must be True or False")
    if problems or info.arguments is None:
        return problems
    return Definition(
        name=name,
        description=description,
        arguments=info.arguments,
        returns=info.returns,
        returns_text=info.returns_text,
        function=function,
        context_parameter=info.context_parameter,
        origin=origin,
        offered=offered,
        **options,
    )


def _inspect_cached(function: Any) -> _FunctionInfo:
    """Inspect a function only once. Tools are loaded for every sandbox, and pydantic is slow."""
    key = function.__func__ if inspect.ismethod(function) else function
    if mark_of(type(key)):
        key = type(key)
    try:
        known = _inspected.setdefault(key, {})
    except TypeError:
        return _inspect(function)
    is_bound = inspect.ismethod(function)
    if is_bound not in known:
        known[is_bound] = _inspect(function)
    return known[is_bound]


def _underlying_function(function: Any) -> Any:
    """Return the plain function behind a wrapper, a partial, a class or a callable object."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _underlying_function(function.func)
    if isinstance(function, type):
        return function.__init__  # type: ignore[misc]
    return function if inspect.isroutine(function) else type(function).__call__


def resolve_annotation(annotation: Any, function: Any) -> Any:
    """Evaluate one of a function's annotations, so that each unknown name can be reported separately."""
    if annotation is inspect.Parameter.empty:
        return Any
    source = inspect.unwrap(_underlying_function(function))
    module = sys.modules.get(getattr(function, "__module__", ""))
    # A dataclass's __init__ is generated, so its class's module is searched too.
    names = {**getattr(module, "__dict__", {}), **getattr(source, "__globals__", {})}
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    return typing.get_type_hints(holder, names, include_extras=True)["it"]


def union_members(annotation: Any) -> list[Any]:
    """Return the alternatives of a union, without `Annotated`."""
    if get_origin(annotation) is Annotated:
        return union_members(get_args(annotation)[0])
    if get_origin(annotation) in (typing.Union, types.UnionType):
        return [member for each in get_args(annotation) for member in union_members(each)]
    return [annotation]


def _inspect(function: Any) -> _FunctionInfo:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError, NameError) as error:
        return _FunctionInfo(problems=[f"its signature cannot be read ({error}). Wrap it in a function"])
    info = _FunctionInfo()
    info.description, descriptions, returned = _parse_docstring(function)
    # What a partial has fixed, such as a key, is neither shown nor open to the caller.
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    parameters = []
    for parameter in (each for each in signature.parameters.values() if each.name not in fixed):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            info.problems.append(f"argument {parameter.name} cannot be passed by name. Drop /, * or **")
        elif parameter.name == "self":
            info.problems.append("it is a method. Pass an object of its class")
        else:
            try:
                parameter = parameter.replace(annotation=resolve_annotation(parameter.annotation, function))
            except Exception as error:
                info.problems.append(f"argument {parameter.name}: {_UNRESOLVED.format(error)}")
                continue
            if any(kind in union_members(parameter.annotation) for kind in (ToolContext, BuiltinContext)):
                info.context_parameter = parameter.name
            else:
                parameters.append(parameter)
    try:
        info.arguments = ToolArguments(parameters, descriptions)
    except Exception as error:
        unsupported = [problem for each in parameters if (problem := _unsupported(each))]
        info.problems += unsupported or [f"its arguments have no schema ({error})"]
    else:
        if list(info.arguments.schema["properties"]) != [each.name for each in parameters]:
            info.problems.append("an argument has an alias, or is left out of the schema. Drop that")
    _inspect_return(signature.return_annotation, function, info)
    if returned:
        info.returns["description"] = returned
    return info


def _unsupported(parameter: inspect.Parameter) -> str | None:
    with contextlib.suppress(Exception):
        ToolArguments([parameter], {})
        return None
    kind = inspect.formatannotation(parameter.annotation)
    advice = f"Use {_SUPPORTED_TYPES}"
    if typing.is_typeddict(parameter.annotation):
        advice = "Before Python 3.12, import TypedDict from typing_extensions"
    return f"argument {parameter.name} has the unsupported type {kind}. {advice}"


def _inspect_return(annotation: Any, function: Any, info: _FunctionInfo) -> None:
    if inspect.isasyncgenfunction(_underlying_function(function)):
        info.problems.append("it is an async generator. Return a list")
        return
    try:
        annotation = resolve_annotation(annotation, function)
    except Exception as error:
        # pandas is often imported only inside the function.
        if re.fullmatch(r"""['"]?(\w+\.)?DataFrame['"]?""", str(annotation)):
            info.returns, info.returns_text = dict(_TABLE), "DataFrame"
        else:
            info.problems.append(f"the return type: {_UNRESOLVED.format(error)}")
        return
    try:
        options = [_return_schema(member) for member in union_members(annotation)]
    except Exception:
        kind = inspect.formatannotation(annotation)
        info.problems.append(f"it has the unsupported return type {kind}. Use a table, {_SUPPORTED_TYPES}")
        return
    shared = {name: each for schema in options for name, each in schema.pop("$defs", {}).items()}
    schema = options[0] if len(options) == 1 else {"anyOf": options}
    info.returns = schema | ({"$defs": shared} if shared else {})
    info.returns_text = " | ".join("DataFrame" if each == _TABLE else type_text(each) for each in options)


def _return_schema(kind: Any) -> Schema:
    if is_table_type(kind):
        return dict(_TABLE)
    if getattr(kind, "__module__", "").startswith("numpy"):
        return {}
    return schema_of(TypeAdapter(kind), "serialization")


def _parse_docstring(function: Any) -> tuple[str, dict[str, str], str]:
    """Return the descriptions of the tool, of each argument and of the result."""
    while isinstance(function, functools.partial) and "__doc__" not in vars(function):
        function = function.func
    texts = [function.__doc__]
    if not inspect.isroutine(function) and not hasattr(function, "__wrapped__"):
        texts.append(getattr(_underlying_function(function), "__doc__", None))
    description, returned = "", ""
    arguments: dict[str, str] = {}
    for text in filter(None, texts):
        import docstring_parser

        parsed = docstring_parser.parse(text)
        description = description or parsed.description or ""
        arguments |= {each.arg_name: each.description for each in parsed.params if each.description}
        returned = (parsed.returns and parsed.returns.description) or returned
    return description.strip(), arguments, returned
