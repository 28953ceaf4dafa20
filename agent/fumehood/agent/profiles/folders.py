"""Lists every folder of the inputs, as briefly as the room requires."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from fumehood.models.context import estimate_tokens
from fumehood_sandbox.guest.catalog.names import natural_key, suffix_of

from .wording import counted, join_within, quoted

_MAX_SUFFIXES = 4
_MIN_SERIES = 4

_Folders = dict[str, Counter[str]]
"""The number of files with each extension, by folder."""


def describe_folders(names: Sequence[str], tokens: int) -> str:
    """Return an overview of the folders that hold these files."""
    folders: _Folders = {}
    for name in names:
        folders.setdefault(posixpath.dirname(name), Counter())[suffix_of(name)] += 1
    folders = {folder: folders[folder] for folder in sorted(folders, key=natural_key)}
    heading = f"{counted(len(names), 'file')} in {counted(len(folders), 'folder')}:"
    tokens -= estimate_tokens(heading)
    for at, lines in enumerate(_forms(folders)):
        # The longest form says little more than the next, so it must leave room for the files.
        if estimate_tokens("\n".join(lines)) <= (tokens if at else tokens // 3):
            return "\n".join([heading, *lines])
    rest = join_within(lines, tokens - 15, "\n", lambda left: f"and {left:,} more, which find_files() shows")
    return f"{heading}\n{rest}"


def _forms(folders: _Folders) -> Iterator[list[str]]:
    """Yield ever shorter forms of the list. The first three leave out no folder."""
    yield [f"Folder {quoted(folder or '.')}: {_contents(kinds)}" for folder, kinds in folders.items()]
    series = _series(list(folders))
    yield [f"{_label(each)}: {_contents(sum(map(folders.__getitem__, each), Counter()))}" for each in series]
    children: dict[str, list[str]] = {}
    for first, *rest in series:
        parent, name = posixpath.split(first)
        last = posixpath.relpath(rest[-1], parent or ".") if rest else ""
        children.setdefault(parent, []).append(f"{name} to {last}" if rest else name or ".")
    yield [
        f"Folders in {quoted(parent or '.')}: {quoted(', '.join(each))}" for parent, each in children.items()
    ]
    for depth in range(max(folder.count("/") for folder in folders), 0, -1):
        below: dict[str, dict[str, int]] = {}
        for folder in folders:
            parts = folder.split("/")
            counts = below.setdefault("/".join(parts[:depth][:-1]), {})
            counts[parts[:depth][-1]] = counts.get(parts[:depth][-1], 0) + (len(parts) > depth)
        yield [
            f"Folders in {quoted(parent or '.')}: {quoted(', '.join(counts))}"
            + f", with {counted(sum(counts.values()), 'folder')} below" * any(counts.values())
            for parent, counts in below.items()
        ]


def _series(folders: list[str]) -> list[list[str]]:
    """Group the folders whose paths differ only in their digits."""
    groups: dict[str, list[str]] = {}
    for folder in folders:
        groups.setdefault(re.sub(r"\d+", "0", folder), []).append(folder)
    return [
        part
        for group in groups.values()
        for part in ([group] if len(group) >= _MIN_SERIES else [[one] for one in group])
    ]


def _label(series: list[str]) -> str:
    if len(series) == 1:
        return f"Folder {quoted(series[0] or '.')}"
    return f"Folders {quoted(series[0])} to {quoted(series[-1])} ({len(series):,})"


def _contents(kinds: Counter[str]) -> str:
    common = [each for each in kinds.most_common(_MAX_SUFFIXES) if re.fullmatch(r"[.a-z0-9]{2,10}", each[0])]
    others = kinds.total() - sum(count for _, count in common)
    parts = [f"{count:,} {suffix[1:]}" for suffix, count in common]
    return ", ".join([*parts, f"{others:,} other"] if others else parts)
