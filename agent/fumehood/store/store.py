"""The one interface to stored conversations. Each is a folder, named by its id."""

import contextlib
import itertools
import json
import os
import re
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from fumehood.policy.caller import Caller
from fumehood_sandbox import paths
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.files import cleanup
from fumehood_sandbox.result import File

from . import conversation as stored
from . import reader
from .branching import copy_turns
from .catalog_cache import CatalogCache
from .conversation import CONTENTS, RECORD, Conversation, NotStoredError, RecordError
from .earlier import EarlierSnapshots
from .failure import FailedWork, read_failure, write_failure
from .memory import MemoryWriter
from .search import Search, words_of
from .writer import ConversationWriter, locked, replacing

LAST = "last"
_ID = re.compile(r"[0-9a-f]{12}")
_START_OF_ID = re.compile(r"[0-9a-f]{4,12}")
_TITLE_CHARS = 100
_MAX_TITLE_CHARS = 200
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True, slots=True)
class ConversationInfo:
    """What can be known of a conversation without reading all of it."""

    id: str
    owner: Caller
    """Who began it, with the role that they had then."""
    name: str
    """The title that it was given, if any."""
    opening: str
    """The start of its first question, or else of the user's first cell."""
    created: str
    changed: float
    """When the record was last written, in seconds since the epoch."""
    record_size: int
    size: int
    """The bytes of the record, its files and its snapshot together, apart from what a library stores."""
    project: str | None = None
    """The id of the project in which it began."""
    library_changed: int = 0
    """In a project, when the libraries had last gained or lost a content as `size` was measured."""

    @property
    def title(self) -> str:
        """What a listing calls it."""
        return self.name or self.opening

    @property
    def has_turns(self) -> bool:
        """Whether it has a question or a cell yet."""
        return bool(self.opening)

    @property
    def updated(self) -> str:
        """`changed` in ISO 8601. It is never before `created`, although a file's clock lags a little."""
        return max(self.created, datetime.fromtimestamp(self.changed, UTC).isoformat(timespec="milliseconds"))


