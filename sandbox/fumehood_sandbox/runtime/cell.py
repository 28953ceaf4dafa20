"""One cell, on the host. The connection's thread drives it to its result, even if nobody watches."""

import queue
import threading
import time
from collections.abc import Iterator

from fumehood_sandbox.files.outputs import Outputs
from fumehood_sandbox.guest.frames import Frame, ProtocolError, frame
from fumehood_sandbox.items import FileItem, printed_text
from fumehood_sandbox.log import Observer, ignore
from fumehood_sandbox.policy import SandboxPolicy
from fumehood_sandbox.result import CellError, CellEvent, Finished, Result

from . import endings, remedies
from .cancellation import CancellationToken
from .connection import Connection
from .hooks import Admission, ToolHandler
from .messages import DoneMessage, NamedMessage, ReportMessage
from .tool_calls import ToolCalls
from .transcript import Transcript

# The guest keeps the real deadline. The host's comes later, and is for a guest that no longer answers.
GRACE_SECONDS = 15.0
_MAX_NOTES = 30
# How often that deadline is checked. It also lets Ctrl-C through on Windows, where a wait blocks it.
_DEADLINE_CHECK_SECONDS = 0.25


class HostCell:
    """The host's side of one cell, which collects the guest's frames into events and a result."""

    def __init__(
        self, code: bytes, timeout: float, policy: SandboxPolicy, outputs: Outputs, handler: ToolHandler
    ) -> None:
        self.code, self.timeout = code, timeout
        self.requested_timeout: float | None = None
        """The timeout that the caller asked for, which the policy may have lowered."""
        self.number = 0
        self.checkpoint = True
        self.holds_tables = False
        """Whether the worker holds on to the tables that the cell displays, for the task `send_table`."""
        self.author: str | None = None
        """Who wrote the code, if the audit log is to say so."""
        self.options: dict[str, object] = {}
        """More fields for the worker, such as the language."""
        self.details: dict[str, object] = {}
        """More fields for the audit log."""
        self.admit: Admission | None = None
        self.task: str | None = None
        """The task's name, if `code` is a request for `guest.worker.tasks`."""
        self.earlier_state = "kept"
        self.earlier_notes: list[str] = []
        """With `earlier_state`, what happened to the sandbox since the last cell."""
        self.observer: Observer = ignore
        self._policy, self._outputs = policy, outputs
        self._transcript = Transcript(policy.limits.output)
        self._connection: Connection | None = None
        self._events: queue.SimpleQueue[CellEvent] = queue.SimpleQueue()
        self._has_ended = False
        self._running = threading.Lock()
        """Held until the cell ends. It wakes a waiter sooner than an `Event` does."""
        self._running.acquire()
        self._outcome: Result | Exception | None = None
        self.cancelled = CancellationToken()
        self._written: dict[str, None] = {}
        self._sent_early: list[str] = []
        """The outputs that changed while the cell ran, and reached the host along with a program's."""
        self._notes: list[str] = []
        self.calls = ToolCalls(handler, self._reply)
        self._began = time.monotonic()
        self._give_up_at = self._last_chunk_at = 0.0

    def start(self, connection: Connection) -> None:
        """Send the cell to the guest, unless it is cancelled already."""
        self._began = time.monotonic()
        if self.cancelled.is_set():
            self._on_done(DoneMessage(stopped_by="cancelled"), b"")
            return
        self._connection = connection
        connection.listen(self)
        how = {"timeout": self.timeout, "checkpoint": self.checkpoint, "is_task": bool(self.task)}
        connection.send_now(
            frame("run", self.code, number=self.number, holds_tables=self.holds_tables, **how, **self.options)
        )
        if self.cancelled.is_set():
            self.interrupt()

    def refuse(self, reason: str) -> None:
        """End the cell as denied or cancelled, without running it."""
        status = "cancelled" if self.cancelled.is_set() else "denied"
        self._set_result(endings.CellEnding(status, error=CellError("Denied", reason)), None)

    def interrupt(self) -> None:
        """Stop the cell. Safe from any thread and in a signal handler."""
        self.cancelled.set()
        if self._connection and not self._outcome:
            self._give_up_at = self._give_up_at or time.monotonic() + GRACE_SECONDS
            self._connection.send([frame("interrupt", number=self.number)])
            self.calls.cancel()

    def wait(self) -> None:
        """Wait until the cell has ended. Return at once if it never started."""
        while self._connection and not self._has_ended:
            if self._running.acquire(timeout=_DEADLINE_CHECK_SECONDS):
                self._running.release()
            else:
                self._enforce_deadline()

    @property
    def outcome(self) -> Result | None:
        """The result, if the cell has ended with one."""
        return self._outcome if isinstance(self._outcome, Result) else None

    def result(self) -> Result:
        """Wait for the result and return it, or raise the observer's error."""
        self.wait()
        if not isinstance(self._outcome, Result):
            raise self._outcome or AssertionError
        return self._outcome

    def events(self) -> Iterator[CellEvent]:
        """Yield the cell's events as they come, of which `Finished` is the last."""
        while True:
            try:
                event = self._events.get(timeout=_DEADLINE_CHECK_SECONDS)
            except queue.Empty:
                self._enforce_deadline()
                continue
            if isinstance(event, Finished):
                yield Finished(self.result())
                return
            yield event

    def on_frame(self, message: Frame) -> None:
        if self._outcome:
            raise ProtocolError("a frame after its cell ended")
        match message.kind:
            case "output":
                self._events.put(self._transcript.add_output(message))
            case "dropped":
                self._events.put(self._transcript.add_gap(message))
            case "display":
                if display := self._transcript.add_display(message):
                    self._events.put(display)
            case "place":
                self._transcript.place_display()
            case "call":
                self.calls.on_frame(message)
            case "done":
                self._on_done(DoneMessage.read(message.fields), message.body)
            case "file":
                name = NamedMessage.read(message.fields).name
                if name in self._written:
                    raise ProtocolError("the same output twice")
                self._outputs.begin(name)
                self._written[name] = None
            case "chunk" if message.body:
                self._outputs.append(message.body)
                self._last_chunk_at = time.monotonic()
            case "removed":
                self._outputs.remove(NamedMessage.read(message.fields).name)
            case "skipped" if len(self._notes) < _MAX_NOTES:
                skipped = NamedMessage.read(message.fields)
                self._notes.append(f"The output {skipped.name} was left behind: {skipped.reason}.")
            case _:
                raise ProtocolError("a frame of an unknown kind")

    def on_outputs(self, names: list[str]) -> None:
        kept = self._outputs.among(dict.fromkeys([*self._sent_early, *names]))
        self._sent_early = [file.name for file in kept]

    def on_disconnect(self, reason: str) -> bool:
        if self._outcome:
            return False
        self._outputs.end_transfer(complete=False)
        status, error = "crashed", CellError("Crash", "The sandbox ended while the cell ran.")
        if self.cancelled.is_set() or self._is_overdue:
            status = "cancelled" if self.cancelled.is_set() else "timeout"
            error = endings.stop_error(status, self._time_limit)
        self._set_result(endings.CellEnding(status, "lost", error, [endings.describe_loss(reason)]), None)
        return True

    def _reply(self, reply: Frame) -> None:
        if self._connection and not self._outcome:
            self._connection.send([reply])

    @property
    def _time_limit(self) -> str:
        return endings.describe_time_limit(self.timeout, self.requested_timeout, self._policy.limits)

    @property
    def _is_overdue(self) -> bool:
        if self.calls.are_awaited and not self._give_up_at:
            return False
        deadline = self._give_up_at or self._began + self.timeout + self.calls.waited + GRACE_SECONDS
        return time.monotonic() > max(deadline, self._last_chunk_at + GRACE_SECONDS)

    def _enforce_deadline(self) -> None:
        if self._connection and self._is_overdue:
            self._connection.close("it stopped answering")

    def _on_done(self, done: DoneMessage, body: bytes) -> None:
        report = ReportMessage.read(body) if body else ReportMessage()
        self._outputs.end_transfer(complete=True)
        ending = endings.interpret(done, report, self._policy, self._time_limit)
        if ending.status == "out_of_memory" and ending.error and not self.task:
            ending.notes.append(remedies.advise(self.code.decode(), ending.error.message, self._policy))
        self._set_result(ending, report.text)

    def _set_result(self, ending: endings.CellEnding, text: str | None) -> None:
        ending.state = endings.worse_state(ending.state, self.earlier_state)
        ending.notes[:0] = self.earlier_notes
        items = self._transcript.finish(text)
        files = self._outputs.among(dict.fromkeys(self._sent_early) | self._written)
        self._outcome = result = Result(
            status=ending.status,
            state=ending.state,
            stdout=printed_text(items, "stdout"),
            stderr=printed_text(items, "stderr"),
            text=text,
            error=ending.error,
            displays=self._transcript.displays,
            files=files,
            notes=ending.notes + self._notes,
            dropped=self._transcript.dropped,
            duration=time.monotonic() - self._began,
            outputs=[*items, *(FileItem(file.name, file.size) for file in files)],
        )
        self.calls.close()
        try:
            for denial in ending.denials:
                self.observer("denial", denial)
            self.observer("result", {"number": self.number, "result": result})
        except Exception as error:
            self._outcome = error
        self._events.put(Finished(result))
        self._has_ended = True
        self._running.release()
