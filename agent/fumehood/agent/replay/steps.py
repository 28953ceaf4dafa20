"""Runs recorded steps again, for a resume or a replay, and compares their results with the record."""

import collections
import difflib
import functools
import itertools
import re
import zipfile
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO

from fumehood.events import Code, Event, ToolUsed
from fumehood.models.messages import ToolCall
from fumehood.session.artifacts import Artifacts
from fumehood.session.permissions import secret_hider
from fumehood.session.session import CellRequest, Session
from fumehood.store.conversation import Cell, Conversation, DirectCall, Setup, Step, StoredFile
from fumehood.store.writer import sha256_of
from fumehood.tools.context import CallContext
from fumehood_sandbox.errors import FileError
from fumehood_sandbox.guest.layout import PLOTLY_TYPE
from fumehood_sandbox.items import printed_text
from fumehood_sandbox.result import Finished, Result, head_and_tail

from .policy import ReplayPolicy
from .tool_calls import ToolCallReplayer

# These differ between any two runs: a cell's number in the sandbox, and an object's address.
_INCIDENTAL = re.compile(r"(?<=<cell )\d+(?=>)|(?<= at 0x)[0-9a-f]{6,}(?=>)")
_CHANCE = re.compile(
    r"\brandom[.(]|\bfrom (?:numpy\.)?random import|\b(?:using sample|tablesample)\b"
    r"|\b(?:sample|shuffle|permutation|default_rng|rvs|train_test_split|RandomForest\w+|KMeans)\(",
    re.IGNORECASE,
)
_SEED = re.compile(
    r"\b(?:seed|default_rng|RandomState|Random|REPEATABLE) ?\(\w|\b(?:seed|random_state) ?= ?\d"
)
# With the sources of randomness that take no seed.
_CLOCK = re.compile(
    r"\b(?:now|utcnow|today|time_ns|perf_counter|monotonic|uuid[14]?|urandom|token_\w+|mk[sd]temp)\("
    r"|\btime\(\)|\bcurrent_(?:date|time|timestamp)\b|[\"'](?:now|today)[\"']",
    re.IGNORECASE,
)
_TIMESTAMPED = (".pdf", ".svg")
_ARCHIVES = (".xlsx", ".xlsm", ".docx", ".pptx", ".ods", ".zip", ".npz")
_TIMESTAMPED_MEMBERS = ("docProps/core.xml", "meta.xml")
_COMPARED_LINES = 200
_SHOWN_LINES = 20
_SHOWN_CHARS = 300
# Run again, these would only fail again, slowly, or go further than they did.
_NOT_REPEATED = {
    "timeout": "it timed out",
    "cancelled": "it was cancelled",
    "out_of_memory": "it ran out of memory",
    "crashed": "it crashed",
    "unfinished": "it never finished",
}


@dataclass(frozen=True)
class Difference:
    """One way in which a step's new result differs from the recorded one."""

    what: str
    """`status`, `error`, `stdout`, `stderr`, `value`, `displays`, `charts` or `file`."""
    detail: str


@dataclass(frozen=True)
class Outcome:
    """What came of running one step again."""

    step: Cell | DirectCall
    status: str | None = None
    """The new status, or None if the step did not run."""
    skipped: str | None = None
    """Why the step did not run."""
    result: Result | None = None
    differences: list[Difference] = field(default_factory=list)
    unanswered: list[str] = field(default_factory=list)
    """Why calls that it made got no reply from the record."""

    @property
    def fails_now(self) -> bool:
        """Whether the step fails in a way in which it did not before."""
        was = self.step.status if isinstance(self.step, Cell) else "ok"
        return bool(self.unanswered) or self.status not in (None, "ok", was)


class StepRunner:
    """Runs a conversation's steps in a session. With `live`, tools are called and the record is not used."""

    def __init__(
        self,
        conversation: Conversation,
        session: Session,
        context: CallContext,
        artifacts: Artifacts,
        replay_policy: ReplayPolicy,
        live: bool = False,
    ) -> None:
        self._conversation, self._session, self._artifacts = conversation, session, artifacts
        self._gate, self._replay_policy, self._live = session.gate, replay_policy, live
        self._context, self._hide = context, secret_hider(session.gate)
        self.comparison = Comparison(conversation, artifacts.peek, self._hide)
        self.from_record = collections.Counter[str]()
        """The calls that were answered from the record, by tool."""

    def run(self, step: Step, setup: Setup) -> Generator[Event | Outcome, None, None]:
        """Run a step again, and yield its events and its `Outcome`. One that need not run yields nothing."""
        if isinstance(step, DirectCall):
            yield from self._call(step)
        elif isinstance(step, Cell):
            why = _why_skipped(step)
            yield from [Outcome(step, skipped=why)] if why else self._cell(step, setup)

    def _cell(self, cell: Cell, setup: Setup) -> Generator[Event | Outcome, None, None]:
        why_unusable = functools.partial(self._replay_policy.why_unusable, setup, calls=cell.calls)
        replayer = ToolCallReplayer(self._gate, self._conversation, cell, why_unusable, self._hide)
        request = CellRequest(cell.code, None, cell.checkpoint, None if self._live else replayer.invoke)
        yield Code(cell.code)
        with closing(self._session.stream(request, self._context)) as events:
            while not isinstance(event := next(events), Finished):
                yield event
        yield event
        result = event.result
        self._artifacts.collect(cell.code, result)
        self.from_record += replayer.answered
        differences = self.comparison.of(cell, result)
        yield Outcome(cell, result.status, None, result, differences, list(replayer.unanswered))

    def _call(self, call: DirectCall) -> Generator[Event | Outcome, None, None]:
        # A direct call gave its result to the model, so cells rely on it only if it acted in the sandbox.
        tool = self._gate.definitions.get(call.tool)
        acts_inside = tool and tool.traits.runs_in_sandbox
        if not call.ok or not (acts_inside or self._live):
            return
        try:
            arguments = ToolCall(call.tool, call.arguments).parse()
        except ValueError:
            yield Outcome(call, skipped="its arguments cannot be read")
            return
        with self._artifacts.collecting():
            result = self._session.call_tool(call.tool, arguments, replace(self._context, origin="model"))
        output = self._gate.format_result(result)
        yield ToolUsed(call.tool, call.arguments, result.ok, output)
        differences = [] if output == call.output else [Difference("value", "its result is not the same")]
        yield Outcome(call, result.outcome, differences=differences)


