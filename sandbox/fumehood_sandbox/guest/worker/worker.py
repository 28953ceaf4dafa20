"""The worker's main loop."""

import contextlib
import functools
import json
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from .. import catalog, tables
from ..frames import MAX_BODY, Frame, frame, to_json
from ..layout import MAX_DISPLAY_BYTES
from . import (
    checkpoint,
    contexts,
    displays,
    environment,
    full_results,
    hints,
    libraries,
    packages,
    queries,
    tracebacks,
    whole_tables,
)
from .channel import Channel
from .interrupts import Interrupts
from .shell import Shell
from .stopping import CellWork
from .streams import StreamOrder
from .tools import ToolDenied, ToolError, make_tools

_MAX_ERROR_CHARS = 50_000


class Worker:
    """Runs cells and makes checkpoints when the supervisor asks."""

    def __init__(self, settings: dict[str, Any], control: int, marker: bytes) -> None:
        # Escaped as JSON, a character can take six bytes.
        self._max_text = min(settings["output"], MAX_BODY // 8)
        self._interrupts = Interrupts()
        self._channel = Channel(control, marker, self._interrupts)
        self._shell = Shell.create(self._show, settings)
        self._shell.predefine(tools=make_tools(self._channel, []), ToolError=ToolError, ToolDenied=ToolDenied)
        self._shell.predefine(**tables.PREDEFINED, **catalog.PREDEFINED, guide=hints.guide)
        self._work = CellWork(self._shell)
        displays.install(self._shell.display_formatter)
        packages.connect(self._channel)
        libraries.install()
        warnings.filterwarnings("ignore", "To exit: use")
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        self._streams = StreamOrder(sys.stdout, sys.stderr)
        sys.argv[:] = [""]
        if settings["warm"]:
            libraries.warm_up(self._shell)
        # Last, so that an input named random.py cannot stand in for a library.
        sys.path.append("")

    def serve(self) -> NoReturn:
        """Handle the supervisor's frames until the socket closes."""
        self._channel.send(frame("ready", pid=os.getpid()))
        while True:
            request = self._channel.receive()
            if request.kind == "run":
                self._channel.end_cell(to_json(self._run_request(request)))
            elif request.kind == "stop":
                is_quiet, ended = self._work.stop()
                self._channel.send(frame("stopped", is_quiet=is_quiet, ended=ended))
            elif request.kind == "save":
                self._interrupts.discard_early()
                self._save()
            elif request.kind == "tools":
                self._shell.predefine(tools=make_tools(self._channel, json.loads(request.body)))
            elif request.kind == "rehearse":
                self._prefault()
            elif request.kind == "settle":
                self._interrupts.discard_early()

    def _save(self) -> None:
        """Make a checkpoint. If that checkpoint is woken later, it continues here as the new worker."""
        pid = os.getpid()
        try:
            outcome = checkpoint.take(self._channel.descriptor)
        except Exception as error:  # The last cell may have used up the descriptors, or the threads.
            if os.getpid() != pid:
                os._exit(1)
            self._channel.send(frame("saved", pid=0, is_busy=isinstance(error, TimeoutError)))
            return
        if isinstance(outcome, int):
            self._channel.send(frame("saved", pid=outcome))
            return
        from .recovery import recover

        self._interrupts.install()
        self._channel.reset()
        lost_objects = recover(outcome, self._shell.variables() | contexts.all_variables())
        self._shell.abandon_loop()
        self._channel.send(frame("ready", pid=os.getpid(), casualties=lost_objects))

    def _prefault(self) -> None:
        """Run a trivial cell while idle, so that the next one need not copy its pages after the fork."""
        with self._shell.without_hooks():
            self._channel.end_cell(to_json(self._run("pass\n0 + 0", 0)), kind="rehearsed")

    def _run_request(self, request: Frame) -> dict[str, Any]:
        """Run a cell or a task, with its environment variables and in its context."""
        fields, code = request.fields, request.body.decode()
        packages.refresh(fields)
        full_results.begin_cell(fields.get("full_results", False))
        if "env" in fields:
            environment.give(fields["env"])
        if not fields["is_task"]:
            whole_tables.begin_cell(fields.get("holds_tables", False))
        if "own_env" not in fields and "context" not in fields:
            return self._run(code, fields["number"], fields["is_task"])
        # Out here no interrupt is raised, so all is put back whatever stops the cell.
        with contextlib.ExitStack() as stack:
            stack.enter_context(environment.overridden(own_env := fields.get("own_env", {})))
            try:
                context = "context" in fields and contexts.find_or_create(self._shell, **fields["context"])
            except tracebacks.CellFailure as failure:
                return {"error": failure.details}
            if context and context.language != "python":
                from .. import languages

                execute = functools.partial(languages.execute, self._shell, context, own_env=own_env)
                return self._run(code, fields["number"], other_language=execute)
            if context:
                stack.enter_context(contexts.entered(self._shell, context))
            return self._run(code, fields["number"])

    def _run(
        self,
        code: str,
        number: int,
        is_task: bool = False,
        other_language: Callable[[str], tuple[str | None, BaseException | None]] | None = None,
    ) -> dict[str, Any]:
        hint = ""

        def execute() -> tuple[str | None, BaseException | None]:
            nonlocal hint
            self._channel.begin_cell()
            self._streams.begin_cell()
            if is_task:
                from .tasks import perform

                return perform(code.encode(), self._shell, self._channel).decode(), None
            text, error = other_language(code) if other_language else self._shell.execute(code, number)
            # Here, where it can be interrupted: it looks at the cell's data.
            hint = hints.for_cell(code, error, {} if other_language else self._shell.user_ns)
            return text, error

        pid = os.getpid()
        self._work.begin()
        queries.interrupter.start()
        try:
            text, error = self._interrupts.run_interruptibly(execute)
        except (KeyboardInterrupt, MemoryError) as raised:
            text, error = None, raised
        if isinstance(error, SystemExit) and error.code in (0, None):
            error = None
        if os.getpid() != pid:  # The cell forked, and this is the child.
            exit_code = error.code if isinstance(error, SystemExit) else None
            os._exit(exit_code if isinstance(exit_code, int) else int(error is not None))
        queries.interrupter.stop()
        details = {} if error is None else tracebacks.describe(error)
        shortened = {key: _shorten(value, _MAX_ERROR_CHARS) for key, value in details.items()}
        return {
            "text": text if is_task else text and _shorten(text, self._max_text),
            "error": shortened | full_results.whole_error(details) or None,
            "hint": _shorten(hint, _MAX_ERROR_CHARS),
        }

    def _show(self, bundle: dict[str, Any], is_result: bool) -> None:
        body = to_json(bundle)
        if len(body) > MAX_DISPLAY_BYTES:
            message = f"A display of {len(body):,} bytes is too large to show. Save it as a file."
            print(message, file=sys.stderr)
        elif self._channel.request(frame("display", body, is_result=is_result)) is None:
            print(bundle.get("text/plain", ""))


def _shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half:,} characters cut ...]\n{text[len(text) - half :]}"
