"""Asks dpkg for the files of installed packages, and picks the programs that a sandbox may start.

The build of an image runs this file by itself, as `dpkg.py PACKAGE...`, so it imports nothing of ours.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterable

# What a launcher that is a shell script, such as R's, calls to find its files and to clean up.
LAUNCHER_UTILITIES = ("basename", "dirname", "readlink", "rm", "sed", "uname", "which")
DOCUMENTATION = tuple(f"/usr/share/{name}/" for name in ("bug", "doc", "doc-base", "info", "lintian", "man"))
_COMMAND_FOLDERS = ("/bin", "/usr/bin")
_SHARED_LIBRARY = re.compile(r"\.so(\.[\d.]+)?$")


def is_installed(package: str) -> bool:
    """Return whether a package of exactly this name is installed."""
    return "installed" in _query("--show", "--showformat=${db:Status-Status}\n", package).split()


def files_of(packages: Iterable[str]) -> dict[str, list[str]]:
    """Return each package's files. One with only documentation, like r-base, stands for its dependencies."""
    found = {}
    for package in packages:
        found[package] = _files(package)
        if not found[package]:
            depends = _query("--show", "--showformat=${Depends}", package)
            found |= {name: _files(name) for name in re.findall(r"(?:^|[,|] )([\w+.-]+)", depends)}
    return found


def programs(files: Iterable[str]) -> list[str]:
    """Return the programs among the files, and what those that are scripts on PATH need in order to start."""
    found = []
    for path in files:
        # The dynamic loader is an executable library, and would start any file.
        if os.access(path, os.X_OK) and not _SHARED_LIBRARY.search(os.path.realpath(path)):
            found += [path, *(_needs(path) if os.path.dirname(path) in _COMMAND_FOLDERS else ())]
    return sorted(set(found))


def _needs(program: str) -> list[str]:
    with open(program, "rb") as file:
        shebang = re.match(rb"#! *(\S*/env +)?(\S+)", file.readline(256))
    if not shebang:
        return []
    names = [os.fsdecode(word).strip() for word in shebang.groups() if word]
    return [*names, *LAUNCHER_UTILITIES] if os.path.basename(names[-1]) in ("sh", "bash") else names


def _files(package: str) -> list[str]:
    paths = _query("--listfiles", package).splitlines()
    return [path for path in paths if os.path.isfile(path) and not path.startswith(DOCUMENTATION)]


def _query(*arguments: str) -> str:
    return os.fsdecode(subprocess.run(["dpkg-query", *arguments], capture_output=True).stdout)


if __name__ == "__main__":
    if missing := [name for name in sys.argv[1:] if not is_installed(name)]:
        sys.exit(f"{', '.join(missing)}: this only stands for another package. Name that one instead.")
    print(*programs(path for files in files_of(sys.argv[1:]).values() for path in files), sep="\n")
