"""What the agent yields while it works on a question. Tell events apart by `type`; more may be added."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from pydantic import BaseModel

from fumehood_sandbox.result import CellEvent, File

from .evidence.claims import Claim


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0
    steps: int = 0
    """Replies of the model."""
    estimated: bool = False
    """The endpoint did not count every reply, so some tokens were estimated from the text."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True, kw_only=True)
class Answer:
    text: str
    files: list[File] = field(default_factory=list)
    """Charts and files made for this question. `Agent.download` gives their content."""
    usage: Usage = Usage()
    limit: str | None = None
    """Why the work was cut short, such as `steps`, `tokens` or `time`. The text is then a best effort."""
    unsupported: list[str] = field(default_factory=list)
    """The numbers in the text that no output, question or file profile holds, each once, as written."""
    evidence: list[Claim] = field(default_factory=list)
    """Every number in the text, in order, with where it was found."""
    value: Any = None
    """With `output`, the validated answer, of which `text` is the JSON. None if a limit prevented one."""

    def to_dict(self) -> dict[str, Any]:
        value = self.value.model_dump(mode="json") if isinstance(self.value, BaseModel) else self.value
        return asdict(replace(self, value=value))


@dataclass(frozen=True)
class TextDelta:
    """More of the model's words. They are the answer, unless a call follows them."""

    text: str
    type: Literal["text"] = "text"


@dataclass(frozen=True)
class ReasoningDelta:
    text: str
    type: Literal["reasoning"] = "reasoning"


@dataclass(frozen=True)
class Retrying:
    """The reply so far is void, and the model is asked again."""

    reason: str
    type: Literal["retry"] = "retry"
    again: bool = True
    """False where an earlier answer takes its place instead. That answer's text follows."""


@dataclass(frozen=True)
class Code:
    """A cell starts. Its `stdout`, `stderr` and `display` events follow, then its `result`."""

    code: str
    type: Literal["code"] = "code"


@dataclass(frozen=True)
class ToolUsed:
    """A call other than a cell ended, or a call was too malformed to run."""

    tool: str
    arguments: str
    ok: bool
    output: str
    type: Literal["tool"] = "tool"
    origin: str = "model"
    """`code` for a call that a cell made. Its result went to the cell, so `output` is only ever an error."""


@dataclass(frozen=True)
class Answered:
    """The last event of every question."""

    answer: Answer
    type: Literal["answer"] = "answer"


Event = TextDelta | ReasoningDelta | Retrying | Code | CellEvent | ToolUsed | Answered
