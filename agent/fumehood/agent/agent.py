"""The public agent: one conversation, with one model and one sandbox."""

import os
import threading
import weakref
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import BinaryIO, Self

from fumehood.events import Answer, Answered, Event
from fumehood.models.client import Model
from fumehood.models.messages import Request, ToolDefinition
from fumehood.models.settings import resolve_endpoint
from fumehood.policy import Policy
from fumehood.privacy import withholding
from fumehood.session.artifacts import Deliverables
from fumehood.session.pool import SandboxPool
from fumehood.session.sandbox import Sandbox, checked_policy
from fumehood.tools.gate import Approver, Gate
from fumehood.utils import aio
from fumehood_sandbox.errors import FumehoodError, UsageError
from fumehood_sandbox.result import File
from fumehood_sandbox.runtime import describe

from . import prompt
from .budget import Budget
from .dispatcher import Dispatcher, tools_for_model
from .history import History
from .keeping import Keeping
from .loop import Loop
from .output_type import Output, OutputType, output_type
from .profiles import Introductions

_WIND_DOWN = 15.0


class Agent:
    """Answers questions by having a model write code, which runs in a sandbox of its own."""

    _rebuilds_at_once = True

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
    ) -> None:
        self._instructions, self._tool_choice = instructions, tool_choice or "auto"
        self._closed = False
        self._history = History()
        self._uploads: list[File] = []
        self._busy = threading.Lock()
        self._current: Budget | None = None
        with ExitStack() as parts:
            keeping = self._keeping_for(_policy_of(policy, pool).for_role(role), store, resume, caller)
            self._keeping = parts.enter_context(closing(keeping))
            self._policy = policy = keeping.policy
            endpoint = resolve_endpoint(policy, model=model, base_url=base_url, api_key=api_key, api=api)
            self._gate = gate = Gate.open(
                policy, tools=tools, approve=approve, caller=caller, secrets=[endpoint.api_key or ""]
            )
            self._tools = tools_for_model(gate)
            self._check_arguments()
            self._model = parts.enter_context(closing(Model(endpoint, policy.model, model_options)))
            box = pool._acquire(gate, files) if pool else Sandbox.__new__(Sandbox)._open_unpooled(gate, files)
            self._sandbox = parts.enter_context(closing(box))
            box._cells.origin = "model"
            if not aio.on_event_loop():
                self._model.load()
            self._deliverables = parts.enter_context(closing(Deliverables(box, policy.limits.writable)))
            self._introductions = Introductions(box)
            keeping.serve(box, self._deliverables, self._history, self._introductions, endpoint.model)
            parts.callback(keeping.settle)
            self._parts = parts.pop_all()
        self._dispatcher = Dispatcher(gate, self._sandbox, self._deliverables)
        self._loop = Loop(policy, self._model, self._dispatcher, self._history, self._explain)
        if self._rebuilds_at_once and not aio.on_event_loop():
            self._rebuild()

    @property
    def conversation_id(self) -> str | None:
        """The name under which the conversation is stored, from its first question on. None if it is not."""
        return self._keeping.id

    @property
    def tools(self) -> list[ToolDefinition]:
        """The tools that the model is shown."""
        return list(self._tools)

    @property
    def inputs(self) -> list[File]:
        return self._sandbox.inputs

    @property
    def outputs(self) -> list[File]:
        """Every file that the code has written, and every figure that it only showed."""
        return self._deliverables.all

    def ask(self, question: str, *, output: Output | None = None) -> Answer:
        """Answer a question. `output`, a pydantic model or a JSON Schema, is the type of `Answer.value`."""
        return _last(self.stream(question, output=output))

    def stream(self, question: str, *, output: Output | None = None) -> Generator[Event, None, None]:
        """The work as it happens, ending with `Answered`. Closing the generator stops it."""
        return self._start(question, output)[0]

    async def aask(self, question: str, *, output: Output | None = None) -> Answer:
        events, budget = self._start(question, output)
        return await aio.call(lambda: _last(events), budget.cancel)

    def astream(self, question: str, *, output: Output | None = None) -> AsyncGenerator[Event, None]:
        events, budget = self._start(question, output)
        iterator = aio.iterate(events, budget.cancel)
        # After a `break`, asyncio closes the iterator only later. The next question must know to wait.
        weakref.finalize(iterator, budget.cancel)
        return iterator

    def interrupt(self) -> None:
        """End the current question as `cancelled`. Safe from another thread or a signal handler."""
        if budget := self._current:
            budget.cancel()

    def upload(self, source: str | os.PathLike[str] | bytes, *, name: str | None = None) -> list[File]:
        """Attach a file, a folder, or bytes under `name`. The model is told with the next question."""
        self._check_open()
        files = self._sandbox.upload(source, name=name)
        self._uploads += files
        self._deliverables.make_way()
        return files

    def open_output(self, name: str) -> BinaryIO:
        self._check_open()
        return self._deliverables.open(name)

    def download(self, name: str) -> bytes:
        with self.open_output(name) as file:
            return file.read()

    async def aupload(self, source: str | os.PathLike[str] | bytes, *, name: str | None = None) -> list[File]:
        return await aio.call(lambda: self.upload(source, name=name))

    async def adownload(self, name: str) -> bytes:
        return await aio.call(lambda: self.download(name))

    def close(self) -> None:
        """Stop any work and destroy the sandbox, with its outputs."""
        self._closed = True
        self.interrupt()
        self._parts.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            await self._sandbox.__aenter__()
            if self._keeping.resumed:
                await aio.call(self._rebuild, self._keeping.stop_rebuilding)
        except BaseException:
            self.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await aio.call(self.close)

    def _keeping_for(self, policy: Policy, store: bool, resume: str | None, caller: str | None) -> Keeping:
        return Keeping(policy, wanted=store, resume=resume, caller=caller)

    @staticmethod
    def _explain(error: FumehoodError) -> str:
        return str(error)

    def _start(
        self, question: str, output: Output | None = None
    ) -> tuple[Generator[Event, None, None], Budget]:
        self._check_open()
        if not isinstance(question, str) or not question.strip():
            raise UsageError("The question must be text, and not empty.")
        budget = Budget(self._policy.agent)
        return self._work(question, budget, output_type(output, self._policy)), budget

    def _work(self, question: str, budget: Budget, output: OutputType | None) -> Generator[Event, None, None]:
        with self._turn(budget):
            self._rebuild()
            self._model.load()
            request, window = self._request(), self._model.window
            uploads, self._uploads = self._uploads, []
            runs_code = "run_code" in self._gate.for_model
            profile = self._introductions.take(budget, window, question) if runs_code else ""
            text = prompt.question(question, uploads, profile, output.text if output else None)
            self._keeping.begin_question(text, question, profile, budget)
            self._deliverables.begin_question()
            self._dispatcher.begin_question(window, text)
            answer = yield from self._keeping.follow(self._loop.answer(request, budget, output))
            answer = replace(answer, text=withholding.with_results(answer.text, self._dispatcher.withheld))
            answer = replace(answer, files=self._deliverables.recent, usage=budget.usage)
            self._keeping.answer(answer)
        # Outside the turn, so that a caller who stops reading here can ask again.
        yield Answered(answer)

    def _request(self) -> Request:
        """Return what each request for a question holds, apart from the messages."""
        runs_code, is_brief = "run_code" in self._gate.for_model, self._model.window <= prompt.SMALL_WINDOW
        inputs = self.inputs if runs_code else []
        system = prompt.system(
            self._sandbox._describe_setting(brief=is_brief) if runs_code else prompt.NO_CODE,
            self._policy.agent.instructions,
            self._instructions,
            withholds=self._policy.privacy.share == "schema",
            brief=is_brief,
        )
        preface = describe.describe_inputs(inputs) if inputs else ""
        return Request(system, (), self._tools, self._tool_choice, needs_code=bool(inputs), preface=preface)

    def _rebuild(self) -> None:
        try:
            self._keeping.rebuild()
        except BaseException:
            self.close()  # Half a conversation would pass for the whole.
            raise

    @contextmanager
    def _turn(self, budget: Budget) -> Iterator[None]:
        previous = self._current
        if not self._busy.acquire(timeout=_WIND_DOWN if previous and previous.cancelled else 0):
            raise UsageError(
                "This agent is still working on a question. Finish or close that stream first, "
                "or use one agent for each conversation."
            )
        try:
            self._current = budget
            self._check_open()
            yield
        finally:
            self._current = None
            self._busy.release()

    def _check_open(self) -> None:
        if self._closed:
            raise UsageError("This agent is closed. Ask and download inside its `with` block.")

    def _check_arguments(self) -> None:
        if not isinstance(self._instructions, str | None):
            raise UsageError("instructions must be text.")
        choices = ["auto", "none", *(["required"] if self._tools else []), *self._gate.for_model]
        if self._tool_choice not in choices:
            is_for_code = any(tool.name == self._tool_choice for tool in self._gate.for_code)
            raise UsageError(
                f"tool_choice must be one of {', '.join(choices)}, not {self._tool_choice!r}."
                + (" Add it to the policy's tools.direct." if is_for_code else "")
            )


def _policy_of(policy: Policy | None, pool: SandboxPool | None) -> Policy:
    if pool is None:
        return checked_policy(policy)
    if not isinstance(pool, SandboxPool):
        raise UsageError(f"pool must be a SandboxPool, not {type(pool).__name__}.")
    if policy is not None and policy != pool.policy:
        raise UsageError("An agent runs under its pool's policy. Give the policy to the pool alone.")
    return pool.policy


def _last(events: Generator[Event, None, None]) -> Answer:
    with closing(events):
        return next(event.answer for event in events if isinstance(event, Answered))
