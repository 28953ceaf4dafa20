"""`fumehood chat` answers one question after another, and has slash commands for files and tools."""

import contextlib
import glob
import io
import os
import re
import shlex
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

from fumehood.agent.conversation import ActiveConversation
from fumehood_sandbox.errors import FumehoodError, UsageError
from fumehood_sandbox.result import list_files
from fumehood_sandbox.units import format_size

from .. import status
from ..saving import DownloadFolder, Saver, short_path
from ..terminal.keyboard import exit_on_termination
from ..terminal.screen import Screen
from ..terminal.text import format_tool
from .ask import ask_question, show_id, start_conversation
from .history import format_time, show_stored_answer

_HELP = """\
/add PATH...   attach files or folders
/files         list the attached and the saved files
/tools         list the tools of the model and of its code
/open [NAME]   show a saved picture; by default, the latest
/help          show this list
/exit          leave; Ctrl-D does too
Anything else is a question. Ctrl-C stops it and keeps the conversation."""

# A question may begin with a path, such as /mnt/data/sales.csv.
_COMMAND = re.compile(r"(/[A-Za-z?]*)(?:\s+(.*))?", re.DOTALL)
# /open shows only pictures, since untrusted code wrote the file.
# Web pages and SVG run scripts, and spreadsheets run formulas, all outside the sandbox.
_PICTURE_SIGNATURES = {
    ".png": b"\x89PNG\r\n\x1a\n",
    ".jpg": b"\xff\xd8\xff",
    ".jpeg": b"\xff\xd8\xff",
    ".gif": b"GIF8",
}
_VIEWER_START_SECONDS = 1


def run(arguments: Namespace) -> int:
    """Begin or resume a conversation, and answer questions until the input ends."""
    folder = DownloadFolder(arguments.out)
    resume = arguments.resume
    if resume and not resume.isalnum() and os.path.exists(resume):
        # In `chat --resume sales.csv`, the word is a file to attach, and not an id.
        resume, arguments.files = "last", [resume, *arguments.files]
    with exit_on_termination(), Screen() as screen:
        if resume is not None:
            screen.busy("Bringing back the conversation's variables and files")
        with start_conversation(arguments, screen, resume) as conversation:
            screen.settle()
            return _Chat(conversation, screen, folder).run()


