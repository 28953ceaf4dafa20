"""Expands the files, folders and bytes that a caller attaches, and checks them against the policy."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fumehood_sandbox.errors import FileDeniedError, FileError, UsageError
from fumehood_sandbox.guest.layout import PACKAGES, is_safe_name
from fumehood_sandbox.log import Observer, ignore, notice
from fumehood_sandbox.policy import SandboxPolicy
from fumehood_sandbox.result import File
from fumehood_sandbox.units import format_size

from .rules import FileRules

PathLike = str | os.PathLike[str]
_MAX_LISTED_SKIPS = 10


@dataclass(frozen=True)
class Input:
    """A file that has passed the policy's rules and may be copied into the sandbox."""

    name: str
    size: int
    source: Path | bytes | Callable[[], Iterable[bytes]]
    """A file, the content, or a function that yields the content."""
    checked: os.stat_result | None = None
    """The file's status when the rules were checked, to detect a swap before it is copied."""
    is_received: bool = False
    origin: str | None = None
    """For a copy of another sandbox's input, the host's path from which that came."""
    sha256: str | None = None
    """The hash of a file that never changes. Such a file is linked, if it is read-only, and never hashed."""

    @property
    def path(self) -> str | None:
        """The file's path on the host, or None if the caller sent its content."""
        return self.origin if self.is_received or not isinstance(self.source, Path) else str(self.source)


@dataclass(frozen=True)
class UploadedFile:
    """An upload that fumehood holds in a temporary file. Like bytes, it is checked only by name and size."""

    file: Path

    def __fspath__(self) -> str:
        return str(self.file)


