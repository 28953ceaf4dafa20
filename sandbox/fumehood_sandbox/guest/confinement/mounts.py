"""Finishes the confinement of scratch space and datasets, which are folders of the host or the node.

Not every backend can mount a folder noexec, and none can keep a file out that is added to it later. Landlock
does both: nothing in scratch space may start, and only the files that the host has checked may be read.
"""

import os
import sys
from collections.abc import Iterator
from typing import Any

from ..layout import DATASETS, SCRATCH
from . import landlock, scratch

_MAX_NAMED = 3


def confine(settings: dict[str, Any], has_seccomp: bool) -> dict[str, str]:
    """Apply the rules, and return the protections that are only partial. Exit if a dataset is not usable."""
    datasets, rights = settings["datasets"], landlock.known_rights()
    gaps: dict[str, list[str]] = {"scratch": [], "datasets": []}
    grants = []
    for name, dataset in datasets.items():
        readable, unreadable = _check_dataset(name, dataset, has_landlock=bool(rights))
        grants += [(path, landlock.READ_FILE) for path in readable]
        if unreadable:
            gaps[f"dataset {name}"] = [_describe_unreadable(unreadable)]
    if settings["scratch"]:
        scratch.wait_for_folder()
        gaps["scratch"] = scratch.find_gaps(has_seccomp)
    # A list of programs keeps the ones in scratch space from starting, and reports its own gaps.
    may_start = settings["scratch"] and "*" in settings["commands"]
    if datasets or may_start:
        grants += [("/", landlock.READ_FOLDER), (SCRATCH, rights & ~landlock.EXECUTE)]
        grants += [(path, rights) for path in _everything_else()]
        if not landlock.restrict(rights if datasets else landlock.EXECUTE, grants):
            if may_start:
                gaps["scratch"].append("a program in it can start, as the kernel has no Landlock")
            if not all(dataset["live"] for dataset in datasets.values()):
                gaps["datasets"].append(
                    "a file that is added later can be read, as the kernel has no Landlock"
                )
    return {name: ", and ".join(found)[:1000] for name, found in gaps.items() if found}


def _everything_else() -> Iterator[str]:
    above = os.path.dirname(SCRATCH)
    for folder in ("/", above):
        paths = (os.path.join(folder, name) for name in os.listdir(folder))
        yield from (path for path in paths if path not in (above, SCRATCH, DATASETS))


def _check_dataset(name: str, dataset: dict[str, Any], *, has_landlock: bool) -> tuple[list[str], list[str]]:
    """Compare a mount with the host's listing. Return the paths to grant, and the names that are unreadable.

    An engine or a cluster looks the data up by itself, and may find something else than the host has checked.
    """
    top = f"{DATASETS}/{name}"
    files, folders, others = (set(dataset[kind]) for kind in ("files", "folders", "others"))
    readable, unreadable, unchecked = [], [], []
    pending, has_match = [""], False
    while pending:
        folder = pending.pop()
        if not os.access(f"{top}/{folder}", os.R_OK | os.X_OK):
            unreadable.append(folder or ".")
            continue
        for entry in os.scandir(f"{top}/{folder}"):
            below = folder + entry.name
            if below in folders and entry.is_dir(follow_symlinks=False):
                pending.append(f"{below}/")
            elif below in files and entry.is_file(follow_symlinks=False):
                has_match = True
                if os.access(entry.path, os.R_OK):
                    readable.append(entry.path)
                else:
                    unreadable.append(below)
            elif below not in others and not entry.is_symlink():
                unchecked.append(below)
    if unreadable and not readable:
        sys.exit(f"The dataset {name} cannot be used: {_describe_unreadable(unreadable)}.")
    # Files may have been added since the listing. Landlock keeps them out, unless the policy lets them in.
    may_have_more = has_match and (has_landlock or dataset["live"])
    if (files and not has_match) or (unchecked and not may_have_more):
        sys.exit(
            f"The dataset {name} is not what fumehood checked at datasets.{name}.path. If it was being "
            f"written, try again. Otherwise set datasets.{name}.engine_path, or on Kubernetes its claim, "
            "to the same folder."
        )
    return [top] if dataset["live"] else readable, unreadable


def _describe_unreadable(names: list[str]) -> str:
    listed = ", ".join(
        "its folder" if name == "." else ascii(name[:100]) for name in sorted(names)[:_MAX_NAMED]
    )
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return (
        f"the sandbox's user may not read {listed}{more}. Run chmod -R o+rX on the dataset's path; "
        "a closed folder above it still keeps other users out"
    )
