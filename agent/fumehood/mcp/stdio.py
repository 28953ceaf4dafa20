"""Serves one client on standard input and output."""

import asyncio
import contextlib
import os
import signal
import threading
from collections.abc import AsyncIterator
from typing import Any, TextIO, cast

import anyio
from mcp.server.stdio import stdio_server

from .local import LocalHost
from .protocol import serving

# At the end of its input the SDK drops what is unanswered, as when a script pipes a few requests in.
_SECONDS_FOR_LAST_ANSWERS = 0.2


def take_streams() -> tuple[TextIO, TextIO]:
    """Reserve stdin and stdout for the protocol, and send whatever else is printed to stderr.

    The SDK does this only while it serves, but tools are imported before that.
    """
    source = os.fdopen(os.dup(0), encoding="utf-8", errors="replace")
    sink = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return source, sink


async def serve(host: LocalHost, source: TextIO, sink: TextIO) -> None:
    """Serve until the input ends or a signal comes, and then end the sandbox."""
    try:
        async with (
            serving(lambda _: host) as server,
            stdio_server(cast(Any, _lines(source)), anyio.wrap_file(sink)) as (reading, writing),
        ):
            await server.run(reading, writing, server.create_initialization_options())
    except* BrokenPipeError:
        pass  # The client has gone, which is an end like any other.
    finally:
        await host.close()
        with contextlib.suppress(OSError):
            sink.close()


async def _lines(source: TextIO) -> AsyncIterator[str]:
    """Yield the input's lines until a signal comes. The SDK's own reader would wait for one more line."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str]()

    def hand_over(line: str) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has ended.
            loop.call_soon_threadsafe(lines.put_nowait, line)

    def read() -> None:
        with contextlib.suppress(OSError), source:
            for line in source:
                hand_over(line)
        hand_over("")

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: hand_over(""))
    threading.Thread(target=read, name="fumehood-stdin", daemon=True).start()
    while line := await lines.get():
        yield line
    await asyncio.sleep(_SECONDS_FOR_LAST_ANSWERS)
