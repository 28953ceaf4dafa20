"""What a saved analysis consists of. It is stored as JSON."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Value = str | int | float | bool


class Part(BaseModel):
    """A part of an analysis. A misspelt field is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class Parameter(Part):
    """A value that each run may choose. The script finds it in the variable of its name."""

    name: str
    type: Literal["text", "number", "integer", "month", "date", "boolean"] = "text"
    """A month is text such as `2025-12`, and a date text such as `2025-12-31`."""
    default: Value
    """The value that the conversation used."""
    label: str = ""
    choices: tuple[Value, ...] = ()
    """The only values allowed, if there are any."""


class Input(Part):
    """A file that the script reads under this name."""

    name: str
    columns: tuple[str, ...] = ()
    """The columns that the script depends on."""


class Definition(Part):
    """A script, with what it needs and the report that it fills in."""

    script: str
    parameters: tuple[Parameter, ...] = ()
    inputs: tuple[Input, ...] = ()
    report: str
    """Markdown in which `{name}` or `{name:,.2f}` stands for a parameter or a variable of the script."""
