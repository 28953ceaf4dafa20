"""Builds the bubblewrap backend's Python and libraries: the image's /opt/fumehood, as a host folder."""

import os
import re
import shutil
import site
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fumehood_sandbox import paths
from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.log import notice
from fumehood_sandbox.policy import SandboxSection

from .builds import ROOT, content_key, exclusive, extras_key, failure, recipe, redact, run, scratch_folder

# The real program, even from a virtual environment that holds a copy of it.
_PYTHON = Path(getattr(sys, "_base_executable", sys.executable))
_STANDARD_LIBRARY = Path(os.__file__).parent
# Besides the interpreter's own, these are the only shared libraries that a sandbox sees.
_SYSTEM_LIBRARIES = ("/usr/lib", "/lib")
_NOT_COPIED = shutil.ignore_patterns(
    *("site-packages", "dist-packages", "sitecustomize.py", "__pycache__", "config-3*"),
    *("test", "idlelib", "turtledemo", "ensurepip"),
)


@dataclass(frozen=True)
class Environment:
    """What bubblewrap must mount and set to run the sandbox's Python."""

    python: str
    """The interpreter's path inside the sandbox."""
    mounts: tuple[tuple[Path, str], ...]
    """Host folders and their paths inside, to be bound read-only in this order."""
    hidden: tuple[str, ...]
    """The host's own package folders under /usr/lib, each to be covered with an empty folder."""
    variables: dict[str, str]
    """The environment variables that the interpreter needs."""


def ensure_environment(settings: SandboxSection, *, rebuild: bool = False) -> Environment:
    """Return the environment, and build it first if it is missing or `rebuild` is set."""
    if sys.platform != "linux":
        raise SandboxError("The bubblewrap backend needs Linux. Install Docker, or start it.")
    # The program's time stamp is part of the key, so that the copy follows the host's security updates.
    program = _PYTHON.resolve()
    identity = f"{program} {program.stat().st_mtime_ns} {sys.version}"
    pinned = paths.cache().resolve() / "environments"
    pinned /= content_key(identity, recipe("finish.py"), recipe("requirements.txt"))
    mounts = [(pinned, ROOT)]
    if settings.packages:
        key = extras_key(pinned.name, settings.packages, settings.package_index)
        mounts.append((pinned.with_name(f"{pinned.name}-{key}"), f"{ROOT}/extras"))

    if rebuild or not all(folder.is_dir() for folder, _ in mounts):
        # What only a build needs is imported late, because every start of a sandbox comes through here.
        from .libraries import check_packages

        check_packages(settings)
        started = time.monotonic()
        with exclusive(pinned.name):
            if rebuild or not pinned.is_dir():
                _publish(pinned, lambda folder: _build_pinned(folder, settings))
            for extras, _ in mounts[1:]:
                if rebuild or not extras.is_dir():
                    _publish(extras, lambda folder: _build_extras(folder, settings, pinned))
        notice(f"The sandbox's libraries are ready, after {time.monotonic() - started:.0f} s.")

    host_packages = {Path(folder).resolve() for folder in site.getsitepackages([sys.base_prefix])}
    return Environment(
        python=f"{ROOT}/venv/bin/python3",
        mounts=tuple(mounts),
        hidden=tuple(str(p) for p in sorted(host_packages) if str(p).startswith("/usr/lib") and p.is_dir()),
        variables={"LD_LIBRARY_PATH": f"{ROOT}/python/lib"},
    )


def _publish(final: Path, build: Callable[[Path], None]) -> None:
    """Build in a scratch folder and then rename it, so that the folder `final` is always complete."""
    with scratch_folder(final.name) as scratch:
        folder = scratch / "tree"
        folder.mkdir()
        build(folder)
        for path in (folder, *folder.rglob("*")):
            if not path.is_symlink():
                path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
        final.parent.mkdir(exist_ok=True)
        if final.exists():
            # Kept until the next rebuild, because running sandboxes have it mounted.
            previous = final.with_suffix(".previous")
            shutil.rmtree(previous, ignore_errors=True)
            final.rename(previous)
        folder.rename(final)


def _build_pinned(root: Path, settings: SandboxSection) -> None:
    from .libraries import install_pinned

    notice("Fetching the sandbox's libraries. This takes a minute or two, once.")
    venv = root / "venv"
    install_pinned(venv / "lib" / _STANDARD_LIBRARY.name / "site-packages", settings)
    _copy_python(root / "python")
    # The venv is made by hand, because the venv module would write the paths of the host.
    (venv / "pyvenv.cfg").write_text(f"home = {ROOT}/python/bin\ninclude-system-site-packages = false\n")
    (venv / "bin").mkdir()
    for name in ("python", "python3"):
        (venv / "bin" / name).symlink_to("../../python/bin/python3")
    notice("Compiling them.")
    _finish("pinned", root, root)


def _copy_python(prefix: Path) -> None:
    """Copy the running Python, without its packages, to `prefix/bin/python3` and `prefix/lib`.

    A mount of the original would not do: it may be unreadable to others, lack bytecode, load libraries from
    folders that the sandbox does not see, or share its prefix with the user's own files.
    """
    for folder in ("bin", "lib"):
        (prefix / folder).mkdir(parents=True)
    shutil.copy(_PYTHON, prefix / "bin" / "python3")
    library = prefix / sys.platlibdir / _STANDARD_LIBRARY.name
    shutil.copytree(_STANDARD_LIBRARY, library, ignore=_NOT_COPIED, ignore_dangling_symlinks=True)
    for binary in (_PYTHON.resolve(), *_STANDARD_LIBRARY.glob("lib-dynload/*.so")):
        for name, path in re.findall(r"^\s*(\S+) => (/.+) \(0x", run(["ldd", binary]).stdout, re.MULTILINE):
            copy = prefix / "lib" / Path(name).name
            if not os.path.realpath(path).startswith(_SYSTEM_LIBRARIES) and not copy.exists():
                shutil.copy(path, copy)


def _build_extras(folder: Path, settings: SandboxSection, root: Path) -> None:
    from .libraries import install_extras

    notice(f"Adding {redact(', '.join(settings.packages))} to the sandbox's libraries.")
    install_extras(folder, settings)
    _finish("extras", folder, root)


def _finish(kind: str, folder: Path, root: Path) -> None:
    # The copied Python runs the script, which proves that the copy works.
    result = run(
        [root / "python/bin/python3", "-I", "-S", "-B", recipe("finish.py"), kind, folder],
        env={"LD_LIBRARY_PATH": str(root / "python/lib"), "HOME": str(folder.parent), "LANG": "C.UTF-8"},
    )
    if result.returncode:
        raise failure(
            f"The sandbox's libraries do not work with {_PYTHON.resolve()}",
            result.stderr,
            "Run fumehood with another Python, or use Docker.",
        )
