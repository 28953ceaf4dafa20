"""Decides what a model may read of results, under the policy's `[privacy]`. No other module does.

With `share = "schema"`, values are withheld. Code chooses every word of its result, even an exception's name.
So nothing is copied from there: each part is taken from a fixed list, or from what the model itself wrote.
"""

import builtins
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fumehood.policy import Policy
from fumehood.policy.sections.gate import SCHEMA_TOOLS
from fumehood.utils.markdown import block
from fumehood_sandbox.guest import guides
from fumehood_sandbox.result import MODEL_BUDGET, Result

from .redaction import Redactor

if TYPE_CHECKING:
    from fumehood.tools.definition import Definition
    from fumehood.tools.result import ToolResult

_LIBRARY_ERRORS = (
    *("ParserError", "EmptyDataError", "MergeError", "IndexingError", "InvalidIndexError", "DateParseError"),
    *("OutOfBoundsDatetime", "IntCastingNaNError", "UFuncTypeError", "LinAlgError", "JSONDecodeError"),
    *("BinderException", "CatalogException", "ConversionException", "ParserException", "ArrowInvalid"),
    *("CalledProcessError", "ToolError", "ToolDenied", "Restricted", "TableError", "Denied", "Crash"),
)
_ERRORS = frozenset(
    [*_LIBRARY_ERRORS, *(name for name, kind in vars(builtins).items() if type(kind) is type)]
)
_PLACE = re.compile(r'File "<cell (\d{1,9})>", line (\d{1,9})')
_STATES = {
    "rolled_back": "The variables are as they were before.",
    "lost": "All variables and imports are gone.",
}


def withholds_values(policy: Policy) -> bool:
    """Return whether a model may see only the schema of the data, and no value, output or chart."""
    return policy.privacy.share == "schema"


def may_send_pictures(policy: Policy) -> bool:
    """Return whether a model may be sent pictures.

    Redaction cannot reach into a picture. By setting `model.vision`, the operator has accepted that.
    """
    return not withholds_values(policy) and (not policy.privacy.redact or policy.model.vision)


def withholds_results_of(policy: Policy, tool: "Definition") -> bool:
    """Return whether the results of this tool go to the user alone."""
    return withholds_values(policy) and not tool.traits.only_echoes and not _is_schema_tool(tool)


def arguments_for(policy: Policy, tool: "Definition | None", arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of a model's call, changed where needed to keep values out of its result."""
    if tool and withholds_values(policy) and _is_schema_tool(tool):
        return {**arguments, **SCHEMA_TOOLS[tool.name]}
    return dict(arguments)


def replacement_for(policy: Policy, tool: "Definition | None", result: "ToolResult") -> str | None:
    """Return what a model reads in place of its call's result, or None if it may read the result."""
    if not withholds_values(policy) or (tool and _is_schema_tool(tool) and result.ok):
        return None
    # These can only repeat what the model itself wrote.
    if tool is None or tool.traits.only_echoes or (tool.is_builtin and result.outcome == "invalid"):
        return None
    if result.ok:
        return "[ok] The result went to the user, and is hidden from you."
    return f"[error] The call ended as: {result.outcome}. Its message is hidden from you."


def protect(policy: Policy, redactor: Redactor, result: Result, code: str, number: int) -> Result:
    """Return a cell's result with a `for_model` that obeys the policy. The caller still sees its fields."""
    if withholds_values(policy):
        shared = Result(status="ok", text=_describe_cell(result, code, number))
    elif not redactor.active or (shared := redactor.result(result)) == result:
        return result
    return _ProtectedResult(**vars(result), _shared=shared)


def shown_to_user(result: Result) -> str:
    """Return what a cell printed and showed, as text."""
    shown = (item for item in result.outputs if item.type == "text" or item.type == "table")
    texts = (item.text.rstrip() for item in shown if item.type == "table" or item.stream != "stderr")
    return "\n".join(filter(None, texts))


def with_results(answer: str, results: list[str]) -> str:
    """Return the answer, followed by the outputs that the model could not read, each as a code block."""
    return "\n\n".join(filter(None, [answer, *map(block, filter(str.strip, results))]))


@dataclass(frozen=True, kw_only=True)
class _ProtectedResult(Result):
    """A result of which a model reads another version."""

    _shared: Result = field(repr=False)

    def for_model(self, *, max_chars: int = MODEL_BUDGET) -> str:
        return self._shared.for_model(max_chars=max_chars)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_dict().items() if name != "_shared"}


def _is_schema_tool(tool: "Definition") -> bool:
    return tool.is_builtin and tool.name in SCHEMA_TOOLS


def _describe_cell(result: Result, code: str, number: int) -> str:
    lines = ["[ok] Any output went to the user, and is hidden from you."]
    if result.error:
        name = result.error.name if result.error.name in _ERRORS else "An exception"
        places = [int(line) for cell, line in _PLACE.findall(result.error.traceback) if int(cell) == number]
        where = f" at line {places[-1]}" if places and 0 < places[-1] <= code.count("\n") + 1 else ""
        lines = [f"[{result.status}] {name}{where}. Its message and any output are hidden from you."]
    if result.files:
        named = [file.name for file in result.files if re.search(f"['\"/]{re.escape(file.name)}['\"]", code)]
        others = ["others"] if len(named) < len(result.files) else []
        lines.append(f"[files written] {', '.join(named + others)}")
    return "\n".join(filter(None, [*lines, _STATES.get(result.state), *guides.asked_for(code)]))