class ConversationStore:
    """Finds, reads, writes and deletes the conversations under one folder, by default in FUMEHOOD_HOME."""

    def __init__(self, root: Path | None = None) -> None:
        self._root = root or paths.home().absolute() / "conversations"
        self._catalogs = (root or self._root.parent) / "catalogs"
        self._search = Search()

    def ids(self) -> list[str]:
        """Return the id of every conversation, the most recently written first."""
        times = {}
        for record in self._root.glob(f"*/{RECORD}"):
            with contextlib.suppress(FileNotFoundError):
                if _ID.fullmatch(record.parent.name):
                    times[record.parent.name] = record.stat().st_mtime_ns
        return sorted(times, key=times.__getitem__, reverse=True)

    def find(self, name: str, *, caller: str | None = None) -> str:
        """Return the id that `name` means: an id, the start of one, or `last`, but never a path.

        With `caller`, only that caller's conversations are considered.
        """
        if not isinstance(name, str):
            raise RecordError(f"A conversation's id is text, not {type(name).__name__}.")
        wanted = name.strip().lower()
        found: Iterable[str] = ()
        if wanted == LAST:
            found = self.ids()
        elif _START_OF_ID.fullmatch(wanted):
            pattern = wanted if _ID.fullmatch(wanted) else f"{wanted}*"
            found = (record.parent.name for record in self._root.glob(f"{pattern}/{RECORD}"))
        if caller is not None:
            found = (id for id in found if reader.read_header(self._root / id).get("caller") == caller)
        matches = list(itertools.islice(found, 1 if wanted == LAST else 2))
        if len(matches) > 1:
            raise RecordError(f"Several conversations begin with {wanted}. Give more of the id.")
        if not matches and wanted == LAST:
            raise RecordError(
                "No conversation is stored yet. `fumehood ask` and `fumehood chat` store theirs."
            )
        if not matches:
            whose = "" if caller is None else f" of {caller}"
            raise RecordError(
                f"There is no conversation {name!r:.200}{whose}. `fumehood history` lists them."
            )
        return matches[0]

    def load(self, id: str) -> Conversation:
        """Read a whole conversation."""
        return reader.read_conversation(self._root / id)

    def load_named(self, name: str | os.PathLike[str] = LAST) -> Conversation:
        """Read the conversation that a user names: as for `find`, or by the path of its folder or record."""
        path = Path(os.path.expanduser(name)).absolute()
        folder = path.parent if path.name == RECORD else path
        try:
            folder = self._root / self.find(name) if isinstance(name, str) else folder
        except RecordError:
            if not (name and os.path.isfile(folder / RECORD)):
                raise
        return reader.read_conversation(folder)

    def summary(self, id: str) -> reader.Summary:
        """Return a conversation's questions and inputs, also if it is damaged."""
        return reader.read_summary(self._root / id)

    def info(self, id: str, known: ConversationInfo | None = None) -> ConversationInfo | None:
        """Describe a conversation, or return None if there is none. If it is unchanged, `known` is returned.

        The record's first line is enough, so one that is damaged further on can be listed and deleted.
        """
        folder = self._root / id
        try:
            status = (folder / RECORD).stat()
        except OSError:
            return None
        title, changed = reader.read_title(folder), status.st_mtime
        is_same = known and (known.name, known.changed, known.record_size) == (title, changed, status.st_size)
        if known and is_same and not (known.project and known.library_changed != _library_changed()):
            return known
        match header := reader.read_header(folder):
            case {"caller": str(name), "time": created} if isinstance(header.get("role"), str | None):
                owner, project = Caller(name, header.get("role")), _project_in(header)
                stamp = _library_changed() if project else 0
                opening, size = _title(reader.read_opening(folder)), status.st_size + _files_size(folder)
                return ConversationInfo(
                    id, owner, title, opening, str(created), changed, status.st_size, size, project, stamp
                )
        return None

    def search(self, text: str, ids: Iterable[str] | None = None) -> list[str]:
        """Return the conversations whose title, questions, answers and file names hold every word."""
        words, among = words_of(text), self.ids() if ids is None else ids
        return [id for id in among if self._search.matches(self._root / id, words)]

    def rename(self, id: str, title: str) -> str:
        """Give a conversation a title, and return it as stored. An empty one removes it. It needs no lock."""
        if not isinstance(title, str) or len(title := _one_line(title)) > _MAX_TITLE_CHARS:
            raise UsageError(f"A title must be text of at most {_MAX_TITLE_CHARS} characters.")
        if not (self._root / id / RECORD).exists():
            raise RecordError(f"There is no conversation {id!r:.200}. `fumehood history` lists them.")
        try:
            with replacing(self._root / id / stored.TITLE) as file:
                file.write(json.dumps({"version": 1, "title": title}, ensure_ascii=False).encode())
        except OSError as error:
            raise NotStoredError(f"The title could not be stored: {error.strerror}.") from None
        return title

    def failure(self, id: str) -> FailedWork | None:
        """Return how the conversation's latest work failed, if it did."""
        return read_failure(self._root / id)

    def set_failure(self, id: str, failure: FailedWork | None) -> None:
        """Keep how the latest work failed, or forget it. It needs no lock."""
        write_failure(self._root / id, failure)

    @contextlib.contextmanager
    def branching(
        self,
        source: Conversation,
        turns: int,
        *,
        with_waiting: bool,
        room: int | None = None,
        owner: Caller | None = None,
    ) -> Iterator[str]:
        """Store a new conversation with the first `turns` turns of another, and provide its id.

        The other may be in use, or in another store. If the block fails, the new one is deleted.

        Args:
            source: The conversation to branch from.
            turns: How many of its turns to take over.
            with_waiting: Whether to take the inputs that were attached for the next turn too.
            room: The bytes that the new one may take. Its snapshots give way first.
            owner: Whose it is, if not the other's owner's. Only its maker loads a snapshot, so it gets none.
        """
        folder = (writer := self.writer()).folder
        try:
            with contextlib.closing(writer):
                owner = owner or Caller(source.caller, reader.read_header(source.folder).get("role"))
                writer.create(owner.name, owner.role, source.project)
                copy_turns(source, writer, turns, with_waiting)
                if writer.is_broken:
                    raise NotStoredError("The branch could not be stored. Check the free space.")
                if owner.name == source.caller:
                    EarlierSnapshots(source.folder).copy_to(folder, turns)
                if room is not None:
                    _fit(folder, room - (folder / RECORD).stat().st_size)
            yield writer.id
        except BaseException as error:
            shutil.rmtree(folder, ignore_errors=True)
            if isinstance(error, OSError):
                raise NotStoredError(f"The branch could not be stored: {error.strerror}.") from None
            raise

    def writer(self, id: str | None = None, hide: Callable[[str], str] = str) -> ConversationWriter:
        """Return a writer for a conversation that the caller has `locked`, or without an id for a new one.

        Nothing is written until the writer's `open` or `create`. `hide` takes the secrets out of a text.
        """
        return ConversationWriter(self._root / (id or secrets.token_hex(6)), hide)

    def memory_writer(self, id: str | None, hide: Callable[[str], str]) -> MemoryWriter:
        """Return a writer that continues a conversation, or without an id begins one, and stores nothing."""
        return MemoryWriter(self._root / (id or secrets.token_hex(6)), hide)

    def take(self, writer: MemoryWriter, turns: int) -> Conversation:
        """Store the conversation of `turns` turns that a writer holds in memory, and return it."""
        writer.write_to(self._root / writer.id, turns)
        return self.load(writer.id)

    def catalog_cache(self, owner: str) -> CatalogCache:
        """Return the cache of the descriptions of the files in this owner's conversations."""
        return CatalogCache(self._catalogs, owner, lambda id: os.path.exists(self._root / id / RECORD))

    def locked(self, id: str) -> contextlib.AbstractContextManager[None]:
        """Keep other writers away from a conversation. It raises `InUseError` if one is there already."""
        return locked(self._root / id)

    def add_upload(self, conversation: Conversation, file: File, content: Path) -> None:
        """Add a file to a conversation that no agent holds. It replaces an input of the same name."""
        with self._changing(conversation) as writer:
            writer.add_upload(file, content, len(conversation.turns))

    def remove_upload(self, conversation: Conversation, name: str) -> None:
        """Remove a file that no question has used from a conversation that no agent holds."""
        with self._changing(conversation) as writer:
            writer.add("removal", name=name)
            if writer.is_broken:
                raise NotStoredError(f"{name} could not be removed.")

    def delete(self, id: str, announce: Callable[[], None] = lambda: None) -> None:
        """Delete a conversation. `announce` is called once it is locked, and can prevent that by raising."""
        folder = self._root / id
        with locked(folder):
            announce()
            self.catalog_cache(str(reader.read_header(folder).get("caller"))).forget(id)
            self._search.forget(folder)
            _allow_deleting(folder)
            # The record goes last, so that a deletion which is cut short can be seen, and repeated.
            for subfolder in filter(Path.exists, _subfolders(folder)):
                shutil.rmtree(subfolder)
            (folder / RECORD).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)

    @contextlib.contextmanager
    def _changing(self, conversation: Conversation) -> Iterator[ConversationWriter]:
        folder = conversation.folder
        with locked(folder), contextlib.closing(ConversationWriter(folder)) as writer:
            writer.open()
            yield writer
            if conversation.inputs:
                _discard_unused(conversation, reader.read_conversation(folder))


