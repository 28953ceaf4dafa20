"""What a path means to a caller: a file of its sandbox, or one on the host that the `files` rules let in."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from fumehood.tools.context import ToolContext, ToolDeniedError, ToolError
from fumehood_sandbox.files.rules import FileRules
from fumehood_sandbox.files.staging import open_checked
from fumehood_sandbox.guest.layout import INPUTS, WORK, is_safe_name

_NO_ROOTS = "files.roots is not set, so tools reach only attached files and outputs"


@dataclass(frozen=True)
class Entry:
    path: str
    kind: str
    size: int | None = None
    modified: datetime | None = None
    real: Path | None = None
    """Set for the host's files."""
    status: os.stat_result | None = None


class Places:
    def __init__(self, context: ToolContext) -> None:
        self._context, self._policy = context, context.policy
        self._rules = FileRules(self._policy)
        self._is_local_user = context.origin == "command"
        box = context.sandbox
        self._own = {file.name: file.size for file in [*box.inputs, *box.outputs]} if box else {}
        layers = [self._policy.folders(lists.roots) for _, lists in self._policy.path_layers()]
        self._roots = list(dict.fromkeys(root for roots in layers for root in roots))

    def find(self, path: str) -> Entry:
        if not path or "\0" in path:
            raise ToolError(f"{path!r:.60} is not a path.")
        name = path.removeprefix(f"{WORK}/").removeprefix(f"{INPUTS}/").removeprefix("./").rstrip("/")
        if name in self._own:
            return Entry(name, "file", self._own[name])
        if any(other.startswith(f"{name}/") for other in self._own):
            return Entry(name, "folder")
        # A role's roots only narrow, so they open nothing that the base leaves closed.
        if self._policy.files.roots is None and not self._is_local_user:
            raise ToolDeniedError(f"There is no file {path!r:.200} here: {_NO_ROOTS}.", rule=_NO_ROOTS)
        return self._on_host(path)

    def open(self, path: str) -> BinaryIO:
        entry = self.find(path)
        if entry.kind != "file":
            raise ToolError(f"{path} is a folder. Use list_files.")
        if not (entry.real and entry.status):
            opened: BinaryIO = self._context.sandbox.open_output(entry.path)
            return opened
        try:
            return open_checked(entry.real, entry.status)
        except OSError as error:
            raise ToolError(f"Cannot read {path}: {error.strerror}.") from None

    def entries(self, folder: str, recursive: bool) -> list[Entry]:
        is_top = folder.rstrip("/") in ("", ".", WORK) and folder != "/"
        if is_top and self._is_local_user and self._policy.files.roots is None:
            folder, is_top = ".", False
        if is_top:
            pending = [*self._in_sandbox(""), *self._open_roots()]
        elif (top := self.find(folder)).kind == "file":
            return [top]
        else:
            pending = list(self._inside(top))
        found: list[Entry] = []
        entered: set[Path | str] = set()
        while pending:
            found.append(entry := pending.pop())
            if len(found) + len(pending) > (limit := self._policy.files.max_count):
                raise ToolError(f"There are more than {limit:,} entries (files.max_count). List a subfolder.")
            if self._context.cancelled.is_set():
                raise ToolError("The listing was cancelled.")
            # A link may lead back up the tree.
            if recursive and entry.kind == "folder" and (entry.real or entry.path) not in entered:
                entered.add(entry.real or entry.path)
                pending += self._inside(entry)
        return sorted({entry.path: entry for entry in found}.values(), key=lambda entry: entry.path)

    def _on_host(self, path: str) -> Entry:
        given = os.path.expanduser(path) if self._is_local_user else path
        bases = [*([Path.cwd()] if self._is_local_user else []), *self._roots, self._policy.folder]
        rules = []
        for named in dict.fromkeys(os.path.join(base, given) for base in bases):
            # Judged before it is looked at, so that no answer tells whether a denied file exists.
            rule = self._rules.refusal(Path(os.path.abspath(named)), Path(os.path.realpath(named)), None)
            if not rule and os.path.exists(named):
                if isinstance(entry := self._judge(named), Entry):
                    return entry
                rules = [entry]
                break
            rules.append(rule or "")
        if all(rules):
            raise ToolDeniedError(f"{path} is denied: {rules[0]}.", rule=rules[0])
        raise ToolError(f"There is no file {path!r:.200}. See list_files.")

    def _judge(self, named: str) -> Entry | str:
        """The entry, or why there is none."""
        shown, real = os.path.abspath(named), Path(os.path.realpath(named))
        try:
            status = real.stat()
        except OSError as error:
            return str(error.strerror)
        is_folder = stat.S_ISDIR(status.st_mode)
        if rule := self._rules.refusal(Path(shown), real, None if is_folder else status):
            return rule
        if not is_folder and not stat.S_ISREG(status.st_mode):
            return "it is not a regular file"
        kind, size = ("folder", None) if is_folder else ("file", status.st_size)
        return Entry(shown, kind, size, datetime.fromtimestamp(int(status.st_mtime), UTC), real, status)

    def _open_roots(self) -> list[Entry]:
        roots = self._roots if self._policy.files.roots is not None else []
        return [entry for root in roots if isinstance(entry := self._judge(str(root)), Entry)]

    def _inside(self, folder: Entry) -> Iterator[Entry]:
        if not folder.real:
            yield from self._in_sandbox(f"{folder.path}/")
            return
        try:
            names = os.listdir(folder.real)
        except OSError as error:
            raise ToolError(f"Cannot list {folder.path}: {error.strerror}.") from None
        for name in filter(is_safe_name, names):
            if isinstance(entry := self._judge(os.path.join(folder.path, name)), Entry):
                yield entry

    def _in_sandbox(self, prefix: str) -> list[Entry]:
        found = {}
        for name, size in self._own.items():
            if name.startswith(prefix):
                first, slash, _ = name.removeprefix(prefix).partition("/")
                found[first] = Entry(prefix + first, "folder") if slash else Entry(name, "file", size)
        return list(found.values())
