"""The worker's main loop."""

import json
import os
import sys
import warnings
from typing import Any, NoReturn

from .. import catalog, tables
from ..frames import MAX_BODY, frame, to_json
from ..layout import MAX_DISPLAY_BYTES
from . import checkpoint, displays, hints, libraries, queries, tracebacks, whole_tables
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
                if not request.fields["is_task"]:
                    whole_tables.begin_cell(request.fields.get("holds_tables", False))
                report = self._run(request.body.decode(), request.fields["number"], request.fields["is_task"])
                self._channel.end_cell(to_json(report))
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
        lost_objects = recover(outcome, self._shell.variables())
        self._shell.abandon_loop()
        self._channel.send(frame("ready", pid=os.getpid(), casualties=lost_objects))

    def _prefault(self) -> None:
        """Run a trivial cell while idle, so that the next one need not copy its pages after the fork."""
        with self._shell.without_hooks():
            self._channel.end_cell(to_json(self._run("pass\n0 + 0", 0)), kind="rehearsed")

    def _run(self, code: str, number: int, is_task: bool = False) -> dict[str, Any]:
        hint = ""

        def execute() -> tuple[str | None, BaseException | None]:
            nonlocal hint
            self._channel.begin_cell()
            self._streams.begin_cell()
            if is_task:
                from .tasks import perform

                return perform(code.encode(), self._shell, self._channel).decode(), None
            text, error = self._shell.execute(code, number)
            # Here, where it can be interrupted: it looks at the cell's data.
            hint = hints.for_cell(code, error, self._shell.user_ns)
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
        return {
            "text": text if is_task else text and _shorten(text, self._max_text),
            "error": {key: _shorten(value, _MAX_ERROR_CHARS) for key, value in details.items()} or None,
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
