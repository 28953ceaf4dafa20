"""What a saved analysis consists of. It is stored as JSON."""

import ast
import keyword
import unicodedata
import warnings
from collections.abc import Mapping
from datetime import datetime
from typing import Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.guest.layout import is_safe_name

from .figures import names_in
from .parameters import Kind, Value, read_value, resolve

__all__ = ["Definition", "Input", "Parameter", "Part", "Value", "parse_script", "read_definition"]

MAX_SCRIPT_CHARS = 50_000
MAX_REPORT_CHARS = 20_000
MAX_PARAMETERS = 20
MAX_CHOICES = 200
MAX_INPUTS = 50
MAX_COLUMNS = 200
MAX_FIGURES = 100
_MAX_PROBLEMS = 5
_PREDEFINED = ("load_table", "list_tables", "find_files", "read_document", "tools", "display", "print")


class Part(BaseModel):
    """A part of an analysis. A misspelt field is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    @field_validator("*", mode="before")
    @classmethod
    def _check_text(cls, given: object) -> object:
        for text in given if isinstance(given, list | tuple) else [given]:
            if isinstance(text, str) and ("\0" in text or text.encode(errors="ignore").decode() != text):
                raise ValueError("It holds a character that cannot be stored. Remove it.")
        return given


class Parameter(Part):
    """A value that each run may choose. The script finds it in the variable of its name."""

    name: str = Field(max_length=60)
    type: Kind = "text"
    """A month is text such as `2025-12`, and a date text such as `2025-12-31`."""
    default: Value
    """The value that the conversation used."""
    label: str = Field(default="", max_length=100)
    choices: tuple[Value, ...] = Field(default=(), max_length=MAX_CHOICES)
    """The only values allowed, if there are any."""

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        # Python reads a name in NFKC, so any other spelling would never reach the script.
        is_plain = name.isidentifier() and name[0] != "_" and unicodedata.is_normalized("NFKC", name)
        if not is_plain or keyword.iskeyword(name) or name in _PREDEFINED:
            raise ValueError(f"{name!r} cannot name a parameter. Use a free Python name, such as month.")
        return name

    @field_validator("default", "choices")
    @classmethod
    def _normalize(cls, given: object, info: ValidationInfo) -> object:
        kind = info.data.get("type", "text")
        if isinstance(given, tuple):
            return tuple(read_value(kind, each) for each in given)
        return read_value(kind, given)

    @model_validator(mode="after")
    def _check_default(self) -> Self:
        if self.choices and self.default not in self.choices:
            raise ValueError(f"The default of {self.name} is not among its choices.")
        return self

    def read(self, given: object, now: datetime) -> Value:
        """Return the value that the script gets for what a person typed."""
        try:
            value = read_value(self.type, given)
        except ValueError as error:
            raise UsageError(f"The parameter {self.name} is not valid. {error}") from None
        choices = [resolve(self.type, each, now) for each in self.choices]
        if (value := resolve(self.type, value, now)) in choices or not choices:
            return value
        if len(alike := [each for each in choices if str(each).casefold() == str(value).casefold()]) == 1:
            return alike[0]
        listed = ", ".join(map(str, choices))
        raise UsageError(f"The parameter {self.name} must be one of: {listed:.500}.")


class Input(Part):
    """A file that the script reads under this name."""

    name: str
    columns: tuple[str, ...] = Field(default=(), max_length=MAX_COLUMNS)
    """The columns that the script depends on."""

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if not is_safe_name(self.name):
            raise ValueError(f"{self.name!r:.100} cannot name an input. Use a name such as sales.csv.")
        if any(len(column) > 1000 for column in self.columns):
            raise ValueError("The name of a column may have 1,000 characters.")
        return self


class Definition(Part):
    """A script, with what it needs and the report that it fills in."""

    script: str = Field(max_length=MAX_SCRIPT_CHARS)
    parameters: tuple[Parameter, ...] = Field(default=(), max_length=MAX_PARAMETERS)
    inputs: tuple[Input, ...] = Field(default=(), max_length=MAX_INPUTS)
    report: str = Field(max_length=MAX_REPORT_CHARS)
    """Markdown in which `{name}` or `{name:,.2f}` stands for a parameter or a variable of the script."""

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        for names in ([each.name for each in self.parameters], [each.name for each in self.inputs]):
            if twice := next((name for name in names if names.count(name) > 1), None):
                raise ValueError(f"{twice} is listed twice. Remove one.")
        if not 0 < len(self.figures) <= MAX_FIGURES:
            raise ValueError(f"The report must name 1 to {MAX_FIGURES} variables of the script, in braces.")
        tree = parse_script(self.script)
        for parameter in self.parameters:
            _check_use(tree, parameter.name)
        return self

    @property
    def figures(self) -> tuple[str, ...]:
        """The variables of the script that the report names."""
        parameters = {each.name for each in self.parameters}
        return tuple(name for name in names_in(self.report) if name not in parameters)

    def values(
        self, given: Mapping[str, object] | None = None, now: datetime | None = None
    ) -> dict[str, Value]:
        """Return the value of every parameter. `now` decides what `last-month` and the like stand for."""
        given, names = given or {}, [each.name for each in self.parameters]
        for name in given:
            if name not in names:
                known = f"Its parameters are: {', '.join(names)}." if names else "It takes none."
                raise UsageError(f"This analysis has no parameter {name!r:.100}. {known}")
        now = now or datetime.now()
        return {each.name: each.read(given.get(each.name, each.default), now) for each in self.parameters}


def read_definition(data: object) -> Definition:
    """Return the definition that JSON data describes, or raise a `UsageError` that says what is wrong."""
    try:
        return Definition.model_validate(data)
    except ValidationError as error:
        sentences = []
        for problem in error.errors()[:_MAX_PROBLEMS]:
            place, text = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
            sentences.append(f"{place:.100}: {text.rstrip('.')}." if place else text)
        raise UsageError(" ".join(sentences)) from None


def parse_script(script: str) -> ast.Module:
    """Return a script's syntax tree, which runs none of it. Raises ValueError with the cause."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(script)
    except SyntaxError as error:
        raise ValueError(f"Line {error.lineno} of the script is not plain Python: {error.msg}.") from None
    except (RecursionError, MemoryError):
        raise ValueError("The script is nested too deeply. Split its longest expression.") from None


def _check_use(tree: ast.Module, name: str) -> None:
    """Refuse a script that ignores a parameter, since every run would then give the first run's figures."""
    in_query = f"@{name}"  # As `DataFrame.query` names a variable.

    def reads(part: ast.AST) -> bool:
        return any(
            (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load))
            or (isinstance(node, ast.Constant) and isinstance(node.value, str) and in_query in node.value)
            for node in ast.walk(part)
        )

    for statement in tree.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and not reads(statement):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            parts = (node for target in targets for node in ast.walk(target))
            if any(isinstance(node, ast.Name) and node.id == name for node in parts):
                raise ValueError(
                    f"Line {statement.lineno} of the script overwrites the parameter {name}. "
                    "Remove that line, since each run sets it."
                )
    if not reads(tree):
        raise ValueError(f"The script never uses the parameter {name}. Use it in place of the fixed value.")
