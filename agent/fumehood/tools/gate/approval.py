"""Asks a person to approve a call, and shows them its arguments."""

import json
from collections.abc import Generator
from concurrent.futures import CancelledError

from fumehood.utils.threads import iterate_in_thread, resolved

from ..context import ApprovalRequest, Approver
from .call import CallDenied, cancelled_failure, message_of


class NotApproved(CallDenied):
    """A call did not get its approval. Its `answer` is `refused`, `unanswered` or `failed`."""

    def __init__(self, tool: str, answer: str, reason: str) -> None:
        super().__init__(f"{tool} needs a person's approval, {reason}.", f"approval: {answer}")
        self.answer = answer


def ask(approve: Approver | None, request: ApprovalRequest) -> None:
    """Ask for approval, and raise a `Failure` unless the answer is True."""
    if approve is None:
        reason = "and nobody is there to ask. That takes a terminal, or a program that passes approve="
        raise NotApproved(request.tool, "unanswered", reason)

    def answers() -> Generator[object, None, None]:
        try:
            answer = resolved(approve(request), request.cancelled)
        except BaseException as error:
            reason = f"and asking failed ({type(error).__name__}: {message_of(error)})"
            raise NotApproved(request.tool, "failed", reason) from None
        yield answer

    try:
        (answer,) = iterate_in_thread(answers(), request.cancelled)
    except CancelledError:
        raise cancelled_failure(request.tool) from None
    if answer is False or answer is None:
        raise NotApproved(request.tool, "refused", "which was refused")
    if answer is not True:  # Not any true value: input() gives "no", which is one.
        reason = f"and approve= gave a {type(answer).__name__} in place of True or False"
        raise NotApproved(request.tool, "failed", reason)


def describe(arguments: dict[str, object]) -> str:
    """Return all the arguments, uncut. Each line is indented, so that none can pass for the program's own."""
    lines = []
    for name, value in arguments.items():
        if isinstance(value, str) and "\n" in value:
            lines += [f"  {name}:", *(f"    | {line}" for line in value.split("\n"))]
        else:
            lines.append(f"  {name}: {json.dumps(value, ensure_ascii=False)}")
    return "\n".join(map(_visible, lines)) or "  (no arguments)"


def _visible(text: str) -> str:
    """Escape every character that is not printable. Unlike `printable`, it drops none."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
