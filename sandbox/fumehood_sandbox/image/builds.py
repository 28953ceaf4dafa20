"""What the builds of the image and of the bubblewrap environment share."""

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
from fumehood_sandbox.policy import SandboxSection

# Raise it when a change to the host's code changes what a build holds. The files in images/ count themselves.
RECIPE_VERSION = "1"
LOG_TAIL_LINES = 20


def recipe(name: str) -> Path:
    return paths.shipped("images") / name


def content_key(*parts: str | Path) -> str:
    """A short name for a build that is made of these texts and files."""
    digest = hashlib.sha256(RECIPE_VERSION.encode())
    for part in parts:
        digest.update(hashlib.sha256(part.read_bytes() if isinstance(part, Path) else part.encode()).digest())
    return digest.hexdigest()[:16]


def extras_key(pinned: str, settings: SandboxSection) -> str:
    # Two mirrors may mean different things by one name, but a new password changes nothing.
    return content_key(pinned, redact(settings.package_index or ""), *sorted(set(settings.packages)))


@contextmanager
def exclusive(name: str) -> Iterator[None]:
    """Hold this user's lock on one build, against threads and processes alike."""
    import filelock
    import requests

    try:
        folder = paths.cache() / "locks"
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / f"{name.replace(':', '-')}.lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            notice("Waiting for the same build, which is already under way.")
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
    """An empty folder for the holder of a build's lock. What a killed build left there is swept."""
    folder = paths.cache().resolve() / "building" / name.replace(":", "-")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def redact(text: str) -> str:
    """The text without the user and password of any address in it."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def failure(summary: str, log: str, advice: str = "") -> SandboxError:
    lines = [f"    {line.rstrip()}" for line in log.splitlines() if line.strip()]
    return SandboxError(redact("\n".join([f"{summary}:", *lines[-LOG_TAIL_LINES:], advice]).rstrip()))


def run(
    command: Sequence[str | Path], *, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a program that must neither ask nor print: our own stdout may be a protocol or `--json`."""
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
