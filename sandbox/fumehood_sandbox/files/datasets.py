"""Lists a dataset and checks it against the file rules, so that a backend can mount it with no copy."""

import contextlib
import os
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fumehood_sandbox.errors import FileDeniedError, FileError
from fumehood_sandbox.guest.layout import DATASETS
from fumehood_sandbox.paths import home
from fumehood_sandbox.policy import DatasetSection, SandboxPolicy

from .rules import FileRules

# Each takes a mount, at every start.
MAX_WITHHELD = 200
_MAX_CACHED = 32
_MAX_NAMED = 3
_PARTITION = re.compile(r"(?<==)[^/]*(?=/)")
_VARYING = re.compile(rf"{_PARTITION.pattern}|[\da-f]{{8}}(?:-[\da-f]{{4}}){{3}}-[\da-f]{{12}}")  # Or a UUID.
_NUMBER = re.compile(r"\d+(?:[-_]\d+)*(?=[^/]*[./])")
_cache: dict[str, "Dataset"] = {}


@dataclass(frozen=True)
class Withheld:
    """A file or folder of a dataset that the backend must cover with an empty one."""

    name: str
    is_folder: bool
    reason: str


@dataclass
class Dataset:
    """What a dataset held when it was checked. Names are relative to its folder in the sandbox."""

    name: str
    settings: DatasetSection
    path: Path
    """The real path of the folder or file."""
    file_name: str | None = None
    """The name of its one file, if the dataset is not a folder."""
    files: dict[str, int] = field(default_factory=dict)
    """The size of each file that code may read."""
    folders: list[str] = field(default_factory=list)
    withheld: list[Withheld] = field(default_factory=list)
    outside_links: list[str] = field(default_factory=list)
    """Links that lead nowhere in a sandbox, since they are absolute or leave the dataset."""
    submounts: set[Path] = field(default_factory=set)
    versions: dict[Path, object] = field(default_factory=dict)
    """The version of each folder, which changes when a name in it does."""

    @property
    def folder(self) -> str:
        """The dataset's folder in the sandbox."""
        return f"{DATASETS}/{self.name}"

    @property
    def target(self) -> str:
        """Where `path` is mounted in the sandbox. A single file keeps its name, which tells its format."""
        return f"{self.folder}/{self.file_name}" if self.file_name else self.folder

    @property
    def size(self) -> int:
        """The bytes in all the files that code may read."""
        return sum(self.files.values())

    def groups(self) -> dict[str, list[str]]:
        """Return the files by a glob that reads the parts of one table together, the largest group first."""
        found: dict[str, list[str]] = {}
        for name in self.files:
            if not os.path.basename(name).startswith((".", "_")):  # Checksums and markers.
                found.setdefault(_NUMBER.sub("[0-9]*", _VARYING.sub("*", name)), []).append(name)
        ranked = sorted(found.items(), key=lambda group: -sum(map(self.files.__getitem__, group[1])))
        # The name of a partition is a value from the data, which a model may not be allowed to see.
        return {_PARTITION.sub("*", names[0]) if len(names) == 1 else glob: names for glob, names in ranked}

    def describe_withheld(self) -> str:
        """Say what is withheld and why, for an operator."""
        named = ", ".join(f"{each.name!r} ({each.reason})" for each in self.withheld[:_MAX_NAMED])
        more = len(self.withheld[_MAX_NAMED:])
        return f"withholds {named or 'nothing'}{f', and {more} more' if more else ''}"

    def is_current(self) -> bool:
        """Return whether nothing has been added, removed, replaced or mounted since the check."""
        unchanged = all(_version(path) == version for path, version in self.versions.items())
        return unchanged and _mounts_below(self.path) == self.submounts

    def for_guest(self) -> dict[str, Any]:
        """Return the listing with which the guest compares the mount."""
        others = [each.name for each in self.withheld]
        return {
            "files": list(self.files),
            "folders": self.folders,
            "others": others,
            "live": self.settings.live,
        }

    def for_audit(self) -> dict[str, Any]:
        """Return the fields of the audit log's record."""
        counts = {"files": len(self.files), "size": self.size, "withheld": len(self.withheld)}
        return {"name": self.name, "source": str(self.path), **counts}


def check_all(policy: SandboxPolicy) -> list[Dataset]:
    """Check each of the policy's datasets."""
    return [check(policy, name) for name in policy.datasets]


