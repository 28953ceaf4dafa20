"""One cell, on the host. The connection's thread drives it to its result, even if nobody watches."""

import codecs
import functools
import json
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from fumehood_sandbox.files.outputs import Outputs
from fumehood_sandbox.guest.frames import Frame, ProtocolError, frame
from fumehood_sandbox.guest.layout import MAX_DISPLAY_BYTES, MAX_DISPLAYS
from fumehood_sandbox.log import Observer, ignore
from fumehood_sandbox.policy import SandboxPolicy
from fumehood_sandbox.result import CellError, CellEvent, Display, Finished, Output, Result
from fumehood_sandbox.units import format_size

from . import endings
from .cancellation import CancellationToken
from .connection import Connection
from .hooks import Admission, ToolHandler
from .messages import DoneMessage, NamedMessage, PrintedMessage, ReportMessage, strict_json
from .tool_calls import ToolCalls

_new_decoder = functools.partial(codecs.getincrementaldecoder("utf-8"), "replace")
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
        self.number = 0
        self.checkpoint = True
        self.admit: Admission | None = None
        self.task: str | None = None
        """The task's name, if `code` is a request for `guest.worker.tasks`."""
        self.lost_before: str | None = None
        self.task_before: Result | None = None
        """The result of a task since the last cell, if it lost or rolled back the variables."""
        self.observer: Observer = ignore
        self._policy, self._outputs = policy, outputs
        self._transcript = _Transcript(policy.limits.output)
        self._connection: Connection | None = None
        self._events: queue.Queue[CellEvent] = queue.Queue()
        self._ended = threading.Event()
        self._outcome: Result | Exception | None = None
        self.cancelled = CancellationToken()
        self._written: dict[str, None] = {}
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
        connection.send_now(frame("run", self.code, number=self.number, **how))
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
        while self._connection and not self._ended.wait(_DEADLINE_CHECK_SECONDS):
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

    def on_disconnect(self, reason: str) -> bool:
        if self._outcome:
            return False
        self._outputs.end_transfer(complete=False)
        status, error = "crashed", CellError("Crash", "The sandbox ended while the cell ran.")
        if self.cancelled.is_set() or self._is_overdue:
            status = "cancelled" if self.cancelled.is_set() else "timeout"
            error = endings.stop_error(status, self.timeout)
        self._set_result(endings.CellEnding(status, "lost", error, [endings.describe_loss(reason)]), None)
        return True

    def _reply(self, reply: Frame) -> None:
        if self._connection and not self._outcome:
            self._connection.send([reply])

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
        self._set_result(endings.interpret(done, report, self._policy, self.timeout), report.text)

    def _set_result(self, ending: endings.CellEnding, text: str | None) -> None:
        if self.task_before:
            ending.state = "lost" if ending.state == "lost" else self.task_before.state
            ending.notes.insert(0, f"Before this cell, during a tool: {' '.join(self.task_before.notes)}")
        if self.lost_before:
            ending.state = "lost"
            ending.notes.insert(0, f"Before this cell: {endings.describe_loss(self.lost_before)}")
        self._outcome = result = Result(
            status=ending.status,
            state=ending.state,
            stdout=self._transcript.text("stdout"),
            stderr=self._transcript.text("stderr"),
            text=text,
            error=ending.error,
            displays=self._transcript.displays,
            files=self._outputs.among(self._written),
            notes=ending.notes + self._notes,
            dropped=self._transcript.dropped,
            duration=time.monotonic() - self._began,
        )
        self.calls.close()
        try:
            for denial in ending.denials:
                self.observer("denial", denial)
            self.observer("result", {"number": self.number, "result": result})
        except Exception as error:
            self._outcome = error
        self._events.put(Finished(result))
        self._ended.set()


class _Transcript:
    """Gathers a cell's printed text and displays, within the limits, whatever the guest sends."""

    def __init__(self, limit: int) -> None:
        self.displays: list[Mapping[str, Any]] = []
        self.dropped = 0
        self._room, self._display_room = limit, MAX_DISPLAY_BYTES
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._decoders: dict[str, codecs.IncrementalDecoder] = defaultdict(_new_decoder)
        self._cut: set[str] = set()
        self._resuming: set[str] = set()

    def text(self, stream: str) -> str:
        if stream not in self._texts:
            return ""
        return "".join(self._texts[stream]) + self._decoders[stream].decode(b"", final=True)

    def add_output(self, message: Frame) -> Output:
        stream, data = PrintedMessage.read(message.fields).stream, message.body
        self._room -= len(data)
        if self._room < 0 or not data:
            raise ProtocolError("output outside the limit")
        if stream in self._resuming:
            # The tail may begin in the middle of a character.
            self._resuming.remove(stream)
            data = data[:3].lstrip(bytes(range(0x80, 0xC0))) + data[3:]
        self._texts[stream].append(self._decoders[stream].decode(data))
        return Output(stream, self._texts[stream][-1])

    def add_gap(self, message: Frame) -> Output:
        gap = PrintedMessage.read(message.fields)
        if gap.stream in self._cut:
            raise ProtocolError("a second gap in its output")
        self._cut.add(gap.stream)
        self._resuming.add(gap.stream)
        self._decoders[gap.stream].reset()
        self.dropped += gap.size
        self._texts[gap.stream].append(f"\n[... {format_size(gap.size)} of output dropped ...]\n")
        return Output(gap.stream, self._texts[gap.stream][-1])

    def add_display(self, message: Frame) -> Display | None:
        """Keep and return a display, or return None if it cannot be passed on as strict JSON."""
        self._display_room -= len(message.body)
        if self._display_room < 0 or len(self.displays) == MAX_DISPLAYS:
            raise ProtocolError("more displays than the limit")
        try:
            bundle = strict_json(message.body)
            # Only JSON types hold structures. They are rare, and may hide a number such as 1e999.
            kept = {kind: item for kind, item in bundle.items() if isinstance(item, str) or "json" in kind}
            json.dumps([item for item in kept.values() if not isinstance(item, str)], allow_nan=False)
        except (ProtocolError, AttributeError, ValueError):
            return None
        if not kept:
            return None
        self.displays.append(kept)
        return Display(kept, message.fields.get("is_result") is True)
