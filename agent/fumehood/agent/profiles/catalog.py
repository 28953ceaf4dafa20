"""Gets the entries of a session's inputs, from the cache or from the sandbox, within a budget of work."""

import functools
import hashlib
import posixpath
from collections.abc import Iterable, Mapping, Sequence

from pydantic import ValidationError

from fumehood.privacy import withholding
from fumehood.session.session import Session
from fumehood.store.catalog_cache import CatalogCache
from fumehood_sandbox.backends.payload import payload
from fumehood_sandbox.guest.catalog.names import is_manual, kind_of, suffix_of
from fumehood_sandbox.guest.layout import INPUTS, WORK
from fumehood_sandbox.result import File
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.hooks import ToolFailure

from .entry import Entry
from .library import LibraryCatalog

MAX_WORK = 256 * 2**20
"""The work of one reading, in bytes. A cached entry counts too, so that the cache never changes a profile."""
_MAX_HASHED_FILE = 64 * 2**20  # A larger file is sampled sooner than it is hashed.
_MAX_HASHED = 512 * 2**20
# The sandbox limits the work for each file. This only ends a sandbox that has stopped working.
_MAX_SECONDS = 1800.0
_MAX_PROBLEM_CHARS = 200


class Catalog:
    """The entries that have been read so far, reduced to what the policy lets a model see."""

    def __init__(
        self,
        session: Session,
        cache: CatalogCache | None = None,
        library: LibraryCatalog | None = None,
        *,
        files: Sequence[File] | None = None,
    ) -> None:
        """`files` are files of the working folder, to read in place of the inputs."""
        self._session, self._cache, self._library, self._files = session, cache, library, files
        self.entries: dict[str, Entry] = {}
        self._digests: dict[str, str] = {}
        self._unsaved: dict[str, str] = {}

    def affordable(self, names: Iterable[str], *, is_full: bool) -> list[str]:
        """Return those of the files, in order, that one reading can take."""
        sizes, room, kept = self.sizes, MAX_WORK, []
        for name in names:
            if (work := _work(name, sizes[name], is_full)) <= room:
                room -= work
                kept.append(name)
        return kept

    @property
    def files(self) -> list[File]:
        """The inputs, or the files that stand in for them."""
        return self._session.runner.inputs if self._files is None else list(self._files)

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each input."""
        return {file.name: file.size for file in self.files}

    def has_in_full(self, name: str) -> bool:
        """Return whether a file has been read, and not only glanced at."""
        return name in self.entries and self.entries[name].is_full

    def read(self, names: Iterable[str], cancel: CancellationToken, *, is_full: bool) -> None:
        """Add the entries of as many of these files as the budget allows, in full or at a glance."""
        known = self.entries
        names = [name for name in names if name not in known or is_full > known[name].is_full]
        names = self.affordable(dict.fromkeys(names), is_full=is_full)
        keys = self._keys(names, is_full, cancel)
        unread = self._add_cached(names, keys, self._library.cache if self._library else None)
        shared, fresh = set(names) - set(unread), {}
        unread = self._add_cached(unread, keys, self._cache)
        while unread and not cancel.is_set():
            entries = self._ask(unread, is_full, cancel, INPUTS if self._files is None else WORK)
            for name, entry in zip(unread, entries, strict=False):
                entry.file, entry.is_full = name, is_full
                known[name] = entry = self._protected(entry)
                # A cell may have changed the readers, and must not decide what other conversations are told.
                if name in keys and not entry.is_passing and self._session.runner.is_pristine:
                    fresh[name] = {keys[name]: entry.model_dump_json(exclude_defaults=True)}
            unread = unread[len(entries) :]
        hashes = self._session.runner.input_hashes
        # Nor must a member's own file, which could be made to subvert a reader, decide what others are told.
        if self._library and hashes.keys() == self.sizes.keys():
            self._library.add({hashes[name]: cached for name, cached in fresh.items()})
            self._library.set_columns({hashes[name]: known[name] for name in (*shared, *fresh)})
        else:
            self._unsaved.update(pair for cached in fresh.values() for pair in cached.items())

    def sample(self, paths: Sequence[str], cancel: CancellationToken) -> list[Entry]:
        """Return the entries of the first of some other files, given by their paths from the inputs."""
        return list(map(self._protected, self._ask(paths, True, cancel, INPUTS))) if paths else []

    def save(self, conversation: str) -> None:
        """Cache the new entries, for as long as this conversation is stored."""
        unsaved, self._unsaved = self._unsaved, {}
        if self._cache and unsaved:
            self._cache.put(unsaved, conversation)

    def _ask(self, names: Sequence[str], is_full: bool, cancel: CancellationToken, root: str) -> list[Entry]:
        """Return the entries of one or more of the first files, or none if the question is stopped."""
        memory = self._session.policy.limits.memory
        request = {"names": names, "is_full": is_full, "memory": memory, "root": root}
        try:
            answer = self._session.runner.perform("profile", request, cancel, timeout=_MAX_SECONDS)
        except ToolFailure as failure:
            answer = [{"problem": str(failure)[:_MAX_PROBLEM_CHARS], "is_passing": True}] * len(names)
        if not (isinstance(answer, list) and answer):
            answer = [None] * len(names)
        return [] if cancel.is_set() else list(map(_validated, answer))

    def _add_cached(self, names: list[str], keys: Mapping[str, str], cache: CatalogCache | None) -> list[str]:
        """Add the entries that a cache has, and return the names of the other files."""
        wanted = [keys[name] for name in names if name in keys]
        stored = cache.get(wanted) if cache and wanted else {}
        return [name for name in names if not self._add_stored(name, stored.get(keys.get(name, "")))]

    def _add_stored(self, name: str, stored: str | None) -> bool:
        try:
            entry = Entry.model_validate_json(stored or "")
        except ValidationError:
            return False
        # An entry serves a renamed file too, unless one of its messages has the old name.
        if entry.file != name and posixpath.basename(entry.file) in entry.model_dump_json(exclude={"file"}):
            return False
        entry.file = name
        self.entries[name] = self._protected(entry)  # There may be a new secret to hide.
        return True

    def _protected(self, entry: Entry) -> Entry:
        gate = self._session.gate
        entry = entry.without_values() if withholding.withholds_values(gate.policy) else entry
        return entry.redacted(gate.redactor.text) if gate.redactor.active else entry

    def _keys(self, names: Sequence[str], is_full: bool, cancel: CancellationToken) -> dict[str, str]:
        """Return each file's key in the cache: a digest of its content and of all that shapes its entry."""
        if not ((self._cache or self._library) and names):
            return {}
        runner, policy = self._session.runner, self._session.policy
        readers = _guest_version(), runner.hello.python, sorted(runner.hello.libraries.items())
        setting = ascii((readers, policy.role, policy.privacy.model_dump(), policy.limits.memory, is_full))
        setting = hashlib.sha256(setting.encode()).hexdigest()
        sizes, room, keys = self.sizes, _MAX_HASHED, {}
        self._digests |= runner.input_hashes
        for name in names:
            if (
                self._cache
                and name not in self._digests
                and sizes[name] <= min(room, _MAX_HASHED_FILE)
                and not cancel.is_set()
            ):
                room -= sizes[name]
                with runner.open_input(name) as content:
                    self._digests[name] = hashlib.sha256(content.read()).hexdigest()
            # A SQLite database with a log beside it has more than its own content.
            if (digest := self._digests.get(name)) and f"{name}-wal" not in sizes:
                parts = setting, digest, suffix_of(name), kind_of(name), is_manual(name)
                keys[name] = hashlib.sha256(ascii(parts).encode()).hexdigest()
        return keys


def _validated(answer: object) -> Entry:
    try:
        return Entry.model_validate(answer)
    except ValidationError:
        return Entry(problem="The sandbox failed to describe it. It may still load.", is_passing=True)


def _work(name: str, size: int, is_full: bool) -> int:
    """Estimate the work of reading a file, as the bytes of CSV that would take as long."""
    suffix = suffix_of(name)
    if suffix in (".pdf", ".docx"):
        return 8 * 2**20
    least = 2**20 if is_full else 2**16
    if suffix.startswith((".xls", ".ods")):  # These are compressed, and cannot be sampled.
        return min(max(8 * size, least), MAX_WORK // 2)
    if suffix == ".json":
        return min(max(size, least), MAX_WORK // 4)
    return min(max(size, least), 4 * 2**20) if is_full else least


@functools.cache
def _guest_version() -> str:
    return hashlib.sha256(payload({})).hexdigest()
