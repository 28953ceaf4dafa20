"""The conversation that an analysis is drafted from, as far as its owner may use it in a project now."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from fumehood.agent.replay.inputs import stored_input
from fumehood.agent.replay.policy import ReplayPolicy
from fumehood.policy import Policy
from fumehood.projects.errors import ForbiddenError, NotFoundError
from fumehood.projects.project import Project
from fumehood.projects.provenance import Provenance
from fumehood.session.session import Session
from fumehood.store.conversation import Conversation, DirectCall, RecordError, StoredInput, Turn
from fumehood.store.store import ConversationStore
from fumehood.tools.definition import tools_for_code
from fumehood_sandbox.errors import FileError, UsageError
from fumehood_sandbox.files.inputs import Input, Inputs

from .execution import Launch

MAX_TURNS = 20
"""How many answers one analysis may reproduce."""


@dataclass(frozen=True)
class Origin:
    """A conversation of the caller's, and the turns whose figures a draft must reproduce."""

    project: Project
    conversation: Conversation
    turns: tuple[int, ...]
    provenance: Provenance

    @classmethod
    def open(cls, project: Project, store: ConversationStore, id: str, turns: Sequence[int] | None) -> Self:
        """Read the caller's conversation. By default its last answer counts, since it may correct others."""
        try:
            id = store.find(id, caller=project.caller.name)
        except RecordError:
            raise NotFoundError(
                f"You have no conversation {id!r:.60}. It may have been deleted, or expired."
            ) from None
        conversation = store.load(id)
        provenance = Provenance.of_conversation(conversation, project.policy)
        if not project.may_see(provenance):
            raise ForbiddenError(
                "Your role may not read all of this conversation's sources. Start a new one."
            )
        answered = [at for at, turn in enumerate(conversation.turns) if _has_result(turn)]
        if not answered:
            raise UsageError("This conversation has no answer yet. Ask a question first.")
        # A cell of the user's after the last answer is more often a look at the data than the result.
        latest = max(answered, key=lambda at: (conversation.turns[at].author != "user", at))
        chosen = tuple(sorted({latest} if turns is None else set(turns)))
        if not (0 < len(chosen) <= MAX_TURNS and set(chosen) <= set(answered)):
            listed = ", ".join(map(str, answered[-MAX_TURNS:]))
            raise UsageError(f"Choose 1 to {MAX_TURNS} turns that have an answer, such as: {listed}.")
        origin = cls(project, conversation, chosen, provenance)
        origin._check_sources()
        return origin

    @property
    def policy(self) -> Policy:
        """The policy that decides what a model may read. Without a role, it is that of the conversation's."""
        policy, role = self.project.policy, self.conversation.role
        return policy.for_role(role) if policy.role is None and role in policy.roles else policy

    @property
    def earlier(self) -> tuple[Turn, ...]:
        """The turns up to the last that was chosen."""
        return self.conversation.turns[: self.turns[-1] + 1]

    @property
    def files(self) -> dict[str, StoredInput]:
        """The inputs, as the last chosen turn had them."""
        return {each.name: each for each in self.conversation.inputs if each.turn <= self.turns[-1]}

    def input(self, name: str) -> Input:
        """Return one of the inputs, ready for a sandbox."""
        file = self.files[name]
        with contextlib.suppress(FileError):
            if file.sha256:
                return stored_input(self.conversation, file)
        path = file.path and os.path.normpath(self.conversation.folder / file.path)
        if not (path and os.path.isfile(path)):
            raise NotFoundError(f"The conversation's file {name} is gone. Ask again with that file.")
        return Inputs(self.project.policy, self.project.audit.observer).select_one(path, name, ())[0]

    def for_model(self, launch: Launch) -> tuple[dict[int, Turn], str]:
        """Return the turns that a model may still read, by index, and a list of the tools that they used."""
        options = {"caller": self.project.caller.name, **launch.options}
        with Session(self.policy, **options) as session:
            gate, used = session.gate, {tool for tool, _ in self._calls()}
            _, hidden = ReplayPolicy(gate).withheld_turns(self.conversation, ())
            tools = [tool for tool in gate.for_code if tool.name in used]
            described = tools_for_code(tools, gate.needs_approval, brief=True) if tools else ""
        if why := next((hidden[at] for at in self.turns if at in hidden), None):
            raise UsageError(f"That answer is kept from the model: {why}. Ask again, and save that.")
        return {at: turn for at, turn in enumerate(self.earlier) if at not in hidden}, described

    def _calls(self) -> Iterator[tuple[str, str]]:
        """Yield the tool and the arguments of each call that worked."""
        for turn in self.earlier:
            yield from ((s.tool, s.arguments) for s in turn.steps if isinstance(s, DirectCall) and s.ok)
            yield from ((call.tool, call.arguments) for cell in turn.cells for call in cell.calls if call.ok)

    def _check_sources(self) -> None:
        """Refuse work on a dataset or a database that a run in this project would not have."""
        project, keys = self.project, {key for turn in self.earlier for key in turn.setup.rules}
        code = "\n".join(cell.code for turn in self.earlier for cell in turn.cells if cell.status == "ok")
        queries = [arguments for tool, arguments in self._calls() if tool.startswith("sql_")]
        datasets, databases = (
            sorted(key.removeprefix(kind) for key in keys if key.startswith(kind))
            for kind in ("datasets.", "databases.")
        )
        read = [name for name in datasets if any(f"/datasets/{name}{end}" in code for end in "/'\"")]
        # A call need not name the only database.
        asked = [name for name in databases for each in queries if len(databases) == 1 or f'"{name}"' in each]
        missing = {*read}.difference(project.datasets) | {*asked}.difference(project.databases)
        if missing:
            raise UsageError(
                f"This conversation read {', '.join(sorted(missing))}, which the project has not chosen. "
                "Ask an owner to add that to its sources."
            )


def _has_result(turn: Turn) -> bool:
    if turn.author == "user":
        return any(cell.status == "ok" for cell in turn.cells)
    return bool(turn.answer and turn.answer.text and turn.answer.limit != "cancelled")
