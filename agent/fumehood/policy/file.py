"""Reads a policy file, and describes its problems key by key."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from fumehood_sandbox.errors import PolicyError

Key = tuple[str | int, ...]

_MAX_BYTES = 2**20
_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")
_MESSAGES = {
    "tuple_type": 'must be a list, like ["a", "b"]',
    "model_type": "must be a section, with its keys below a [heading]",
    "dict_type": "must be a section, with its keys below a [heading]",
    "missing": "is required",
    "invalid-json-value": "must be text, a number, true or false, a list or a table; put a date in quotes",
    "recursion_loop": "nests too deeply",
    "int_type": "must be a whole number, without quotes",
    "float_type": "must be a number, without quotes",
    "bool_type": "must be true or false, without quotes",
    "string_type": "must be text, in quotes",
    "string_too_short": "must not be empty",
}


def read_policy_file(path: Path) -> tuple[dict[str, Any], dict[Key, list[str]], dict[str, str]]:
    """Parse a TOML file and fill in each `${NAME}`, or raise PolicyError.

    Return its sections, what the environment gave each key, and a problem for each variable that is not set.
    """
    variables: dict[Key, list[str]] = {}
    problems = {}

    def fill(key: Key, match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if escaped:
            return match[0][1:]
        if name not in os.environ:
            problems[dotted(key)] = f"the environment variable {name} is not set"
            return match[0]
        variables.setdefault(key, []).append(os.environ[name])
        return os.environ[name]

    def expand(value: Any, key: Key) -> Any:
        if isinstance(value, dict):
            return {name: expand(item, (*key, name)) for name, item in value.items()}
        if isinstance(value, list):
            return [expand(item, (*key, index)) for index, item in enumerate(value)]
        return _VARIABLE.sub(lambda match: fill(key, match), value) if isinstance(value, str) else value

    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise PolicyError(f"{path} is over 1 MiB, too large for a policy. Is it the right file?")
        return expand(tomllib.loads(content.decode("utf-8-sig")), ()), variables, problems
    except OSError as error:
        raise PolicyError(f"Cannot read the policy {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise PolicyError(f"The policy {path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise PolicyError(
            f"The policy {path} is not valid TOML: {error}. Text needs straight quotes, as in "
            "memory = \"2GiB\", and a Windows path single ones, as in 'C:\\data'."
        ) from None
    except RecursionError:
        raise PolicyError(f"The policy {path} nests too deeply. Is it the right file?") from None


def without_invalid_keys(sections: dict[str, Any], error: ValidationError) -> dict[str, Any]:
    """Return the sections without the keys that `error` names, so that the rest can be checked."""
    invalid = {each["loc"][:-1] if each["type"] == "missing" else each["loc"] for each in error.errors()}
    parents = {key[:length] for key in invalid for length in range(len(key))}

    def kept(table: dict[str, Any], at: Key) -> Iterator[tuple[str, Any]]:
        for name, value in table.items():
            key = (*at, name)
            if key not in invalid and key not in parents:
                yield name, value
            elif key not in invalid and isinstance(value, dict):
                yield name, dict(kept(value, key))

    rest = dict(kept(sections, ()))
    return {} if rest == sections else rest


def describe_problems(error: ValidationError, schema: type[BaseModel]) -> dict[str, str]:
    """Return a plain message for each dotted key that failed validation."""
    problems = {}
    for problem in error.errors():
        key = dotted(problem["loc"]).removesuffix(".[key]")
        if problem["type"] == "extra_forbidden":
            problems[key] = _unknown_key(problem["loc"], schema)
        elif key == "version":
            problems[key] = "this release reads version = 1; a later version needs a newer fumehood"
        else:
            message = problem["msg"].removeprefix("Value error, ").replace("Input should", "must", 1)
            problems[key or "policy"] = _MESSAGES.get(problem["type"], message)
    return problems


def dotted(key: Key, max_name: int | None = None) -> str:
    """Write a key as `lines[0].price`, cutting each name to `max_name` characters."""
    parts = (f"[{part}]" if isinstance(part, int) else f".{str(part)[:max_name]}" for part in key)
    return "".join(parts).removeprefix(".")


def _unknown_key(key: Key, schema: type[BaseModel]) -> str:
    *section, name = map(str, key)
    known = list(_keys(schema, (), section))
    siblings = [other[-1] for other in known if list(other[:-1]) == section]
    elsewhere = [dotted(other) for other in known if other[-1] == name.lower()]
    if section[:1] == ["roles"]:
        elsewhere = [other for other in elsewhere if other.startswith("roles.")]
    close = difflib.get_close_matches(name.lower(), siblings, n=1, cutoff=0.7)
    if guess := [dotted((*section, sibling)) for sibling in close] or elsewhere:
        return f"unknown key; did you mean {' or '.join(guess)}?"
    return f"unknown key; the keys here are {', '.join(siblings)}"


def _keys(schema: type[BaseModel], prefix: tuple[str, ...], near: list[str]) -> Iterator[tuple[str, ...]]:
    """Yield every key of the schema. Where the operator names a table, the name is taken from `near`."""
    for name, declared in schema.model_fields.items():
        key, kind = (*prefix, name), declared.annotation
        yield key
        if get_origin(kind) is dict and len(near) > len(key) and tuple(near[: len(key)]) == key:
            key, kind = tuple(near[: len(key) + 1]), get_args(kind)[1]
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from _keys(kind, key, near)
