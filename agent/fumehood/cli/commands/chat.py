"""`fumehood chat` answers one question after another, and has slash commands for the rest of the work."""

import contextlib
import glob
import io
import os
import re
import shlex
import subprocess
import sys
import textwrap
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

from fumehood.agent import suggestions
from fumehood.agent.budget import Budget
from fumehood.agent.conversation import ActiveConversation
from fumehood.agent.profiles.catalog import Catalog
from fumehood.store import ConversationStore
from fumehood.tools.context import CallContext
from fumehood_sandbox.errors import FumehoodError, UsageError
from fumehood_sandbox.result import list_files
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.units import format_size

from .. import status
from ..saving import DownloadFolder, Saver, short_path
from ..terminal.events import show_cell
from ..terminal.keyboard import ctrl_c_calls, exit_on_termination, terminal_approver
from ..terminal.screen import Screen
from ..terminal.text import format_tool
from .ask import ask_question, check_answer, show_id, start_conversation
from .history import format_time, shorten, show_stored_answer

_HELP = """\
/add PATH...        attach files or folders
/files              list the attached and the saved files
/suggest [en|zh]    suggest questions about the attached files
/run [CODE]         run your own Python; with no CODE, the lines up to /end
/check              compare the last answer with an independent attempt
/retry [QUESTION]   ask the last question again, or this one in its place, in a branch
/turns              list the questions and your own cells, with their numbers
/branch [TURN]      go on in a branch, with the variables as they were after that turn
/note [TEXT]        save a note in the project; with no TEXT, those that were just proposed
/rename TITLE       give the conversation a title
/tools              list the tools of the model and of its code
/open [NAME]        show a saved picture; by default, the latest
/help               show this list
/exit               leave; Ctrl-D does too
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
_PROMPT = "> "
_CANCELLED = "\x03"
"""The line that stands for Ctrl-C while a cell is being typed."""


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
        with contextlib.closing(_Chat(start_conversation(arguments, screen, resume), screen, folder)) as chat:
            screen.settle()
            return chat.run()


class _Chat:
    """Reads lines from the user, and treats each as a slash command or a question."""

    def __init__(self, conversation: ActiveConversation, screen: Screen, folder: DownloadFolder) -> None:
        self._conversation = conversation
        self._screen = screen
        self._folder = folder
        self._status = status.DONE
        self._is_typed = sys.stdin.isatty()
        self._prompt = _PROMPT
        self._lines = self._typed_lines() if self._is_typed else _piped_lines()
        self._commands: dict[str, Callable[[str], None]] = {
            "/add": self._add,
            "/files": self._files,
            "/suggest": self._suggest,
            "/run": self._run,
            "/check": self._check,
            "/retry": self._retry,
            "/turns": self._turns,
            "/branch": self._branch,
            "/note": self._note,
            "/rename": self._rename,
            "/tools": self._tools,
            "/open": self._open,
            "/help": lambda _: self._screen.result(_HELP),
        }

    def run(self) -> int:
        """Handle lines until the input ends. For piped input, return the status of the last work."""
        self._greet(self._is_typed)
        for line in filter(None, map(str.strip, self._lines)):
            if line.lower() in ("/exit", "/quit"):
                break
            try:
                self._handle(line)
            except FumehoodError as error:
                self._screen.error(str(error))
            except KeyboardInterrupt:
                self._screen.error("cancelled")
        return status.DONE if self._is_typed else self._status

    def close(self) -> None:
        """Close the conversation, which by now may be a branch of the first."""
        self._conversation.close()

    def _greet(self, typed: bool) -> None:
        screen = self._screen
        if resumed := self._conversation.resumed:
            stored = resumed.conversation
            source = " from its snapshot" if resumed.has_snapshot else ""
            cells = (
                f": {resumed.rebuilt} of {len(stored.cells)} cells ran again" if resumed.has_replayed else ""
            )
            screen.line(f"Resumed conversation {stored.id}{source}{cells}.", style="dim")
            for turn in [each for each in stored.turns if each.author != "user"][-1:] if typed else ():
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
            gap = "\n" if self._prompt == _PROMPT else ""
            print(gap if on_terminal else gap + self._prompt, end="", file=self._screen.work, flush=True)
            try:
                yield input(self._prompt if on_terminal else "")
            except UnicodeDecodeError:
                self._screen.error(f"That was not {sys.stdin.encoding} text. Check the terminal's encoding.")
            except KeyboardInterrupt:
                if self._prompt != _PROMPT:
                    yield _CANCELLED
                else:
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

    @contextlib.contextmanager
    def _working(self) -> Iterator[Saver]:
        """Provide a saver for one piece of work, and keep the status of its failure."""
        self._status, was_stored = status.INTERRUPTED, self._conversation.is_stored
        try:
            yield (saver := Saver(self._screen, self._folder))
            saver.report()
        except FumehoodError as error:
            self._status = status.of_error(error)
            raise
        finally:
            if not was_stored:
                show_id(self._screen, self._conversation)

    def _ask(self, question: str) -> None:
        with self._working() as saver:
            answer = ask_question(self._conversation, question, self._screen, saver)
            self._status = status.of_work(answer.limit)
        if answer.proposed_notes:
            self._screen.line("Type /note to save it for the project.", style="dim")

    def _run(self, code: str) -> None:
        conversation, budget = self._conversation, Budget(self._conversation.session.policy.agent)
        with self._working() as saver:
            events = conversation.run(code or self._read_cell(), budget, terminal_approver(self._screen))
            with ctrl_c_calls(lambda: budget.stop("user")), contextlib.closing(events):
                result = show_cell(self._screen, events)
            saver.save_files(conversation.artifacts.recent, conversation.open_output)
            self._status = status.of_work(None if result.ok else result.status)

    def _read_cell(self) -> str:
        """Return the lines up to /end, or up to the end of the input."""
        if self._is_typed:
            self._screen.line("Type Python, and then /end on a line of its own.", style="dim")
        lines, self._prompt = [], "... "
        try:
            for line in self._lines:
                if line == _CANCELLED:
                    raise KeyboardInterrupt
                if line.strip().lower() == "/end":
                    break
                lines.append(line.rstrip("\r\n"))
        finally:
            self._prompt = _PROMPT
        return textwrap.dedent("\n".join(lines))

    def _check(self, _: str) -> None:
        with self._working():
            check = check_answer(self._conversation, self._screen)
            self._status = status.of_check(check.agrees, check.limit)

    def _retry(self, question: str) -> None:
        with self._working():
            turns = self._conversation.turns()
            if not (asked := [at for at, turn in enumerate(turns) if turn.author != "user"]):
                raise UsageError("There is no question to ask again yet.")
            self._move_to_branch(before=asked[-1])
        self._ask(question or turns[asked[-1]].question)

    def _turns(self, _: str) -> None:
        lines = []
        for number, turn in enumerate(self._conversation.turns(), 1):
            code = "".join(cell.code for cell in turn.cells)
            lines.append(f"{number:>3}  {shorten(turn.question or f'/run {code}')}")
        self._screen.result("\n".join(lines) or "No turns yet. Ask a question, or /run a cell.")

    def _branch(self, number: str) -> None:
        with self._working():
            count = len(self._conversation.turns())
            if count and number and number not in map(str, range(1, count + 1)):
                raise UsageError(f"Give a turn from 1 to {count}, as in /branch 1. /turns lists them.")
            self._move_to_branch(turn=int(number) - 1 if count and number else None)
            self._status = status.DONE

    def _move_to_branch(self, *, turn: int | None = None, before: int | None = None) -> None:
        old, screen = self._conversation, self._screen
        screen.busy("Bringing back the variables and files")
        self._conversation = new = old.branch(turn, before, CallContext("model", terminal_approver(screen)))
        old.close()
        screen.settle()
        if new.is_stored:
            screen.line(
                f"Now in the branch {new.id}. `fumehood chat --resume {old.id}` goes back.", style="dim"
            )
        else:
            screen.line("Now in a branch. The policy stores nothing, so the original is gone.", style="dim")

    def _note(self, text: str) -> None:
        from fumehood.projects.notes import Notes

        conversation = self._conversation
        if not (project := conversation.project and conversation.project.open()):
            raise UsageError("Only a project has notes. Begin with: fumehood chat --project NAME")
        if text:
            saved = [Notes(project).save(text)]
        else:
            with conversation.recorded() as stored:
                answers = [turn.answer for turn in stored.turns if turn.answer]
                if not (proposed := answers and answers[-1].proposed_notes):
                    raise UsageError(
                        "The last answer proposed no note. Give one, as in /note Amounts are in cents"
                    )
                saved = [
                    Notes(project).save(each.text, title=each.title, conversation=stored) for each in proposed
                ]
        self._screen.line(f"Saved the note {'; '.join(note.title for note in saved)}")

    def _rename(self, title: str) -> None:
        if not title:
            raise UsageError("Give a title, as in /rename March review")
        if not (self._conversation.id and self._conversation.is_stored):
            raise UsageError(
                "Only a stored conversation has a title. Ask a question first, with agent.store on."
            )
        self._screen.line(f"Renamed: {ConversationStore().rename(self._conversation.id, title)}")

    def _suggest(self, language: str) -> None:
        language = language.lower() or ("zh" if os.environ.get("LANG", "").startswith("zh") else "en")
        cancel = CancellationToken()
        with ctrl_c_calls(cancel.set):
            questions = suggestions.for_inputs(Catalog(self._conversation.session), language, cancel)
        self._screen.result("\n".join(questions) or "Attach a table or a document first, with /add PATH.")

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
