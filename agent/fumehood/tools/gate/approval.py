"""What a person is asked, before a call that needs their word."""

import json
import threading
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass, field
from typing import Any

from fumehood.policy.caller import Caller
from fumehood.utils.threads import drawn, resolved

from .failures import Refusal, words_of


@dataclass(frozen=True, kw_only=True)
class ApprovalRequest:
    tool: str
    arguments: dict[str, Any]
    """Validated, as JSON data. It is a copy: changing it changes nothing."""
    description: str
    caller: Caller
    origin: str
    cancelled: threading.Event = field(default_factory=threading.Event, repr=False)
    """Set once nobody waits for the answer."""


Approver = Callable[[ApprovalRequest], bool | Awaitable[bool]]


class NotApproved(Refusal):
    """`answer` is `refused`, `unanswered` or `failed`."""

    def __init__(self, tool: str, answer: str, reason: str) -> None:
        super().__init__(f"{tool} needs a person's approval, {reason}.", f"approval: {answer}")
        self.answer = answer


def ask(approve: Approver | None, request: ApprovalRequest, check: Callable[[], None]) -> None:
    """Returns only if the answer is True. `check` raises to stop waiting."""
    if approve is None:
        reason = "and nobody is there to ask. That takes a terminal, or a program that passes approve="
        raise NotApproved(request.tool, "unanswered", reason)

    def answers() -> Generator[object, None, None]:
        try:
            answer = resolved(approve(request), request.cancelled)
        except BaseException as error:
            reason = f"and asking failed ({type(error).__name__}: {words_of(error)})"
            raise NotApproved(request.tool, "failed", reason) from None
        yield answer

    (answer,) = drawn(answers(), check, request.cancelled)
    # Not any true value: input() gives "no", which is one.
    if answer is not True:
        if answer is False or answer is None:
            raise NotApproved(request.tool, "refused", "which was refused")
        reason = f"and approve= gave a {type(answer).__name__} in place of True or False"
        raise NotApproved(request.tool, "failed", reason)


def describe(arguments: dict[str, object]) -> str:
    """All of them, uncut. Each line has a margin, so that none can pass for the program's own."""
    lines = []
    for name, value in arguments.items():
        if isinstance(value, str) and "\n" in value:
            lines += [f"  {name}:", *(f"    | {line}" for line in value.split("\n"))]
        else:
            lines.append(f"  {name}: {json.dumps(value, ensure_ascii=False)}")
    return "\n".join(map(_visible, lines)) or "  (no arguments)"


def _visible(text: str) -> str:
    """Stricter than `printable`: nothing is dropped, and invisible characters are spelt out too."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def answer_of(failure: BaseException) -> str:
    return failure.answer if isinstance(failure, NotApproved) else "cancelled"
