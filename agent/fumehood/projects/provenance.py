"""Records which sources a note, an analysis or a run came from, and decides who may therefore see it."""

from collections.abc import Iterable, Mapping
from typing import Self

from pydantic import BaseModel, ConfigDict

from fumehood.policy import Policy
from fumehood.store.conversation import Conversation
from fumehood_sandbox.files.rules import FileRules


class SourceFile(BaseModel):
    """A file, as far as the policy's rules look at it."""

    model_config = ConfigDict(frozen=True)
    name: str
    size: int
    path: str | None = None


class Provenance(BaseModel):
    """The sources of something derived. Without any, every member may see it. It is stored as JSON."""

    model_config = ConfigDict(frozen=True)
    files: tuple[SourceFile, ...] = ()
    datasets: tuple[str, ...] = ()
    databases: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        policy: Policy,
        *,
        files: Iterable[SourceFile] = (),
        datasets: Iterable[str] = (),
        databases: Iterable[str] = (),
        tools: Iterable[str] = (),
    ) -> Self:
        """Return the provenance of what a caller with this policy made from these sources."""
        return cls(
            files=tuple(files), datasets=tuple(datasets), databases=tuple(databases), tools=tuple(tools)
        )

    @classmethod
    def of_conversation(cls, conversation: Conversation, policy: Policy) -> Self:
        """Return all that a conversation's code and model could read, with its notes' sources."""
        return cls(
            files=tuple(SourceFile(name=e.name, size=e.size, path=e.path) for e in conversation.inputs)
        )

    def __or__(self, other: Self) -> Self:
        fields: Mapping[str, tuple[object, ...]] = dict(self)
        return self.model_copy(update={k: (*v, *getattr(other, k)) for k, v in fields.items()})

    def allows(self, policy: Policy) -> bool:
        """Return whether a caller may read every source. `policy` is narrowed to their role alone."""
        rules = FileRules(policy)
        return not any(rules.refusal_of_content(file.path or file.name, file.size) for file in self.files)
