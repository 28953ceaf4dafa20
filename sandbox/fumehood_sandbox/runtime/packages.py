"""Adds packages to a running sandbox. The host fetches them, and stages their files beside the inputs.

That folder is read-only to code and outlasts a lost sandbox, and native libraries can be loaded from it.
"""

import contextlib
import re
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fumehood_sandbox.errors import (
    FileError,
    PackageDeniedError,
    PackageError,
    PolicyError,
    SandboxError,
)
from fumehood_sandbox.files import staging
from fumehood_sandbox.guest.frames import to_json
from fumehood_sandbox.guest.layout import INPUTS, PACKAGES
from fumehood_sandbox.log import notice
from fumehood_sandbox.policy import SandboxPolicy

from . import package_rules
from .cancellation import CancellationToken
from .hooks import Denial, GuestCall, ToolFailure, ToolReply

if TYPE_CHECKING:
    from packaging.requirements import Requirement

    from fumehood_sandbox.image.wheels import Wheels

    from .runner import Runner

_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_VERSION = re.compile(r"\d[\w.!+]*", re.ASCII)
_SITE = f"{PACKAGES}/site"
# A child Python finds this through PYTHONPATH. The packages then come after its libraries, as in the worker.
_STARTUP = f"{PACKAGES}/startup/sitecustomize.py"
_STARTUP_CODE = f"import site\nsite.addsitedir('{INPUTS}/{_SITE}')\n"
_WAIT_SECONDS = 0.1


