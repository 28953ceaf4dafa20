"""The loop of `chat`, and its slash commands."""

import contextlib
import glob
import io
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator

from fumehood.agent.conversation import ActiveConversation
from fumehood_sandbox.errors import FumehoodError, UsageError
from fumehood_sandbox.result import list_files
from fumehood_sandbox.units import format_size

from . import status
from .opener import is_picture, open_picture
from .output_folder import OutputFolder
from .question import put_question, show_id
from .saving import Saver, short_path
from .screen import Screen
from .text import tool_entry
from .transcript import show_resumed

HELP = """\
/add PATH...   attach files or folders
/files         list the attached and the saved files
/tools         list the tools of the model and of its code
/open [NAME]   show a saved picture; by default, the latest
/help          show this list
/exit          leave; Ctrl-D does too
Anything else is a question. Ctrl-C stops it and keeps the conversation."""

# A question may begin with a path, such as /mnt/data/sales.csv.
_COMMAND = re.compile(r"(/[A-Za-z?]*)(?:\s+(.*))?", re.DOTALL)


class Conversation:
    def __init__(self, agent: ActiveConversation, screen: Screen, folder: OutputFolder) -> None:
        self._agent = agent
        self._screen = screen
        self._folder = folder
        self._status = status.DONE
        self._commands: dict[str, Callable[[str], None]] = {
            "/add": self._add,
            "/files": self._files,
            "/tools": self._tools,
            "/open": self._open,
            "/help": lambda _: self._say(HELP),
        }

    def run(self) -> int:
        """Talk until the input ends. For a script's sake, piped input gives its last question's status."""
        typed = sys.stdin.isatty()
        if resumed := self._agent.resumed:
            show_resumed(self._screen, resumed.conversation, resumed.rebuilt, with_answer=typed)
        if typed:
            attached = (
                f"Attached: {list_files(self._agent.session.runner.inputs)}. "
                if self._agent.session.runner.inputs
                else ""
            )
            self._screen.line(f"{attached}Ask a question, or type /help.", style="dim")
        for line in filter(None, map(str.strip, self._typed_lines() if typed else _piped_lines())):
            if line.lower() in ("/exit", "/quit"):
                break
            try:
                self._handle(line)
            except FumehoodError as error:
                self._screen.error(str(error))
            except KeyboardInterrupt:
                self._screen.error("cancelled")
        return status.DONE if typed else self._status

    def _typed_lines(self) -> Iterator[str]:
        with contextlib.suppress(ImportError):
            import readline

            if "libedit" not in (readline.__doc__ or ""):
                readline.parse_and_bind("set enable-bracketed-paste on")  # Pasted lines are one question.
        # input() would write its prompt into a redirected stdout, among the answers.
        on_terminal = sys.stdout.isatty()
        while True:
            print("\n" if on_terminal else "\n> ", end="", file=self._screen.work, flush=True)
            try:
                yield input("> " if on_terminal else "")
            except UnicodeDecodeError:
                self._screen.error(f"That was not {sys.stdin.encoding} text. Check the terminal's encoding.")
            except KeyboardInterrupt:
                self._screen.line("\nType /exit or press Ctrl-D to leave.", style="dim")
            except EOFError:
                self._screen.line("")
                return

    def _handle(self, line: str) -> None:
        command = _COMMAND.fullmatch(line)
        if not command:
            self._ask(line)
        elif action := self._commands.get(command[1].lower()):
            action(command[2] or "")
        else:
            raise UsageError(f"Cannot run {line.split()[0]} like that. /help lists the commands.")

    def _ask(self, question: str) -> None:
        saver = Saver(self._screen, self._folder)
        self._status = status.INTERRUPTED
        was_stored = self._agent.is_stored
        try:
            self._status = status.of_work(put_question(self._agent, question, self._screen, saver).limit)
            saver.report()
        except FumehoodError as error:
            self._status = status.of_error(error)
            raise
        finally:
            if not was_stored:
                show_id(self._screen, self._agent)

    def _add(self, text: str) -> None:
        if not text:
            raise UsageError("Name a file or folder, as in /add sales.csv")
        for path in _paths(text):
            try:
                added = self._agent.upload(path)
            except UsageError as error:
                self._screen.error(str(error))
            else:
                self._screen.line(f"Attached {list_files(added) or 'nothing new'}")

    def _files(self, _: str) -> None:
        lines = [
            f"attached  {file.name} ({format_size(file.size)})" for file in self._agent.session.runner.inputs
        ]
        lines += [f"saved     {short_path(path)}" for path in self._folder.saved]
        self._say("\n".join(lines) or "No files yet. Attach one with /add PATH.")

    def _tools(self, _: str) -> None:
        gate = self._agent.session.gate
        entries = [(tool.name, tool.name, tool.description) for tool in self._agent.tools]
        entries += [(tool.name, f"tools.{tool.signature}", tool.description) for tool in gate.for_code]
        for name, heading, description in entries:
            self._say(tool_entry(heading, description, ["needs approval"] * gate.needs_approval(name)))
        if not entries:
            self._say("The policy allows no tool.")

    def _open(self, name: str) -> None:
        latest_first = self._folder.saved[::-1]
        if not name:
            path = next(filter(is_picture, latest_first), None)
        else:
            ending = os.sep + os.path.normpath(name.strip("'\"")).lstrip(os.sep)
            path = next((path for path in latest_first if str(path).endswith(ending)), None)
        if path is None:
            raise UsageError(f"No {name or 'picture'} has been saved. /files lists what has.")
        open_picture(path)
        self._screen.line(f"Opened {short_path(path)}")

    def _say(self, text: str) -> None:
        self._screen.line(text, self._screen.results)


def _piped_lines() -> Iterator[str]:
    try:
        yield from io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError("The input is not UTF-8 text. Save it as UTF-8.") from None


def _paths(text: str) -> Iterator[str]:
    """No shell has seen the line, so quotes, ~ and * are read here. A single path needs no quotes."""
    words = [text]
    if not os.path.lexists(os.path.expanduser(text)):
        with contextlib.suppress(ValueError):
            words = shlex.split(text.replace("\\", "/") if os.name == "nt" else text)
    for word in map(os.path.expanduser, words):
        yield from [word] if os.path.lexists(word) else sorted(glob.glob(word)) or [word]
