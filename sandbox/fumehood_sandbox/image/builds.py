"""Names, locks and subprocesses for the builds of the Docker image and of the bubblewrap environment."""

import hashlib
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from fumehood_sandbox import paths
from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.log import notice

# Raise this when a change to the code changes what a build holds. The files in images/ are hashed anyway.
_RECIPE_VERSION = "1"
_LOG_TAIL_LINES = 20

ROOT = "/opt/fumehood"
"""The folder that holds the libraries, as a sandbox sees it."""
FONT_LINK = "/usr/local/share/fonts/fumehood"
"""A link to our font for Chinese, Japanese and Korean, where the programs of system packages look."""
TIME_ZONE = "UTC"
"""The value of TZ beside system packages. Without one, R starts hundreds of programs to find the zone."""


def recipe(name: str) -> Path:
    """Return the path of a file in images/."""
    return paths.shipped("images") / name


def content_key(*parts: str | Path) -> str:
    """Return a short hash of the texts and files that a build is made from."""
    digest = hashlib.sha256(_RECIPE_VERSION.encode())
    for part in parts:
        digest.update(hashlib.sha256(part.read_bytes() if isinstance(part, Path) else part.encode()).digest())
    return digest.hexdigest()[:16]


def extras_key(pinned: str, packages: Sequence[str], mirror: str | None) -> str:
    """Return the hash that names a set of extra packages on top of the build `pinned`."""
    # Two mirrors may mean different things by one name, but a new password changes nothing.
    return content_key(pinned, redact(mirror or ""), *sorted(set(packages)))


@contextmanager
def exclusive(name: str) -> Iterator[None]:
    """Hold a lock, so that only one of this user's threads and processes runs the build `name`."""
    import filelock
    import requests

    try:
        folder = paths.cache() / "locks"
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / f"{name.replace(':', '-')}.lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            notice("Waiting for another process that is running the same build.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
    except (requests.RequestException, ConnectionError, TimeoutError):
        raise  # These come from the engine, and are kinds of OSError too.
    except OSError as error:
        raise SandboxError(
            f"Cannot build in {paths.cache()}: {str(error)[:300]}. "
            "Set FUMEHOOD_CACHE to a writable folder with 3 GB free."
        ) from error


@contextmanager
def scratch_folder(name: str) -> Iterator[Path]:
    """Provide an empty folder for a build, and remove it afterwards. Hold the build's lock meanwhile."""
    folder = paths.cache().resolve() / "building" / name.replace(":", "-")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def redact(text: str) -> str:
    """Remove the user name and password from every URL in a text."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def failure(summary: str, log: str, advice: str = "") -> SandboxError:
    """Return an error that shows a summary, the end of a program's log, and advice."""
    lines = [f"    {line.rstrip()}" for line in log.splitlines() if line.strip()]
    return SandboxError(redact("\n".join([f"{summary}:", *lines[-_LOG_TAIL_LINES:], advice]).rstrip()))


def run(
    command: Sequence[str | Path], *, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a program with no input, and capture its output, since our stdout may carry a protocol or JSON."""
    try:
        return subprocess.run(
            command,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise SandboxError(f"Cannot run {command[0]}: {error.strerror}.") from error