class _Chat:
    """Reads lines from the user, and treats each as a slash command or a question."""

    def __init__(self, conversation: ActiveConversation, screen: Screen, folder: DownloadFolder) -> None:
        self._conversation = conversation
        self._screen = screen
        self._folder = folder
        self._status = status.DONE
        self._commands: dict[str, Callable[[str], None]] = {
            "/add": self._add,
            "/files": self._files,
            "/tools": self._tools,
            "/open": self._open,
            "/help": lambda _: self._screen.result(_HELP),
        }

    def run(self) -> int:
        """Handle lines until the input ends. For piped input, return the last question's exit status."""
        typed = sys.stdin.isatty()
        self._greet(typed)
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

    def _greet(self, typed: bool) -> None:
        screen = self._screen
        if resumed := self._conversation.resumed:
            stored = resumed.conversation
            source = " from its snapshot" if resumed.has_snapshot else ""
            cells = (
                f": {resumed.rebuilt} of {len(stored.cells)} cells ran again" if resumed.has_replayed else ""
            )
            screen.line(f"Resumed conversation {stored.id}{source}{cells}.", style="dim")
            for turn in stored.turns[-1:] if typed else ():
                asked = format_time(turn.time)
                screen.line(f"\nThe last question, on {asked}: {turn.question}", style="bold")
                show_stored_answer(screen, turn)
        if typed:
            inputs = self._conversation.session.runner.inputs
            attached = f"Attached: {list_files(inputs)}. " if inputs else ""
            screen.line(f"{attached}Ask a question, or type /help.", style="dim")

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
            raise UsageError(f"{line[:60]} is not a command. /help lists the commands.")

    def _ask(self, question: str) -> None:
        saver = Saver(self._screen, self._folder)
        self._status = status.INTERRUPTED
        was_stored = self._conversation.is_stored
        try:
            self._status = status.of_work(
                ask_question(self._conversation, question, self._screen, saver).limit
            )
            saver.report()
        except FumehoodError as error:
            self._status = status.of_error(error)
            raise
        finally:
            if not was_stored:
                show_id(self._screen, self._conversation)

    def _add(self, text: str) -> None:
        if not text:
            raise UsageError("Name a file or folder, as in /add sales.csv")
        for path in _expand_paths(text):
            try:
                added = self._conversation.upload(path)
            except UsageError as error:
                self._screen.error(str(error))
            else:
                self._screen.line(f"Attached {list_files(added) or 'nothing new'}")

    def _files(self, _: str) -> None:
        inputs = self._conversation.session.runner.inputs
        lines = [f"attached  {file.name} ({format_size(file.size)})" for file in inputs]
        lines += [f"dataset   {name}" for name in self._conversation.session.policy.datasets]
        lines += [f"saved     {short_path(path)}" for path in self._folder.saved]
        self._screen.result("\n".join(lines) or "No files yet. Attach one with /add PATH.")

    def _tools(self, _: str) -> None:
        gate = self._conversation.session.gate
        entries = [(tool.name, tool.name, tool.description) for tool in self._conversation.tools]
        entries += [(tool.name, f"tools.{tool.signature}", tool.description) for tool in gate.for_code]
        for name, heading, description in entries:
            self._screen.result(
                format_tool(heading, description, ["needs approval"] * gate.needs_approval(name))
            )
        if not entries:
            self._screen.result("The policy allows no tool.")

    def _open(self, name: str) -> None:
        latest_first = self._folder.saved[::-1]
        if not name:
            path = next(filter(_is_picture, latest_first), None)
        else:
            ending = os.sep + os.path.normpath(name.strip("'\"")).lstrip(os.sep)
            path = next((path for path in latest_first if str(path).endswith(ending)), None)
        if path is None:
            raise UsageError(f"No {name or 'picture'} has been saved. /files lists the saved files.")
        _open_picture(path)
        self._screen.line(f"Opened {short_path(path)}")


def _piped_lines() -> Iterator[str]:
    try:
        yield from io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError("The input is not UTF-8 text. Save it as UTF-8.") from None


def _expand_paths(text: str) -> Iterator[str]:
    """Yield the paths in a line, reading quotes, ~ and * as a shell would. One path needs no quotes."""
    words = [text]
    if not os.path.lexists(os.path.expanduser(text)):
        with contextlib.suppress(ValueError):
            words = shlex.split(text.replace("\\", "/") if os.name == "nt" else text)
    for word in map(os.path.expanduser, words):
        yield from [word] if os.path.lexists(word) else sorted(glob.glob(word)) or [word]


def _is_picture(path: Path) -> bool:
    # Some desktops choose the program by content, so the name alone proves nothing.
    signature = _PICTURE_SIGNATURES.get(path.suffix.lower())
    with contextlib.suppress(OSError), path.open("rb") as file:
        return signature is not None and file.read(len(signature)) == signature
    return False


def _open_picture(path: Path) -> None:
    if not path.exists():
        raise UsageError(f"{path} is no longer there.")
    if not _is_picture(path):
        raise UsageError(
            "/open shows only PNG, JPEG and GIF pictures, because other files can run code outside the "
            f"sandbox. If you trust this one, open it yourself: {path}"
        )
    try:
        _launch(path)
    except OSError:
        raise UsageError(f"No viewer could be started here. The picture is at {path}") from None


def _launch(path: Path) -> None:
    if sys.platform == "win32":
        os.startfile(path)
        return
    command = ["open" if sys.platform == "darwin" else "xdg-open", path]
    nowhere = subprocess.DEVNULL
    viewer = subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True)
    # Some openers return at once, and others only when the window closes.
    with contextlib.suppress(subprocess.TimeoutExpired):
        if viewer.wait(_VIEWER_START_SECONDS):
            raise ChildProcessError(command[0])
