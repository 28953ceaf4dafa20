"""Branches a stored conversation, and finds the turn that a check is about. Neither needs a sandbox."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from fumehood.audit import AuditTrail
from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.store.conversation import Conversation, NotStoredError
from fumehood.store.memory import MemoryWriter
from fumehood.store.store import ConversationStore, temporary_store
from fumehood_sandbox.errors import UsageError

from .recorder import Recorder
from .replay.policy import policy_for


@dataclass(frozen=True)
class BranchPoint:
    """Where a branch leaves its conversation."""

    turns: int
    """How many turns it takes over."""
    with_waiting: bool
    """Whether it takes the files that were attached for the next turn too."""


def branch_point(conversation: Conversation, turn: object, before: object, *, running: bool) -> BranchPoint:
    """Return the point after `turn`, ahead of `before`, or by default after the last turn that has ended."""
    turns = conversation.turns
    if turn is not None and before is not None:
        raise UsageError("Give either turn or before, not both.")
    if not turns:
        raise UsageError("There is nothing to branch from yet. Ask a question or run a cell first.")
    for name, index in (("turn", turn), ("before", before)):
        if index is not None and not (type(index) is int and 0 <= index < len(turns)):
            raise UsageError(f"{name} must be a whole number from 0 to {len(turns) - 1}, not {index!r:.60}.")
    ended = len(turns) - (running and not turns[-1].has_ended)
    if turn == ended:
        raise UsageError(f"Turn {turn} is still running. Wait for it, or branch before it.")
    if isinstance(turn, int):
        return BranchPoint(turn + 1, with_waiting=False)
    return BranchPoint(before if isinstance(before, int) else ended, with_waiting=True)


def branch(
    store: ConversationStore,
    conversation: Conversation,
    policy: Policy,
    audit: AuditTrail,
    *,
    turn: int | None = None,
    before: int | None = None,
    room: int | None = None,
    running: bool = False,
    owner: Caller | None = None,
) -> str:
    """Store a branch of a conversation, and return its id. With `owner`, it is that caller's copy.

    `room` is what is left of the caller's storage quota. `running` says that the conversation is at work.
    """
    policy_for(conversation, policy)
    point = branch_point(conversation, turn, before, running=running)
    with branching(store, conversation, point, audit, room=room, owner=owner) as id:
        return id


@contextlib.contextmanager
def branching(
    store: ConversationStore,
    conversation: Conversation,
    point: BranchPoint,
    audit: AuditTrail,
    *,
    room: int | None = None,
    owner: Caller | None = None,
    is_temporary: bool = False,
) -> Iterator[str]:
    """Store and audit a branch, and provide its id. If the block fails, the branch is deleted."""
    with store.branching(
        conversation, point.turns, with_waiting=point.with_waiting, room=room, owner=owner
    ) as id:
        audit.record(
            "branch", conversation=id, source=conversation.id, turns=point.turns, stored=not is_temporary
        )
        yield id


@contextlib.contextmanager
def as_stored(store: ConversationStore, recorder: Recorder) -> Iterator[Conversation]:
    """Provide an active conversation as it is recorded. One in memory is on the disk during the block."""
    recorder.wait_for_hashes()
    if (writer := recorder.writer).is_broken:
        raise NotStoredError("Some of this conversation could not be stored. Resume it, or start anew.")
    if not recorder.turns:
        yield Conversation(id=writer.id, created="", updated="", folder=writer.folder)
    elif isinstance(writer, MemoryWriter):
        with temporary_store() as temporary:
            yield temporary.take(writer, recorder.turns)
    else:
        yield store.load(writer.id)


def checkable_turn(conversation: Conversation) -> int:
    """Return the index of the last question, or raise a `UsageError` if it has no answer to check."""
    asked = [index for index, turn in enumerate(conversation.turns) if turn.author != "user"]
    if not asked:
        raise UsageError("There is no answer to check yet. Ask a question first.")
    if not (answer := conversation.turns[asked[-1]].answer) or answer.limit == "cancelled":
        raise UsageError("The last question was stopped before its answer. Ask it again, and check that.")
    return asked[-1]
