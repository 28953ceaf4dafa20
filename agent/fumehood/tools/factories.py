"""Calls a factory or a tool class with the dependencies that it asks for."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ValidationError

from fumehood.policy import Policy
from fumehood.policy.file import describe_problems
from fumehood_sandbox.errors import UsageError

from .introspection import members, name_of, resolve


def build(factory: Callable[..., Any], policy: Policy) -> Any:
    if inspect.iscoroutinefunction(factory):
        raise UsageError("a factory cannot be async. Its tools can")
    dependencies: dict[str, Any] = {}
    for name, parameter in inspect.signature(factory).parameters.items():
        try:
            kinds = members(resolve(parameter.annotation, factory))
        except NameError:
            kinds = []
        if name == "policy" or Policy in kinds:
            dependencies[name] = policy
        elif name == "settings":
            dependencies[name] = _settings(name_of(factory), kinds, policy)
        elif parameter.default is parameter.empty and not str(parameter).startswith("*"):
            raise UsageError(
                f"nothing supplies its argument {name}. It can take `policy` and `settings`; "
                "for anything else, build it yourself and pass the result in tools="
            )
    return factory(**dependencies)


def _settings(name: str, kinds: list[Any], policy: Policy) -> Any:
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
