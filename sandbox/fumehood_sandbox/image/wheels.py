"""Resolves and fetches the wheels of a `%pip install` with uv, for a sandbox's Python.

No code of a package runs here: uv takes only wheels, unpacks them and compiles nothing. It refuses a
dependency that is given by URL. Its arguments hold only names and versions in their normal forms.
"""

import contextlib
import functools
import json
import os
import re
import stat
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from threading import Event

import psutil

from fumehood_sandbox.errors import PackageError
from fumehood_sandbox.guest.layout import is_safe_name
from fumehood_sandbox.log import logger
from fumehood_sandbox.units import format_size

from .builds import content_key, redact
from .libraries import TargetPython
from .package_index import PackageIndex
from .wheel_cache import BLOCK, WheelCache

MAX_FILES = 100_000
MAX_PACKAGES = 200
_MAX_MEMORY = 2**30
_RESOLUTION_SECONDS = 600
_CHECK_SECONDS = 0.05
_MAX_LOG_CHARS = 1500
_ADDED = re.compile(r"^ \+ ([a-z0-9-]+)==([\w.!+]+)$", re.MULTILINE | re.ASCII)
_LACKS_EXTRA = re.compile(r"The package `([a-z0-9-]+)==\S+` does not have an extra")
_PLACE = re.compile(r"\w+://[^\s`)]+|(?<![\w.])(?:[A-Z]:\\|/)[^\s`)]+")
_PROGRESS = ("Using ", "Resolved ", "Downloading ", "Downloaded ", "Prepared ")