def check(policy: SandboxPolicy, name: str) -> Dataset:
    """List a dataset, or raise FileError. The rules are slow, so a listing is reused while it is current."""
    [real] = policy.folders([policy.datasets[name].path])
    key = repr((name, real, home(), policy.key_of("files", "deny"), policy.confinement()))
    if (known := _cache.get(key)) and known.is_current():
        return known
    dataset = _list(policy, name, real)
    if len(_cache) >= _MAX_CACHED:
        _cache.clear()
    _cache[key] = dataset
    return dataset


def _list(policy: SandboxPolicy, name: str, real: Path) -> Dataset:
    settings, key = policy.datasets[name], f"datasets.{name}.path"
    named = Path(os.path.abspath(policy.folder / os.path.expanduser(settings.path)))
    dataset = Dataset(name, settings, real, submounts=_mounts_below(real), versions={real: _version(real)})
    rules = FileRules(policy, dataset=real)
    try:
        status = real.stat()
        is_folder = stat.S_ISDIR(status.st_mode)
        if rule := rules.refusal(named, real, None if is_folder else status):
            fix = f"Change {key} or the rule, or add the dataset to the role's datasets.deny."
            raise FileDeniedError(f"The dataset {name} is denied: {rule}. {fix}")
        if is_folder:
            os.listdir(real)
    except OSError as error:
        raise FileError(
            f"Cannot read the dataset {name} at {named}: {error.strerror}. fumehood checks a dataset before "
            f"it mounts it, so it must see the data at {key}, even if sandboxes run on another machine."
        ) from None
    if is_folder:
        _walk(dataset, named, rules)
    elif stat.S_ISREG(status.st_mode):
        dataset.file_name, dataset.files = named.name, {named.name: status.st_size}
    else:
        raise FileError(f"The dataset {name} is neither a file nor a folder. Check {key}.")
    return dataset


def _walk(dataset: Dataset, named: Path, rules: FileRules) -> None:
    pending = [""]
    while pending:
        below = pending.pop()
        folder = dataset.path / below
        dataset.versions[folder] = _version(folder)
        for entry in _entries(folder):
            name, real = below + entry.name, folder / entry.name
            try:
                status = real.lstat()
                # The sandbox resolves a link by itself, and there it reaches nothing else of the host.
                if stat.S_ISLNK(status.st_mode):
                    if _leads_outside(real, dataset.path):
                        dataset.outside_links.append(name)
                    continue
            except OSError:
                continue  # The guest grants nothing that is not listed.
            is_folder = stat.S_ISDIR(status.st_mode)
            reason = rules.refusal(named / name, real, None if is_folder else status)
            if reason := reason or _reason_to_withhold(real, status, dataset.submounts):
                _withhold(dataset, Withheld(name, is_folder, reason))
            elif is_folder:
                dataset.folders.append(name)
                pending.append(f"{name}/")
            else:
                dataset.files[name] = status.st_size


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return []


def _reason_to_withhold(real: Path, status: os.stat_result, submounts: set[Path]) -> str | None:
    if real in submounts:
        return "another file system is mounted there; make it a dataset of its own"
    if stat.S_ISDIR(status.st_mode):
        return None if os.access(real, os.R_OK | os.X_OK) else "fumehood may not list it"
    return None if stat.S_ISREG(status.st_mode) else "it is not a regular file"


def _withhold(dataset: Dataset, found: Withheld) -> None:
    dataset.withheld.append(found)
    example = f"{found.name!r} ({found.reason})"
    if len(dataset.withheld) > MAX_WITHHELD:
        raise FileDeniedError(
            f"The dataset {dataset.name} holds over {MAX_WITHHELD} files and folders that must be withheld, "
            f"such as {example}. Move them into one folder and deny that, or mount a folder without them."
        )
    if re.search("[\ud800-\udfff]", found.name):
        raise FileDeniedError(
            f"The dataset {dataset.name} holds {example}, whose name is not UTF-8. Rename or remove it."
        )


def _leads_outside(link: Path, top: Path) -> bool:
    target = os.readlink(link)
    return os.path.isabs(target) or not Path(os.path.normpath(link.parent / target)).is_relative_to(top)


def _version(path: Path) -> object:
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    return None


def _mounts_below(top: Path) -> set[Path]:
    try:
        lines = Path("/proc/self/mounts").read_bytes().splitlines()
    except OSError:
        return set()
    points = (re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), line.split()[1]) for line in lines)
    prefix = os.fsencode(os.path.join(top, ""))
    return {Path(os.fsdecode(point)) for point in points if point.startswith(prefix)}