class Inputs:
    """Selects the inputs of one sandbox, and tracks those attached so far for the limits on their total."""

    def __init__(self, policy: SandboxPolicy, observer: Observer = ignore) -> None:
        self.policy, self._observer = policy, observer
        self._limits, self._key_of = policy.files, policy.key_of
        self._rules = FileRules(policy)
        self.attached: dict[str, File] = {}

    def select(self, paths: Iterable[PathLike] | PathLike, taken: Iterable[str] = ()) -> list[Input]:
        """Check files and folders against the policy, without reading them. `taken` lists names in use."""
        paths = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
        return self.admit((found for path in paths for found in self._expand(path, None)), taken)

    def select_one(self, source: PathLike | bytes, name: str | None, taken: Iterable[str]) -> list[Input]:
        """Check one file, folder or piece of content, which gets `name` in the sandbox if that is given."""
        if not isinstance(source, bytes | bytearray | memoryview | UploadedFile):
            return self.admit(self._expand(source, name), taken)
        if name is None:
            raise UsageError('Bytes need a name: upload(data, name="table.csv").')
        if isinstance(source, UploadedFile):
            status = source.file.stat()
            sent = Input(name, status.st_size, source.file, status, is_received=True)
        else:
            sent = Input(name, len(content := bytes(source)), content)
        if rule := self._rules.refusal_of_content(_check_name(name), sent.size):
            raise self._deny(name, rule)
        return self.admit([sent], taken)

    def select_copies(self, copies: list[Input], taken: Iterable[str] = ()) -> list[Input]:
        """Check another sandbox's inputs, each as if it were still where it first came from."""
        for copy in copies:
            rule = self._rules.refusal(Path(copy.path), Path(copy.path), None) if copy.path else None
            if rule := rule or self._rules.refusal_of_content(copy.path or _check_name(copy.name), copy.size):
                raise self._deny(copy.name, rule)
        return self.admit(copies, taken)

    def _deny(self, subject: PathLike, rule: str) -> FileDeniedError:
        """Report a denial to the observer, and return the error to raise."""
        self._observer("denial", {"kind": "file", "subject": os.fspath(subject), "rule": rule})
        return FileDeniedError(f"{subject} is denied: {rule}.")

    def _deny_over_limit(self, name: str, setting: str, limit: str) -> FileDeniedError:
        return self._deny(name, f"with it the inputs pass {self._key_of('files', setting)} ({limit})")

    def admit(self, candidates: Iterable[Input], taken: Iterable[str]) -> list[Input]:
        """Drop duplicates, and check for clashing names and for the limits on total size and count."""
        files = {*self.attached, *taken}
        folders = {folder for name in files for folder in _folders_of(name)}
        total = sum(file.size for file in self.attached.values())
        admitted: dict[str, Input] = {}
        for candidate in candidates:
            name = _check_name(candidate.name)
            if admitted.get(name) == candidate:
                continue
            if name in files or name in folders or not files.isdisjoint(_folders_of(name)):
                raise FileError(
                    f"The name {name} clashes with another file in the sandbox. "
                    "Rename one, or attach the folder that holds both."
                )
            files.add(name)
            folders.update(_folders_of(name))
            admitted[name] = candidate
            total += candidate.size
            if total > self._limits.max_total_size:
                raise self._deny_over_limit(name, "max_total_size", format_size(self._limits.max_total_size))
            if len(self.attached) + len(admitted) > self._limits.max_count:
                raise self._deny_over_limit(name, "max_count", f"{self._limits.max_count:,}")
        return list(admitted.values())

    def _expand(self, path: PathLike, name: str | None) -> Iterator[Input]:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
            raise UsageError(f"{path!r:.60} is not the path of a file or folder.")
        given = os.path.expanduser(path)
        named, real = Path(os.path.abspath(given)), Path(os.path.realpath(given))
        try:
            status = real.stat()
        except OSError as error:
            raise FileError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        is_folder = stat.S_ISDIR(status.st_mode)
        if rule := self._rules.refusal(named, real, None if is_folder else status):
            raise self._deny(path, rule)
        if stat.S_ISREG(status.st_mode):
            yield Input(name or named.name, status.st_size, real, status)
        elif is_folder:
            yield from self._expand_folder(named, real, name or named.name)
        else:
            raise FileError(f"{path} is neither a file nor a folder. Save its content to a file first.")

    def _expand_folder(self, named: Path, real: Path, name: str) -> Iterator[Input]:
        skipped: list[str] = []
        found = False
        for found_input in self._walk(named, real, name, skipped):
            found = True
            yield found_input
        more = [f"and {len(skipped) - _MAX_LISTED_SKIPS} more"] if len(skipped) > _MAX_LISTED_SKIPS else []
        reasons = "".join(f"\n  {line}" for line in [*skipped[:_MAX_LISTED_SKIPS], *more])
        if not found and skipped:
            raise FileDeniedError(f"No file in {named} may enter the sandbox:{reasons}")
        if not found:
            raise FileError(f"The folder {named} holds no file.")
        if skipped:
            notice(f"Left out of {name}:{reasons}")

    def _walk(self, named_top: Path, top: Path, top_name: str, skipped: list[str]) -> Iterator[Input]:
        pending = [(Path(), top)]
        entered = {top}
        while pending:
            below, folder = pending.pop()
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError as error:
                skipped.append(f"{below.as_posix()}: {error.strerror}")
                continue
            for entry in entries:
                relative = below / entry.name
                name = f"{top_name}/{relative.as_posix()}"
                real = Path(os.path.realpath(entry) if entry.is_symlink() else entry)
                try:
                    status = real.stat()
                except OSError as error:
                    skipped.append(f"{relative.as_posix()!r}: {error.strerror}")
                    continue
                is_folder = stat.S_ISDIR(status.st_mode)
                if rule := self._rules.refusal(named_top / relative, real, None if is_folder else status):
                    self._deny(named_top / relative, rule)
                if reason := rule or self._reason_to_skip(name, real, status, top):
                    skipped.append(f"{relative.as_posix()!r}: {reason}")
                elif not is_folder:
                    yield Input(name, status.st_size, real, status)
                elif entry.is_symlink() and (real in entered or real.is_relative_to(top)):
                    skipped.append(f"{relative.as_posix()!r}: it links to a folder that is attached already")
                else:
                    entered.add(real)
                    pending.append((relative, real))

    def _reason_to_skip(self, name: str, real: Path, status: os.stat_result, top: Path) -> str | None:
        if self._limits.roots is None and not real.is_relative_to(top):
            return "it links to outside the folder; name its target, or set files.roots"
        if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
            return "it is not a regular file"
        return None if is_safe_name(name) else "its name is not plain UTF-8 text, or is too long"


def _check_name(name: str) -> str:
    if not isinstance(name, str) or not is_safe_name(name):
        raise FileError(
            f"{name!r:.200} cannot name a file in the sandbox. Use a relative name in UTF-8, "
            "without '..', backslashes or control characters."
        )
    if name.partition("/")[0].lower() == PACKAGES:
        raise FileError(f"The name {PACKAGES} is kept for installed packages. Use another.")
    return name


def _folders_of(name: str) -> list[str]:
    return [name[:at] for at, character in enumerate(name) if character == "/"]
