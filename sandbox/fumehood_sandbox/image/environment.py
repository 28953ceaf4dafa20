"""The Python and the libraries of the bubblewrap backend: the image's /opt/fumehood, as a host folder."""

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

from . import interpreter
from .builds import content_key, exclusive, extras_key, failure, recipe, redact, run, scratch_folder

ROOT = "/opt/fumehood"


@dataclass(frozen=True)
class Environment:
    python: str
    """The interpreter's path inside the sandbox."""
    mounts: tuple[tuple[Path, str], ...]
    """Host folders and their paths inside, to be bound read-only in this order."""
    hidden: tuple[str, ...]
    """Folders inside to cover with an empty one: the host's own packages, where they lie in /usr/lib."""
    variables: dict[str, str]
    """What the interpreter needs in its environment."""


def ensure_environment(settings: SandboxSection, *, rebuild: bool = False) -> Environment:
    if sys.platform != "linux":
        raise SandboxError("The bubblewrap backend needs Linux. Install Docker, or start it.")
    # The program's time stamp is part of the key, so that the copy follows the host's security updates.
    program = interpreter.executable()
    identity = f"{program} {program.stat().st_mtime_ns} {sys.version}"
    pinned = paths.cache().resolve() / "environments"
    pinned /= content_key(identity, recipe("finish.py"), recipe("requirements.txt"))
    mounts = [(pinned, ROOT)]
    if settings.packages:
        mounts.append(
            (pinned.with_name(f"{pinned.name}-{extras_key(pinned.name, settings)}"), f"{ROOT}/extras")
        )

    if rebuild or not all(folder.is_dir() for folder, _ in mounts):
        # Imported late, like all that only a build needs: this function is on the way to every first result.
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
    """Build aside and rename, so that a folder with the final name is always whole."""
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
    install_pinned(venv / "lib" / interpreter.standard_library().name / "site-packages", settings)
    interpreter.copy_to(root / "python")
    # By hand, because the venv module would write the paths of the host.
    (venv / "pyvenv.cfg").write_text(f"home = {ROOT}/python/bin\ninclude-system-site-packages = false\n")
    (venv / "bin").mkdir()
    for name in ("python", "python3"):
        (venv / "bin" / name).symlink_to("../../python/bin/python3")
    notice("Compiling them.")
    _finish("pinned", root, root)


def _build_extras(folder: Path, settings: SandboxSection, root: Path) -> None:
    from .libraries import install_extras

    notice(f"Adding {redact(', '.join(settings.packages))} to the sandbox's libraries.")
    install_extras(folder, settings)
    _finish("extras", folder, root)


def _finish(kind: str, folder: Path, root: Path) -> None:
    # The copy does the work, which proves that it runs.
    result = run(
        [root / "python/bin/python3", "-I", "-S", "-B", recipe("finish.py"), kind, folder],
        env={"LD_LIBRARY_PATH": str(root / "python/lib"), "HOME": str(folder.parent), "LANG": "C.UTF-8"},
    )
    if result.returncode:
        raise failure(
            f"The sandbox's libraries do not work with {interpreter.executable()}",
            result.stderr,
            "Run fumehood with another Python, or use Docker.",
        )