class Packages:
    """The packages that have been added to one sandbox. None is ever changed or taken away from a cell."""

    def __init__(self, runner: "Runner") -> None:
        self._runner = runner
        self.added: dict[str, str] = {}
        """The version of each package, by its normalised name."""
        self.requested: set[str] = set()
        """The packages that were asked for. The others came as their dependencies."""
        self.files: list[str] = []
        """The names of their files in the staging folder."""
        self.closing = CancellationToken()
        self._installing = threading.Lock()
        self.bind(runner.policy)

    def bind(self, policy: SandboxPolicy) -> None:
        """Take the caller's policy, which may allow other packages than the one that a pool started with."""
        self._policy = policy
        self.offer = package_rules.offer(policy)
        """What a cell may install, as words to follow "There is no network", or ""."""

    @property
    def for_worker(self) -> dict[str, object]:
        """The fields that keep the worker up to date, for `guest.worker.packages.refresh`."""
        return {"packages": len(self.added), "offer": self.offer} if self.offer or self.added else {}

    def answer(self, call: GuestCall) -> ToolReply:
        """Carry out the `pip install` of a cell."""
        arguments = call.arguments.get("arguments")
        if not (isinstance(arguments, list) and all(isinstance(each, str) for each in arguments)):
            raise ToolFailure("The arguments of pip install must be a list of texts.")
        try:
            printed = self.install(arguments, call.cancelled)
        except PackageError as error:
            raise (Denial if isinstance(error, PackageDeniedError) else ToolFailure)(str(error)) from None
        return ToolReply("json", [to_json({"printed": printed, **self.for_worker})])

    def install(self, arguments: Sequence[str], cancel: CancellationToken) -> str:
        """Carry out `pip install` with these untrusted arguments, and return what it prints."""
        with self._turn(cancel) as cancel:
            if self._policy.python.restricted:
                raise PackageDeniedError("pip install", "the policy sets python.restricted")
            present = self._present()
            asked = package_rules.parse(arguments, self._markers())
            # People upgrade pip out of habit, and here it has no work to do.
            wanted = [each for each in asked if each.name != "pip" and not _is_met(each, present)]
            for each in wanted:
                self._check_wanted(each, present)
            lines = []
            if wanted:
                bounds = [
                    str(each) for each in package_rules.bounds(self._policy) if each.name not in present
                ]
                with self._wheels(list(map(str, wanted)), cancel) as wheels:
                    pins = wheels.resolve(list(map(str, wanted)), bounds, present)
                    lines = self._add(wheels, pins, {each.name for each in wanted})
            if had := [f"{each.name} {present[each.name]}" for each in asked if each.name in present]:
                lines.insert(0, f"Already installed: {', '.join(had)}")
            return "".join(f"{line}\n" for line in lines)

    def restore(self, pins: Mapping[str, str], requested: Sequence[str], cancel: CancellationToken) -> None:
        """Add the packages of a snapshot in the same versions. Those in the cache need no index."""
        with self._turn(cancel) as cancel:
            present = self._present()
            for name, version in pins.items():
                if not (_NAME.fullmatch(name) and _VERSION.fullmatch(version)):
                    raise PackageError("Its list of packages is damaged.")
                if present.get(name, version) != version:
                    raise PackageError(f"It has {name} {version}, where this sandbox has {present[name]}.")
            if missing := {name: version for name, version in pins.items() if name not in present}:
                with self._wheels(_pinned(missing), cancel) as wheels:
                    self._add(wheels, missing, set(requested))

    def clear(self) -> None:
        """Remove every package, once the sandbox that had them has ended."""
        staging.remove_files(self.files, self._runner.staged)
        shutil.rmtree(self._runner.staged / PACKAGES, ignore_errors=True)  # An empty folder can be imported.
        self.added, self.requested, self.files = {}, set(), []

    @contextlib.contextmanager
    def _turn(self, cancel: CancellationToken) -> Iterator[CancellationToken]:
        """Wait for other installations, and audit a refusal. The token is also set if the sandbox closes."""
        either = CancellationToken()
        with cancel.on_cancel(either.set), self.closing.on_cancel(either.set):
            while not self._installing.acquire(timeout=_WAIT_SECONDS):
                if either.is_set():
                    raise PackageError("The installation was cancelled.")
            try:
                yield either
            except PackageDeniedError as error:
                self._runner.observer(
                    "denial", {"kind": "package", "subject": error.subject, "rule": error.rule}
                )
                raise
            finally:
                self._installing.release()

    def _present(self) -> dict[str, str]:
        """Return the version of every package that is there. The guest listed its own before any cell ran."""
        found = {package_rules.normalise(name): each for name, each in self._runner.hello.libraries.items()}
        # xgboost-cpu is xgboost, and a second copy would never be imported.
        found = {name.removesuffix("-cpu"): version for name, version in found.items()} | found
        valid = {
            name: each for name, each in found.items() if _NAME.fullmatch(name) and _VERSION.fullmatch(each)
        }
        return valid | self.added

    def _markers(self) -> dict[str, str]:
        """Return the sandbox's value for each variable of a marker, so that none tells of the host."""
        python, machine = self._runner.hello.python, self._runner.hello.platform[0]
        return {
            **dict.fromkeys(("python_full_version", "implementation_version"), python),
            **dict.fromkeys(("platform_release", "platform_version"), ""),
            "python_version": python.rpartition(".")[0],
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
            "os_name": "posix",
            "sys_platform": "linux",
            "platform_system": "Linux",
            "platform_machine": machine,
        }

    def _check_wanted(self, wanted: "Requirement", present: Mapping[str, str]) -> None:
        version = present.get(wanted.name)
        if version and not wanted.specifier.contains(version, prereleases=True):
            raise PackageError(
                f"{wanted} conflicts with {wanted.name} {version}, which is installed and cannot be changed "
                "under running code. Use that version."
            )
        package_rules.require_allowed(self._policy, wanted.name)
        for bound in wanted.specifier if not version else ():
            if bound.operator == "==" and "*" not in bound.version:
                package_rules.require_within_bounds(self._policy, wanted.name, bound.version)

    @contextlib.contextmanager
    def _wheels(self, wanted: list[str], cancel: CancellationToken) -> Iterator["Wheels"]:
        """Provide the downloads of one installation, which is audited before it begins."""
        # What only an installation needs is imported late, because every sandbox comes through this module.
        from fumehood_sandbox.image.base_image import wheel_platform
        from fumehood_sandbox.image.libraries import TargetPython
        from fumehood_sandbox.image.wheel_cache import WheelCache
        from fumehood_sandbox.image.wheels import Wheels

        runner, limits = self._runner, self._policy.packages
        target = TargetPython(runner.hello.python, wheel_platform(*runner.hello.platform))
        runner.observer("fetch", {"requirements": wanted})
        before, outcome = set(self.added), "error"
        try:
            with contextlib.closing(WheelCache()) as cache:
                mirror = self._policy.sandbox.package_index
                yield Wheels(
                    cache, mirror, target, max_size=limits.max_size, timeout=limits.timeout, cancel=cancel
                )
            outcome = "ok"
        except (OSError, SandboxError, PolicyError, FileError) as error:
            notice(f"Cannot install {', '.join(wanted)}: {error}")  # It may name the host's paths.
            raise PackageError("The host could not install the packages. Its log says why.") from None
        finally:
            new = _pinned({name: version for name, version in self.added.items() if name not in before})
            runner.observer(
                "install",
                {"packages": new, "outcome": "cancelled" if cancel.is_set() and not new else outcome},
            )

    def _add(self, wheels: "Wheels", pins: Mapping[str, str], requested: set[str]) -> list[str]:
        """Fetch and stage all of these packages or none, and return the lines to print."""
        from fumehood_sandbox.image.wheels import MAX_PACKAGES

        if len(self.added) + len(pins) > MAX_PACKAGES:
            raise PackageError(f"A sandbox can add {MAX_PACKAGES} packages. Put more in sandbox.packages.")
        runner, lines = self._runner, list[str]()
        files: dict[str, Path | bytes] = {} if self.files else {_STARTUP: _STARTUP_CODE.encode()}
        paths = {name: runner.staged / name for name in self.files}
        for package, version in pins.items():
            found = {f"{_SITE}/{name}": path for name, path in wheels.fetch(package, version).items()}
            # Careless wheels share such files as tests/__init__.py, so this is no reason to fail.
            for name in sorted(found.keys() & paths.keys()):
                if found.pop(name).read_bytes() != paths[name].read_bytes() and len(lines) < 5:
                    kept = name.removeprefix(f"{_SITE}/")
                    lines.append(f"Warning: {package} also has {kept}. Another package's file stays.")
            files |= found
            paths |= found
            wheels.check(paths.values())
        with runner.connected() as connection:
            staging.stage_files(files, runner.staged)
            try:
                connection.process.publish(list(files))
            except BaseException:
                staging.remove_files(files, runner.staged)
                raise
            # Replaced whole, since a snapshot may be reading them.
            self.requested, self.added = self.requested | requested, {**self.added, **pins}
            self.files = [*self.files, *files]
            runner.revision += 1
            runner.is_pristine = False
        installed = " ".join(f"{name}-{version}" for name, version in pins.items())
        return [*lines, f"Successfully installed {installed}"] if pins else []


def _is_met(wanted: "Requirement", present: Mapping[str, str]) -> bool:
    version = present.get(wanted.name)
    return bool(version and not wanted.extras and wanted.specifier.contains(version, prereleases=True))


def _pinned(pins: Mapping[str, str]) -> list[str]:
    return [f"{name}=={version}" for name, version in pins.items()]
