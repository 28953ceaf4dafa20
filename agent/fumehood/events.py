"""The answer to a question, and the events on the way to it. Tell events apart by `type`; more may come."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from pydantic import BaseModel

from fumehood_sandbox.result import CellEvent, File

from .evidence.claims import Claim, Flag
from .evidence.comparison import Check


@dataclass(frozen=True)
class Usage:
    """What a question took: the tokens sent to the model (input), the tokens it wrote (output), and steps."""

    input_tokens: int = 0
    output_tokens: int = 0
    steps: int = 0
    """How many replies the model gave."""
    estimated: bool = False
    """Whether some tokens were estimated from the text, because the endpoint did not count them."""

    @property
    def total_tokens(self) -> int:
        """The sum of the input and output tokens."""
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True)
class GivenNote:
    """One version of a project's note that the model was given."""

    id: str
    title: str
    version: int


@dataclass(frozen=True)
class ProposedNote:
    """A note that the model proposes for the project. It is not saved unless a person saves it."""

    title: str
    text: str


@dataclass(frozen=True, kw_only=True)
class Answer:
    """The agent's answer to one question, with its files and the evidence for its numbers."""

    text: str
    """The answer in Markdown, or in JSON if an `output` type was given."""
    files: list[File] = field(default_factory=list)
    """Charts and files made for this question. `Agent.download` gives their content."""
    usage: Usage = Usage()
    """The tokens and steps that this question took."""
    limit: str | None = None
    """Why the work was cut short, such as `steps`, `tokens` or `time`. The text is then a best effort."""
    unsupported: list[str] = field(default_factory=list)
    """The numbers that the evidence does not support, each once, as written. `flags` says why."""
    evidence: list[Claim] = field(default_factory=list)
    """Every number in the text, in order, with where it was found."""
    value: Any = None
    """With `output`, the validated answer, of which `text` is the JSON. None if a limit prevented one."""
    flags: list[Flag] = field(default_factory=list)
    """The unsupported numbers of the text, and those that the model typed into its documents and charts."""
    notes: list[str] = field(default_factory=list)
    """What is missing or may differ since the conversation was resumed, and any failure to save its state."""
    stopped_by: str | None = None
    """With the limit `cancelled`, who or what stopped it, such as `user`, `disconnect` or `shutdown`."""
    given_notes: list[GivenNote] = field(default_factory=list)
    """The project's notes that the model had for this answer."""
    proposed_notes: list[ProposedNote] = field(default_factory=list)
    """The notes that the model proposes for the project. They are not part of the text."""

    def to_dict(self) -> dict[str, Any]:
        """Return the answer as JSON data."""
        value = self.value.model_dump(mode="json") if isinstance(self.value, BaseModel) else self.value
        return asdict(replace(self, value=value))


@dataclass(frozen=True)
class TextDelta:
    """The model wrote more `text`. It is part of the answer, unless a tool call follows it."""

    text: str
    type: Literal["text"] = "text"


@dataclass(frozen=True)
class ReasoningDelta:
    """The model wrote more `text` of its reasoning, which is not part of the answer."""

    text: str
    type: Literal["reasoning"] = "reasoning"


@dataclass(frozen=True)
class Retrying:
    """The reply so far is discarded for this `reason`, and the model is asked again."""

    reason: str
    type: Literal["retry"] = "retry"
    again: bool = True
    """False if the model is not asked again, and the text of an earlier answer follows instead."""


@dataclass(frozen=True)
class Code:
    """A cell starts with this `code`. Its `stdout`, `stderr` and `display` events follow, then `result`."""

    code: str
    type: Literal["code"] = "code"


@dataclass(frozen=True)
class ToolUsed:
    """A call of the named `tool` has ended, or was too malformed to run. Cells have their own events."""

    tool: str
    arguments: str
    """The arguments, as JSON text."""
    ok: bool
    output: str
    """The result as text if the call is `ok`, and otherwise the error."""
    type: Literal["tool"] = "tool"
    origin: str = "model"
    """`model`, or `code` for a cell's call. The cell got that result, so `output` is empty or an error."""


@dataclass(frozen=True)
class Answered:
    """The `answer` is complete. This is the last event of every question."""

    answer: Answer
    type: Literal["answer"] = "answer"


@dataclass(frozen=True)
class Checked:
    """The `check` of an answer is complete. This is the last event of every check."""

    check: Check
    type: Literal["check"] = "check"


Event = TextDelta | ReasoningDelta | Retrying | Code | CellEvent | ToolUsed | Answered
