"""The public `Agent`, a thin wrapper of an active conversation."""

import copy
import os
import weakref
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from contextlib import closing
from typing import BinaryIO, Self, TypeVar

from fumehood.events import Answer, Answered, Checked, Event
from fumehood.evidence.comparison import Check
from fumehood.models.messages import ToolDefinition
from fumehood.policy import Policy
from fumehood.session.pool import SandboxPool, source_of
from fumehood.session.sandbox import checked_policy
from fumehood.session.sources import start_sandbox
from fumehood.tools.context import Approver, CallContext
from fumehood.utils import aio
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.result import File, Finished, Result

from .budget import Budget
from .conversation import ActiveConversation
from .output_type import Output, output_type
from .questions import check_question

_E = TypeVar("_E")


class Agent:
    """Answers questions by having a model write code, which runs in a sandbox of its own.

    One agent holds one conversation. Close it when done, or use `with`.

    Args:
        model: The model's name, or `local` for the built-in one. This and the next three default to the
            environment, the policy, or what `fumehood setup` saved.
        base_url: The address of an OpenAI-compatible endpoint.
        api_key: The endpoint's key.
        api: Which API the endpoint speaks: `chat` or `responses`.
        policy: The limits, and what is allowed. By default, the locked-down `Policy()`.
        files: Files and folders to copy into the sandbox as read-only inputs.
        instructions: Text to add to the system prompt.
        tool_choice: `auto`, `none`, `required`, or the name of a tool that the model must call first.
        model_options: Further fields for each request to the model, such as `temperature`.
        pool: A pool from which to take a warm sandbox. The agent then runs under the pool's policy.
        tools: Your own functions, which code can call as `tools.NAME(...)` besides those of the policy.
        role: A role of the policy, which narrows it.
        approve: A function that decides on a call which needs approval. It gets a request with `.tool` and
            `.arguments`, returns True to allow it, and may be async. Without one, such calls are denied.
        caller: The name for the audit log, for rate limits and for stored conversations. By default, your
            user name.
        store: False keeps the conversation off the disk, but for the temporary copy that a branch or a
            check works from.
        resume: A stored conversation to continue: its id, the start of that, or `last`.
        project: The name or id of a project. The conversation has its files, sources and notes, and one of
            `files` replaces the project's file of that name. A resumed conversation keeps its own project.
    """

    def __init__(
        self,
        *,
        model: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        api: str | None = None,
        policy: Policy | None = None,
        files: Iterable[str | os.PathLike[str]] = (),
        instructions: str | None = None,
        tool_choice: str | None = None,
        model_options: Mapping[str, object] | None = None,
        pool: SandboxPool | None = None,
        tools: Iterable[object] = (),
        role: str | None = None,
        approve: Approver | None = None,
        caller: str | None = None,
        store: bool = True,
        resume: str | None = None,
        project: str | None = None,
    ) -> None:
        policy = _policy_of(policy, pool).for_role(role)
        if not isinstance(store, bool):
            raise UsageError("store must be True or False. To choose the folder, set FUMEHOOD_HOME.")
        self._context = CallContext("model", approve)
        self._conversation = ActiveConversation(
            policy,
            record=store and policy.agent.store,
            resume=resume,
            project=project,
            caller=caller,
            model=model,
            base_url=base_url,
            api_key=api_key,
            api=api,
            model_options=model_options,
            instructions=instructions,
            tool_choice=tool_choice,
            files=files,
            tools=tools,
            source=source_of(pool) if pool else start_sandbox,
        )
        if not aio.on_event_loop():
            self._conversation.start()
            self._conversation.restore(self._context)

    @property
    def conversation_id(self) -> str | None:
        """The id under which the conversation is stored from its first question on, or None if it is not."""
        return self._conversation.id

    @property
    def tools(self) -> list[ToolDefinition]:
        """The tools that the model is shown."""
        return list(self._conversation.tools)

    @property
    def inputs(self) -> list[File]:
        """The files that were attached or uploaded."""
        return self._conversation.session.runner.inputs

    @property
    def outputs(self) -> list[File]:
        """Every file that the code has written, and every figure that it only showed."""
        return self._conversation.artifacts.all

    def ask(self, question: str, *, output: Output | None = None) -> Answer:
        """Answer a question.

        Args:
            question: The question, in any language. It may refer to earlier ones.
            output: A pydantic model or a JSON Schema, to get the answer as data in `Answer.value`.
        """
        return _last(self.stream(question, output=output), Answered).answer

    def stream(self, question: str, *, output: Output | None = None) -> Generator[Event, None, None]:
        """Answer a question as `ask` does, yielding events of which `Answered` is the last.

        Closing the generator stops the work.
        """
        return self._start(question, output)[0]

    async def aask(self, question: str, *, output: Output | None = None) -> Answer:
        """Answer a question as `ask` does, without blocking the event loop. Cancelling the task stops it."""
        events, budget = self._start(question, output)
        return await aio.call(lambda: _last(events, Answered).answer, lambda: budget.stop("user"))

    def astream(self, question: str, *, output: Output | None = None) -> AsyncGenerator[Event, None]:
        """Answer a question as `stream` does, without blocking the event loop."""
        events, budget = self._start(question, output)
        iterator = aio.iterate(events, lambda: budget.stop("user"))
        # After a `break`, asyncio closes the iterator only later. The next question must know to wait.
        weakref.finalize(iterator, budget.stop, "user")
        return iterator

    def run(self, code: str) -> Result:
        """Run a cell of your own among the conversation's variables. No model takes part.

        The cell is a turn of the conversation. The model is told of it with the next question.
        """
        return _last(
            self._conversation.run(code, self._new_budget(), self._context.approver), Finished
        ).result

    async def arun(self, code: str) -> Result:
        """Run a cell as `run` does, without blocking the event loop. Cancelling the task stops it."""
        events = self._conversation.run(code, budget := self._new_budget(), self._context.approver)
        return await aio.call(lambda: _last(events, Finished).result, lambda: budget.stop("user"))

    def check(self) -> Check:
        """Have the last question answered again, by an attempt that has not seen the first, and compare them.

        The attempt runs in a second sandbox, and changes nothing in this one.
        """
        return _last(self._conversation.check(self._new_budget(), self._context.approver), Checked).check

    async def acheck(self) -> Check:
        """Check the last answer as `check` does, without blocking the event loop. Cancelling stops it."""
        events = self._conversation.check(budget := self._new_budget(), self._context.approver)
        return await aio.call(lambda: _last(events, Checked).check, lambda: budget.stop("user"))

    def branch(self, *, turn: int | None = None, before: int | None = None) -> Self:
        """Return a new agent with the earlier turns, and the variables and files as they were then.

        Each question, and each cell of your own, is a turn. By default the branch has them all. The two
        conversations are independent, and each must be closed.

        Args:
            turn: Branch after this turn, counted from 0.
            before: Branch just ahead of this turn, with its files attached, to ask it again or otherwise.
        """
        other, context = copy.copy(self), CallContext("model", self._context.approver)
        other._context, other._conversation = context, self._conversation.branch(turn, before, context)  # noqa: SLF001
        return other

    async def abranch(self, *, turn: int | None = None, before: int | None = None) -> Self:
        """Return a new agent as `branch` does, without blocking the event loop."""
        made: list[Self] = []
        try:
            await aio.call(lambda: made.append(self.branch(turn=turn, before=before)))
        except BaseException:
            for other in made:  # The caller was cancelled, and will never close it.
                await aio.call(other.close)
            raise
        return made[0]

    def interrupt(self) -> None:
        """End the current work as `cancelled`. Safe from another thread or a signal handler."""
        self._conversation.interrupt()

    def upload(self, source: str | os.PathLike[str] | bytes, *, name: str | None = None) -> list[File]:
        """Add read-only inputs, and return them. The model is told with the next question.

        Args:
            source: The path of a file or a folder, or a file's content.
            name: Its name in the sandbox. Content needs one; a path keeps its own by default.
        """
        return self._conversation.upload(source, name)

    def open_output(self, name: str) -> BinaryIO:
        """Open the output called `name` for reading. Use this for one too large to hold in memory."""
        return self._conversation.open_output(name)

    def download(self, name: str) -> bytes:
        """Return the content of the output called `name`."""
        with self.open_output(name) as file:
            return file.read()

    async def aupload(self, source: str | os.PathLike[str] | bytes, *, name: str | None = None) -> list[File]:
        """Add inputs as `upload` does, without blocking the event loop."""
        return await aio.call(lambda: self.upload(source, name=name))

    async def adownload(self, name: str) -> bytes:
        """Return an output as `download` does, without blocking the event loop."""
        return await aio.call(lambda: self.download(name))

    def close(self) -> None:
        """Stop any work, and destroy the sandbox with its outputs. A stored conversation can be resumed."""
        self._conversation.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            await self._conversation.session.astart()
            await aio.call(lambda: self._conversation.restore(self._context), self._context.cancel.set)
        except BaseException:
            self.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await aio.call(self.close)

    def _new_budget(self) -> Budget:
        return Budget(self._conversation.session.policy.agent)

    def _start(self, question: str, output: Output | None) -> tuple[Generator[Event, None, None], Budget]:
        self._conversation.check_open()
        check_question(question)
        policy, budget = self._conversation.session.policy, self._new_budget()
        events = self._conversation.ask(question, budget, self._context.approver, output_type(output, policy))
        return events, budget


def _policy_of(policy: Policy | None, pool: SandboxPool | None) -> Policy:
    if pool is None:
        return checked_policy(policy)
    if not isinstance(pool, SandboxPool):
        raise UsageError(f"pool must be a SandboxPool, not {type(pool).__name__}.")
    if policy is not None and policy != pool.policy:
        raise UsageError("An agent runs under its pool's policy. Give the policy to the pool alone.")
    return pool.policy


def _last(events: Generator[object, None, None], kind: type[_E]) -> _E:
    with closing(events):
        return next(event for event in events if isinstance(event, kind))
