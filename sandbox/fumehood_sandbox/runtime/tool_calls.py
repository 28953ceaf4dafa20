"""The host's side of a cell's tool calls. Each runs on a thread of its own, and replies in pieces."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from fumehood_sandbox.guest.frames import Frame, ProtocolError, frame
from fumehood_sandbox.log import logger

from .cancellation import CancellationToken
from .hooks import Denial, GuestCall, ToolFailure, ToolHandler, refuse_all
from .messages import CallMessage

_PIECE_BYTES = 2**20
_MAX_OPEN = 16
_MAX_MESSAGE_CHARS = 4000
# A cell's clock stands still during calls, so without this a loop of calls could run for ever.
MAX_CALLS = 10_000
MAX_SECONDS = 3600


class _OpenCall:
    """A tool call from the guest that has not been answered in full."""

    call: GuestCall

    def __init__(self, request: int) -> None:
        self.answer = b""
        """What came with the guest's last request: the result of a task."""
        self.request: int | None = request
        """The guest's request that awaits a reply."""
        self.asked_at = time.monotonic()
        self.wanted = queue.SimpleQueue[bool]()
        """Gets True when the guest asks for more, and False when the call is cancelled."""


class ToolCalls:
    """Answers the tool calls of one cell with `handler`, within the limits on their number and time."""

    def __init__(self, handler: ToolHandler, send: Callable[[Frame], None]) -> None:
        self._handler, self._send = handler, send
        self._open: dict[int, _OpenCall] = {}
        self._count = 0
        self._cancelled = False
        self.waited = 0.0
        """Seconds that the cell has spent waiting for replies."""

    @property
    def are_awaited(self) -> bool:
        """Whether the guest is waiting for a reply."""
        return any(each.request is not None for each in list(self._open.values()))

    def on_frame(self, message: Frame) -> None:
        """Handle a `call` frame, which begins a call or asks for the next piece of its reply."""
        request, continued = message.fields.get("id"), message.fields.get("more_of")
        if type(request) is not int or type(continued) not in (int, type(None)):
            raise ProtocolError("a malformed tool call")
        if continued is None:
            self._begin(request, CallMessage.read(message.body))
        elif (unfinished := self._open.get(continued)) and unfinished.request is None:
            unfinished.request, unfinished.asked_at = request, time.monotonic()
            unfinished.answer = message.body
            unfinished.wanted.put(True)
        else:
            self._send(frame("reply", id=request, error="The call was cancelled."))

    def cancel(self) -> None:
        """Cancel the open calls, and any that come later."""
        self._cancelled = True
        for each in list(self._open.values()):
            each.call.cancelled.set()

    def close(self) -> None:
        """Cancel the open calls, and let go of the handler, which would keep its owner alive."""
        self.cancel()
        self._handler = refuse_all

    def _begin(self, request: int, asked: CallMessage) -> None:
        self._count += 1
        if len(self._open) >= _MAX_OPEN or request in self._open or self._count > 2 * MAX_CALLS:
            raise ProtocolError("too many tool calls")
        if self._count > MAX_CALLS or self.waited > MAX_SECONDS:
            limit = f"One cell may make {MAX_CALLS:,} tool calls, and wait {MAX_SECONDS:,} s for them."
            self._send(frame("reply", id=request, error=limit))
            return
        opened = _OpenCall(request)

        def ask_worker(task: bytes) -> bytes:
            return self._exchange(opened, frame("reply", task, task=True, more_of=request))

        opened.call = GuestCall(asked.name, asked.arguments, CancellationToken(), ask_worker)
        self._open[request] = opened
        if self._cancelled:
            opened.call.cancelled.set()
        threading.Thread(
            target=self._answer, args=(self._handler, request, opened), name="fumehood-tool", daemon=True
        ).start()

    def _answer(self, handler: ToolHandler, number: int, opened: _OpenCall) -> None:
        try:
            last = self._stream(handler, number, opened)
        except ToolFailure as failure:
            last = frame("reply", error=str(failure)[:_MAX_MESSAGE_CHARS], denied=isinstance(failure, Denial))
        except Exception:
            logger.exception("The handler of tool calls failed.")
            last = frame("reply", error=f"{opened.call.name} failed on the host.")
        del self._open[number]
        self._reply(opened, last)

    def _stream(self, handler: ToolHandler, number: int, opened: _OpenCall) -> Frame:
        """Send all pieces but the last, and return that."""
        reply = handler(opened.call)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(getattr(reply.chunks, "close", lambda: None))
            pieces = _pieces(reply.chunks)
            piece = next(pieces, b"")
            for following in pieces:
                self._exchange(opened, frame("reply", piece, format=reply.format, more_of=number))
                piece = following
        return frame("reply", piece, format=reply.format)

    def _exchange(self, opened: _OpenCall, reply: Frame) -> bytes:
        self._reply(opened, reply)
        with opened.call.cancelled.on_cancel(lambda: opened.wanted.put(False)):
            if not opened.wanted.get():
                raise ToolFailure("The call was cancelled.")
        return opened.answer

    def _reply(self, opened: _OpenCall, reply: Frame) -> None:
        if (request := opened.request) is not None:
            self.waited += time.monotonic() - opened.asked_at
            opened.request = None
            self._send(reply._replace(fields={**reply.fields, "id": request}))


def _pieces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        while len(pending) >= _PIECE_BYTES:
            yield bytes(pending[:_PIECE_BYTES])
            del pending[:_PIECE_BYTES]
    if pending:
        yield bytes(pending)