def _why_skipped(cell: Cell) -> str | None:
    if cell.status == "denied" and cell.error and cell.error.name == "Denied" and not cell.error.traceback:
        return "it was not allowed to run"
    return _NOT_REPEATED.get(cell.status)


def may_vary(code: str) -> bool:
    """Return whether code seems to use unseeded randomness or the clock, which its output need not show."""
    return bool(_CLOCK.search(code) or (_CHANCE.search(code) and not _SEED.search(code)))


class Comparison:
    """Compares recorded cells with new results, and ignores what differs between any two runs."""

    def __init__(
        self, conversation: Conversation, open_output: Callable[[str], BinaryIO], hide: Callable[[str], str]
    ) -> None:
        self._conversation, self._open_output, self._hide = conversation, open_output, hide
        self.uncompared: dict[str, None] = {}
        """The files that were not compared, because they hold the time at which they were made."""

    def of(self, old: Cell, new: Result) -> list[Difference]:
        """Return the differences between a recorded cell and its new result."""
        found = []
        if old.status != new.status:
            found.append(Difference("status", f"it was {old.status}, and is now {new.status}"))
        texts = zip(_texts(old).items(), _texts(new).values(), strict=True)
        for (what, before), after in texts:
            before, after = _INCIDENTAL.sub("", before), _INCIDENTAL.sub("", self._hide(after))
            if before != after:
                found.append(Difference(what, _changed_lines(before, after)))
        before_charts, after_charts = _charts(old.displays), _charts(new.displays)
        if len(before_charts) != len(after_charts):
            found.append(Difference("charts", f"it showed {len(before_charts)}, and now {len(after_charts)}"))
        elif before_charts != after_charts:
            found.append(Difference("charts", "a picture is not the same"))
        return found + [Difference("file", detail) for detail in self._files(old, new)]

    def _files(self, old: Cell, new: Result) -> Iterator[str]:
        recorded = {file.name: file for file in old.files}
        for file in new.files:
            if not (before := recorded.pop(file.name, None)):
                yield f"{file.name} is new"
            elif not self.is_same(before):
                yield f"{file.name} has other content"
        yield from (f"{name} was not written" for name in recorded)

    def is_same(self, before: StoredFile) -> bool:
        """Return whether an output has the content that was stored."""
        with self._open_output(before.name) as content:
            if sha256_of(content) == before.sha256:
                return True
            if before.name.lower().endswith(_TIMESTAMPED):
                self.uncompared[before.name] = None
                return True
            if not before.name.lower().endswith(_ARCHIVES):
                return False
            try:
                with self._conversation.open(before) as stored:
                    return _members(stored) == _members(content)
            except (FileError, zipfile.BadZipFile, ValueError, NotImplementedError, OSError):
                return False


def _members(archive: BinaryIO) -> dict[str, tuple[int, int]]:
    """Return each member's checksum and size from the archive's directory. Nothing untrusted is unpacked."""
    with zipfile.ZipFile(archive) as opened:
        members = [each for each in opened.infolist() if each.filename not in _TIMESTAMPED_MEMBERS]
    return {each.filename: (each.CRC, each.file_size) for each in members}


def _texts(cell: Cell | Result) -> dict[str, str]:
    """Return the texts to compare. Progress is left out, since it tells of times and rates."""
    items = [item for item in cell.outputs if not (item.type == "text" and item.is_progress)]
    shown = (
        item for item in items if item.type == "table" or (item.type == "text" and item.stream == "display")
    )
    return {
        "error": f"{cell.error.name}: {cell.error.message}" if cell.error else "",
        "stdout": printed_text(items, "stdout"),
        "stderr": printed_text(items, "stderr"),
        "value": cell.text or "",
        "displays": "\n".join(item.text for item in shown if item.text != cell.text),
    }


def _charts(displays: Iterable[Mapping[str, Any]]) -> list[object]:
    pictures = (
        (kind, each[kind]) for each in displays for kind in each if kind.startswith(("image/", PLOTLY_TYPE))
    )
    return [kind if "svg" in kind else content for kind, content in pictures]


def _changed_lines(before: str, after: str) -> str:
    old, new = before.splitlines(), after.splitlines()
    start = next((at for at, pair in enumerate(itertools.zip_longest(old, new)) if pair[0] != pair[1]), 0)
    # Only a stretch, since difflib is quadratic.
    end = start + _COMPARED_LINES
    diff = list(difflib.unified_diff(old[start:end], new[start:end], n=0, lineterm=""))[2:]
    lines = [f"{line[0]} {line[1:]}" for line in diff if not line.startswith("@@")]
    shown = [head_and_tail(line, _SHOWN_CHARS) for line in lines[:_SHOWN_LINES]]
    return "\n".join(shown + ["..."] * (len(lines) > _SHOWN_LINES)) or "only in line ends"
