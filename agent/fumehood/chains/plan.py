"""Parses a chain, and finds the problems that do not depend on a policy."""

import inspect
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from keyword import iskeyword
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError

from fumehood.policy.file import describe_problems
from fumehood.tools.arguments import ToolArguments
from fumehood_sandbox.errors import FileError, UsageError
from fumehood_sandbox.files.inputs import PathLike
from fumehood_sandbox.policy import Section, Text

from .expressions import Expression, ExpressionError

MAX_BYTES = 2**20
MAX_STEPS = 1000
_TYPES = {"string": str, "integer": int, "number": int | float, "boolean": bool, "list": list, "table": dict}
_NAME_RULE = "a name has letters, digits and _, starts with a letter, and is no Python keyword"
_S = TypeVar("_S", bound=Section)


class ChainError(UsageError):
    """A chain cannot run. The message lists every problem."""

    def __init__(self, title: str, problems: list[str]) -> None:
        super().__init__("\n".join([f"{title} cannot run:", *(f"  {problem}" for problem in problems)]))


class _InputSection(Section):
    """One input, as a chain declares it."""

    type: Literal["string", "integer", "number", "boolean", "list", "table"] | None = None
    default: Any = None
    description: str = ""


class _StepSection(Section):
    """One step, as a chain declares it."""

    tool: Text
    name: Text | None = None
    arguments: dict[str, Any] = Field(default_factory=dict)
    computed: dict[str, Text] = Field(default_factory=dict)
    when: Text | None = None
    on_error: Literal["stop", "continue"] = "stop"


class _ChainFile(Section):
    """The top level of a chain's TOML file."""

    version: Literal[1]
    description: str = ""
    inputs: Any = None
    steps: Any = None


@dataclass
class Step:
    """One parsed step of a chain."""

    name: str
    tool: str
    arguments: dict[str, Any]
    stops: bool
    """Whether the step's failure ends the chain."""
    computed_names: set[str]
    """The keys of `computed`, and also those whose expression is invalid."""
    computed: dict[str, Expression] = field(default_factory=dict)
    when: Expression | None = None


class Plan:
    """A parsed chain: its inputs, its steps, and the problems found in them."""

    def __init__(self, steps: Any, inputs: Any, problems: list[str], title: str = "The chain") -> None:
        """Add to `problems`, and keep the valid parts, so that the policy's problems can be listed too."""
        self.problems, self.title = problems, title
        self.steps: list[Step] = []
        if not isinstance(inputs, Mapping):
            problems.append("inputs: must be a section, with a line like count = { default = 3 } for each")
            inputs = {}
        self.inputs = ToolArguments(list(self._parameters(inputs)), {})
        if not isinstance(steps, list | tuple) or not 0 < len(steps) <= MAX_STEPS:
            problems.append(f"steps: must be a list of 1 to {MAX_STEPS:,} steps, each under [[steps]]")
            return
        names = [_name_of(step, number) for number, step in enumerate(steps, 1)]
        for at, (name, written) in enumerate(zip(names, steps, strict=True)):
            if name in names[:at]:
                problems.append(f'step {at + 1}: an earlier step is named {name} too. Give it name = "..."')
            if step := _validate(_StepSection, written, f"step {name}", problems):
                if step.name and not is_name(name):
                    problems.append(f"step {name}: {_NAME_RULE}")
                self._add(name, step, {"inputs": inputs, "earlier": names[:at], "later": names})

    def _parameters(self, inputs: Mapping[str, Any]) -> Iterator[inspect.Parameter]:
        for name, written in inputs.items():
            if not is_name(name):
                self.problems.append(f"input {name}: {_NAME_RULE}")
                continue
            parameter = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=Any)
            if (declared := _validate(_InputSection, written, f"input {name}", self.problems)) is None:
                yield parameter.replace(default=None)
                continue
            implied = (kind for kind in _TYPES.values() if _is_a(declared.default, kind))
            kind = _TYPES[declared.type] if declared.type else next(implied, str)
            parameter = parameter.replace(annotation=kind)
            if declared.default is not None:
                read, problems = ToolArguments([parameter], {}).read({name: declared.default})
                self.problems += [f"input {name}: the default of {problem}" for problem in problems]
                parameter = parameter.replace(default=read.get(name))
            yield parameter

    def _add(self, name: str, written: _StepSection, scope: dict[str, Any]) -> None:
        def read(key: str, text: str) -> Expression | None:
            try:
                return Expression(text, **scope)
            except ExpressionError as error:
                self.problems.append(f"step {name}: {key}: {error}")
                return None

        step = Step(name, written.tool, written.arguments, written.on_error == "stop", set(written.computed))
        step.when = read("when", written.when) if written.when else None
        for key, text in written.computed.items():
            if key in written.arguments:
                self.problems.append(f"step {name}: {key} is in both arguments and computed. Keep one")
            if expression := read(f"computed.{key}", text):
                step.computed[key] = expression
        self.steps.append(step)


def is_name(name: object) -> bool:
    """Return whether `name` can name an input, a step or a variable."""
    # Python reads an expression's names in NFKC.
    is_readable = isinstance(name, str) and name.isidentifier() and unicodedata.is_normalized("NFKC", name)
    return is_readable and not iskeyword(str(name)) and not str(name).startswith("_")


def _is_a(value: Any, kind: Any) -> bool:
    return isinstance(value, kind) and isinstance(value, bool) == (kind is bool)


def _name_of(step: Any, number: int) -> str:
    return str((isinstance(step, Mapping) and (step.get("name") or step.get("tool"))) or number)


def _validate(model: type[_S], written: Any, label: str, problems: list[str]) -> _S | None:
    if not isinstance(written, Mapping):
        problems.append(f"{label}: must be a table, with keys among {', '.join(model.model_fields)}")
        return None
    try:
        return model.model_validate(dict(written))
    except ValidationError as error:
        for key, problem in describe_problems(error, model).items():
            text = problem.replace("Field required", "is missing")
            problems.append(": ".join(filter(None, [label, key, text])))
        return None


def read_plan(file_name: PathLike) -> Plan:
    """Parse a chain's TOML file. Only an unreadable file or an unknown version raises."""
    path, title = Path(file_name).expanduser(), f"The chain {file_name}"
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise FileError(f"{path} is over 1 MiB, too large for a chain. Is it the right file?")
        written = tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise FileError(f"Cannot read the chain {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise FileError(f"The chain {path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise FileError(f"The chain {path} is not valid TOML: {error}. Text needs straight quotes.") from None
    except RecursionError:
        raise FileError(f"The chain {path} nests too deeply. Is it the right file?") from None
    problems = [] if "version" in written else ["version: is missing. Start the file with version = 1"]
    _validate(_ChainFile, {"version": 1} | written, "", problems)
    if written.get("version", 1) != 1:
        raise ChainError(title, [problem for problem in problems if problem.startswith("version")])
    return Plan(written.get("steps"), written.get("inputs", {}), problems, title)
