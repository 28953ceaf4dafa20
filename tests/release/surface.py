"""The public surface, as one line for each promise.

What a caller must give has a line of its own, so that a new required argument shows as a change.
"""

import dataclasses
import inspect
import json
import typing

from command_reference import parsers
from policy_reference import keys
from prometheus_client.parser import text_string_to_metric_families

import fumehood
from fumehood import events
from fumehood.chains.runner import ChainResult, StepResult
from fumehood.evidence.claims import Claim
from fumehood.models import scripted
from fumehood.policy.caller import Caller
from fumehood.tools.context import ApprovalRequest
from fumehood.tools.registry import Registry
from fumehood_sandbox.guest.tables.columns.options import ColumnOptions
from fumehood_sandbox.guest.tables.layout_options import Layout
from fumehood_sandbox.result import CellError, File, Result

# Callers receive these and never build them, so only their members are promised, and not their names.
RECEIVED = {
    "result": Result,
    "result.error": CellError,
    "file": File,
    "answer": events.Answer,
    "answer.usage": events.Usage,
    "answer.evidence": Claim,
    "approval": ApprovalRequest,
    "caller": Caller,
    "chain_result": ChainResult,
    "chain_result.steps": StepResult,
}
PROTOCOLS = ("__enter__", "__aenter__")


def python():
    for module, prefix in ((fumehood, ""), (scripted, "scripted.")):
        for name in module.__all__:
            yield from _exported(prefix + name, getattr(module, name))
    for name, kind in RECEIVED.items():
        yield from _members(name, kind)
    for kind in typing.get_args(events.Event):
        for name in typing.get_args(typing.get_type_hints(kind)["type"]):
            yield from _members(f"event.{name}", kind)
    for options in (Layout, ColumnOptions):
        yield from (f"load_table({field.name})" for field in dataclasses.fields(options))


def commands():
    for name, parser in parsers().items():
        operands = [action for action in parser._actions if not action.option_strings]
        needed = [each for each in parser._actions if each.option_strings and each.required]
        yield f"{name} requires {sum(each.nargs in (None, '+') for each in operands + needed)}"
        for action in parser._actions:
            for flag in action.option_strings or [f"operand {operands.index(action)}"]:
                default = f", default {action.default!r}" if action.default else ""
                yield f"{name} {flag} takes {1 if action.nargs is None else action.nargs}{default}"
                yield from (f"{name} {flag} may be {choice}" for choice in action.choices or ())


def policy():
    for key in keys():
        yield from (f"{key.name} may be {form}".replace("`", "") for form in key.type.split(" or "))
        yield f"{key.name} by default {key.default}".replace("`", "")


def tools():
    databases = {name: {"url": f"sqlite:///{name}.db", "writable": True} for name in ("shop", "hr")}
    for tool in Registry.load(fumehood.Policy(databases=databases), everything=True).values():
        # Code may pass arguments by position.
        yield from (
            f"{tool.name}({name}) is at {place}" for place, name in enumerate(tool.parameters["properties"])
        )
        yield from _fields(tool.name, tool.parameters, tool.parameters, given=True)


def http(description):
    for path, methods in description["paths"].items():
        for method, route in methods.items():
            name = f"{method.upper()} {path}"
            query = [each for each in route.get("parameters", ()) if each["in"] == "query"]
            schema = {
                "properties": {each["name"]: each["schema"] for each in query},
                "required": [each["name"] for each in query if each["required"]],
            }
            yield from _fields(f"{name} query", schema, description, given=True)
            parts = {status: part for status, part in route["responses"].items() if status < "300"}
            for label, part in {"body": route.get("requestBody", {}), **parts}.items():
                yield from [f"{name} {label}"] if part else []
                for media, content in part.get("content", {}).items():
                    yield f"{name} {label} as {media}"
                    schema = content.get("schema", {})
                    yield from _fields(f"{name} {label}", schema, description, given=label == "body")
            for status, part in route["responses"].items():
                if status not in parts:
                    schema = part.get("content", {}).get("application/json", {}).get("schema", {})
                    yield from _fields("failure", schema, description, given=False)


def mcp(listed):
    for tool in listed:
        yield from _fields(tool.name, tool.input_schema, tool.input_schema, given=True)


def metrics(text):
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            if sample.name.startswith("fumehood_") and not sample.name.endswith("_created"):
                yield f"{sample.name} is a {family.type}"
                yield from (f"{sample.name} by {label}" for label in sample.labels)


def _exported(name, value):
    yield name
    if not inspect.isclass(value):
        yield from _members(name, type(value))
        return
    yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:] if issubclass(base, Exception))
    if inspect.isfunction(value.__init__):
        yield from _signature(name, value.__init__)
    yield from _members(name, value)


def _members(owner, kind):
    if dataclasses.is_dataclass(kind):
        yield from (f"{owner}.{field.name}" for field in dataclasses.fields(kind))
    ours = [each for each in kind.__mro__ if each.__module__.startswith("fumehood")]
    for name in {name for each in ours for name in vars(each)}:
        if name in (*PROTOCOLS, "__call__") or not name.startswith(("_", "model_")):
            member = getattr(kind, name)
            yield f"{owner}.{name}"
            if inspect.isroutine(member) and callable(member) and name not in PROTOCOLS:
                # Overloads name the options that the function itself takes as **options.
                for form in typing.get_overloads(member) or [member]:
                    yield from _signature(f"{owner}.{name}", form)


def _signature(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    needed = [each.name for each in parameters if each.default is each.empty and "VAR" not in each.kind.name]
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    yield f"{name}() {'is async and ' * is_async}requires [{', '.join(needed)}]"
    for place, each in enumerate(parameters):
        yield f"{name}({each.replace(annotation=each.empty)})"
        if "POSITIONAL" in each.kind.name:
            yield f"{name}({each.name}) is at {place}"


def _fields(name, schema, document, *, given):
    """Of a JSON Schema, at any depth. `given` says that the caller writes the value."""
    if reference := schema.get("$ref"):
        schema = document
        for part in reference.split("/")[1:]:
            schema = schema[part]
    for form in schema.get("anyOf", ()):
        yield from _fields(name, form, document, given=given)
    choices = [schema["const"]] if "const" in schema else schema.get("enum", ())
    kinds = [schema["type"]] if "type" in schema else []
    yield from (f"{name} may be {each}" for each in [*map(json.dumps, choices)] or kinds)
    if given and "properties" in schema:
        yield f"{name} requires [{', '.join(sorted(schema.get('required', ())))}]"
    if given and schema.get("default") is not None:
        yield f"{name} by default {json.dumps(schema['default'])}"
    if "items" in schema:
        yield from _fields(f"{name}[]", schema["items"], document, given=given)
    for field, inner in schema.get("properties", {}).items():
        yield from list(_fields(f"{name}.{field}", inner, document, given=given)) or [f"{name}.{field}"]
