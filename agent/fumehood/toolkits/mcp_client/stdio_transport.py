"""A server that is a program on the host."""

import asyncio
import collections
import contextlib
import os
import shutil
import sys
import threading
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from mcp import StdioServerParameters, stdio_client
from mcp.shared.exceptions import ConnectionClosedError

from fumehood.policy.sections.mcp import McpServer
from fumehood.tools.outage import Unusable

_WATCHDOG = Path(__file__).with_name("watchdog.py")
_LAST_LINES = 5
_LONGEST_LINE = 4096


class OverStdio:
    def __init__(self, section: McpServer, folder: Path, on_end: Callable[[], None]) -> None:
        self._section, self._folder, self._on_end = section, folder, on_end
        self._said: collections.deque[bytes] = collections.deque(maxlen=_LAST_LINES)

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        parameters = self._parameters()
        reading, writing = os.pipe()
        loop = asyncio.get_running_loop()
        threading.Thread(
            target=self._listen, args=(reading, loop), name="fumehood-mcp-stderr", daemon=True
        ).start()
        with open(writing, "w") as errors:
            # To `env` the SDK adds only PATH, HOME and the like.
            async with stdio_client(parameters, errors) as streams:
                errors.close()
                yield streams

    def last_words(self) -> str:
        said = b"".join(self._said.copy()).decode(errors="replace").strip()
        return said and f"It last wrote: {said}"

    def explain(self, error: BaseException) -> Unusable:
        if isinstance(error, ConnectionClosedError):
            return Unusable("its program ended", self.last_words())
        return Unusable("its program did not answer as an MCP server", f"({error}) {self.last_words()}")

    def _parameters(self) -> StdioServerParameters:
        section = self._section
        cwd = self._folder / os.path.expanduser(section.cwd or "")
        if not cwd.is_dir():
            raise Unusable("its cwd is not a folder", f"Create {cwd}, or correct cwd.")
        command = os.path.expanduser(section.command or "")
        if os.path.dirname(command):
            command = str(self._folder / command)
        if not (program := shutil.which(command, path=section.env.get("PATH"))):
            advice = "Put its arguments in args." if " " in command else "Install it, or give its full path."
            raise Unusable("its command was not found", f"There is no program {command}. {advice}")
        words = [os.path.abspath(program), *section.args]
        if sys.platform != "win32":  # There the SDK's job object does the keeper's work.
            words = [sys.executable, "-I", "-S", str(_WATCHDOG), str(os.getpid()), *words]
        return StdioServerParameters(command=words[0], args=words[1:], env=section.env, cwd=cwd)

    def _listen(self, descriptor: int, loop: asyncio.AbstractEventLoop) -> None:
        """Its stderr may hold secrets, so it is not passed on. The end of it is the end of the program."""
        with open(descriptor, "rb") as errors:
            is_start = True
            while line := errors.readline(_LONGEST_LINE):
                is_whole = line.endswith(b"\n") or len(line) < _LONGEST_LINE
                if is_start and is_whole:  # Half a secret would pass the redaction.
                    self._said.append(line)
                is_start = is_whole
        loop.call_soon_threadsafe(self._on_end)