class Wheels:
    """The downloads of one installation, which together get `timeout` seconds and `max_size` bytes."""

    def __init__(
        self,
        cache: WheelCache,
        mirror: str | None,
        target: TargetPython,
        *,
        max_size: int,
        timeout: float,
        cancel: Event,
    ) -> None:
        self._cache, self._mirror, self._target = cache, mirror, target
        self._max_size, self._timeout, self._cancel = max_size, timeout, cancel
        self._deadline = time.monotonic() + timeout

    def resolve(self, wanted: list[str], bounds: list[str], present: Mapping[str, str]) -> dict[str, str]:
        """Return the version of each package to add, so that `wanted` is met and `present` stays as it is."""
        constraints = [*bounds, *(f"{name}=={version}" for name, version in sorted(present.items()))]
        period = str(time.time() // _RESOLUTION_SECONDS)
        key = self._key("resolution", period, " ".join(sorted(wanted)), *constraints)
        if not (folder := self._cache.get(key)):
            pins = self._ask_index(wanted, constraints, present)
            (folder := self._cache.new_folder()).joinpath("pins").write_text(json.dumps(pins))
            self._cache.put(key, folder)
        return dict(json.loads((folder / "pins").read_text()))

    def fetch(self, name: str, version: str) -> dict[str, Path]:
        """Return the files of one package, by their names. They last until the cache is closed."""
        if folder := self._cache.get(key := self._key("wheel", name, version)):
            return dict(_library_files(folder, name))
        folder = self._cache.new_folder()
        self._uv("--no-deps", "--link-mode=hardlink", "--target", folder, f"{name}=={version}")
        files = dict(_library_files(folder, name))
        for path in files.values():
            # Windows could not delete a read-only file from the cache.
            path.chmod(0o644 if os.name == "nt" else 0o444)
        self._cache.put(key, folder)
        return files

    def check(self, files: Iterable[Path] = ()) -> None:
        """Raise PackageError if these files pass the limits, or if the work is cancelled or overdue."""
        if self._cancel.is_set():
            raise PackageError("The installation was cancelled.")
        if time.monotonic() > self._deadline:
            raise PackageError(f"The installation took more than {self._timeout:g} s (packages.timeout).")
        size = 0
        for count, path in enumerate(files, 1):
            with contextlib.suppress(FileNotFoundError):  # uv renames what it has unpacked.
                size += max(path.lstat().st_size, BLOCK)
            if size > self._max_size:
                raise PackageError(
                    f"Unpacked, the sandbox's packages would take more than {format_size(self._max_size)} "
                    "(packages.max_size)."
                )
            if count > MAX_FILES:
                raise PackageError(
                    f"The sandbox's packages would have more than {MAX_FILES:,} files. "
                    "Add them to the image with sandbox.packages."
                )

    @functools.cached_property
    def _index(self) -> PackageIndex:
        return PackageIndex(self._mirror)

    def _key(self, *parts: str) -> str:
        # Two indexes may mean different things by one name, but a new password changes nothing.
        return content_key(redact(self._mirror or ""), self._target.version, self._target.platform, *parts)

    def _ask_index(
        self, wanted: list[str], constraints: list[str], present: Mapping[str, str]
    ) -> dict[str, str]:
        (listing := self._cache.new_folder() / "constraints.txt").write_text("\n".join(constraints))
        # uv is shown what is present as installed, so the index need not have it. The exception is a package
        # of which an extra is wanted, since only the index can be trusted to say what that needs.
        with_extras = {each.partition("[")[0] for each in wanted if "[" in each}
        shown = dict(present)
        while True:
            shown = {name: version for name, version in shown.items() if name not in with_extras}
            site = self._cache.new_folder()
            for name, version in shown.items():
                (info := site / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
                (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            log = self._uv("--dry-run", "--target", site, "-c", listing.as_uri(), *wanted)
            if not (with_extras := shown.keys() & _LACKS_EXTRA.findall(log)):
                return {name: version for name, version in _ADDED.findall(log) if name not in present}

    def _uv(self, *arguments: str | Path) -> str:
        """Run `uv pip install` and return its log. uv has no limits of its own, so it is watched."""
        work = self._cache.work
        (downloads := work / "downloads").mkdir(exist_ok=True)
        target = ["--python-version", self._target.version, "--python-platform", self._target.platform]
        command = self._index.uv_pip(
            "install", *arguments, *target, "--only-binary=:all:", "--cache-dir", downloads
        )
        variables = self._index.variables | {"UV_NO_WRAP": "1", "TMPDIR": str(downloads)}
        with open(work / "log", "w+", encoding="utf-8", errors="replace") as log:
            process = psutil.Popen(
                command, cwd=work, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            try:
                while process.poll() is None:
                    self.check(_files_in(downloads))
                    with contextlib.suppress(psutil.Error):
                        if process.memory_info().rss > _MAX_MEMORY:
                            raise PackageError(
                                f"Reading the wheels took {format_size(_MAX_MEMORY)} of memory."
                            )
                        process.wait(_CHECK_SECONDS)
            finally:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
                status = process.wait()
            log.seek(0)
            text = log.read(2**20)
        if status != 0:
            raise self._failure(text)
        return text

    def _failure(self, log: str) -> PackageError:
        """Return the error for a cell to read, which names no address and no path of the host."""
        log = self._index.conceal(log)
        logger.info("uv failed: %s", log)
        if url := re.search(r"Package `([\w.-]+)` was included as a URL dependency", log):
            return PackageError(f"The dependency {url[1]} is given by URL, and only the index is used.")
        lines = [line.strip() for line in log.splitlines() if not line.strip().startswith(_PROGRESS)]
        told = _PLACE.sub("...", " ".join(filter(None, lines)))[:_MAX_LOG_CHARS].removeprefix("error: ")
        advice = (
            "Each package needs a wheel for this sandbox, within any bound in packages.allow, and what is "
            "installed already cannot be changed."
            if "No solution found" in log
            else "Check the wheel, the host's network, and sandbox.package_index."
        )
        return PackageError(f"{told}\n{advice}")


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        # An empty folder counts too, or a wheel could make any number.
        yield from (Path(parent, name) for name in files or [""] * (not folders))


def _library_files(folder: Path, package: str) -> Iterator[tuple[str, Path]]:
    """Yield the name and path of each file that uv has installed, without the launchers of programs."""
    for path in _files_in(folder):
        name, mode = path.relative_to(folder).as_posix(), path.lstat().st_mode
        if name.partition("/")[0] in ("bin", "Scripts", ".lock") or stat.S_ISDIR(mode):
            continue
        if not (is_safe_name(name) and stat.S_ISREG(mode)):
            raise PackageError(f"The wheel of {package} has a file that is not safe: {name!a:.200}.")
        yield name, path