@contextlib.contextmanager
def temporary_store() -> Iterator[ConversationStore]:
    """Provide an empty store, which is cleaned up just as a sandbox's files are."""
    cleanup.make_scratch(folder := cleanup.new_scratch())
    try:
        yield ConversationStore(folder)
    finally:
        cleanup.remove_scratch(folder)


def _discard_unused(before: Conversation, after: Conversation) -> None:
    """Delete the content of each upload that was replaced or removed before any question used it."""
    _allow_deleting(after.folder)
    for sha256 in filter(None, {each.sha256 for each in before.inputs} - after.contents):
        (after.folder / CONTENTS / sha256).unlink(missing_ok=True)


def _allow_deleting(folder: Path) -> None:
    if os.name == "nt":  # Windows does not delete a read-only file, which a library's is.
        for content in (folder / CONTENTS).glob("*"):
            content.chmod(0o600)


def _project_in(header: dict[str, object]) -> str | None:
    match header:
        case {"project": {"id": str(id)}}:
            return id
    return None


def _subfolders(folder: Path) -> list[Path]:
    return [
        folder / name.partition("/")[0] for name in (CONTENTS, stored.SNAPSHOT, stored.EARLIER, stored.REPORT)
    ]


def _fit(folder: Path, room: int) -> None:
    snapshots = EarlierSnapshots(folder)
    snapshots.trim(lambda: room - _files_size(folder))
    if _files_size(folder) >= room:
        snapshots.clear()
    if _files_size(folder) > room:
        raise stored.NoRoomError(
            "The branch does not fit your storage quota. Delete a conversation, a sandbox or a snapshot."
        )


def _files_size(folder: Path) -> int:
    return sum(map(_size_of, _subfolders(folder)))


def _size_of(contents: Path) -> int:
    total = 0
    with contextlib.suppress(OSError), os.scandir(contents) as files:
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                status = file.stat()
                total += status.st_size if status.st_mode & stat.S_IWUSR else _share_of(Path(file))
    return total


def _share_of(content: Path) -> int:
    """Return what a library's content counts: nothing while it is there, then an equal part for each link."""
    with contextlib.suppress(OSError):
        if content.samefile(_library_folder() / content.name):
            return 0
    status = content.stat()
    return status.st_size // max(status.st_nlink, 1)


def _library_changed() -> int:
    with contextlib.suppress(OSError):
        return _library_folder().stat().st_mtime_ns
    return 0


def _library_folder() -> Path:
    return paths.home() / "contents"


def _one_line(text: str) -> str:
    return " ".join(_CONTROLS.sub(" ", text).split()).encode(errors="replace").decode()


def _title(question: str) -> str:
    line = " ".join(question.split()).encode(errors="replace").decode()
    return line if len(line) <= _TITLE_CHARS else f"{line[: _TITLE_CHARS - 1]}…"
