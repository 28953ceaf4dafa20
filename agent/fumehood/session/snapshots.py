"""Applies the policy to snapshots: only their owner loads them, and only if all that went in is allowed."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from fumehood.tools.gate import Gate
from fumehood_sandbox.errors import (
    FileDeniedError,
    PackageDeniedError,
    PackageError,
    SnapshotDeniedError,
    SnapshotError,
    UsageError,
)
from fumehood_sandbox.files.inputs import Input, Inputs, PathLike
from fumehood_sandbox.files.snapshots import Manifest, Snapshot, SnapshotReader, checked_path
from fumehood_sandbox.runtime import package_rules, snapshots
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.hooks import ToolStub
from fumehood_sandbox.runtime.runner import Runner

from .permissions import PermissionCheck, Permissions, permissions_of


class _Provenance(BaseModel, frozen=True, defer_build=True):
    """What went into a snapshot, as its manifest's `permissions`."""

    allowed: Permissions
    tools: list[str]
    """The tools that have run."""
    python: dict[str, Any] | None
    """The settings of restricted Python, if that was on."""
    sources: list[str] = []
    """The host's paths of the files that were uploaded as writable."""
    packages: dict[str, str] = {}
    """The version of each package that `%pip install` has added."""
    requested: list[str] = []
    """Of those, the ones that were asked for, and did not come as a dependency."""


class Snapshots:
    """Saves and loads the snapshots of one session, and records both in the audit log."""

    def __init__(self, gate: Gate, input_rules: Inputs) -> None:
        self._gate, self._input_rules = gate, input_rules
        self._earlier_tools: tuple[ToolStub, ...] = ()
        """The program's own tools that the loaded snapshot had."""
        self._restored_inputs: set[str] = set()
        self.sources: set[str] = set()
        """The host's paths of the files that were uploaded as writable, and so are no inputs."""

    def save(self, runner: Runner, path: PathLike, options: snapshots.SaveOptions) -> Snapshot:
        """Write a snapshot of the sandbox."""
        gate, path, allowed = self._gate, checked_path(path), permissions_of(self._gate)
        offered = {stub.name: stub for stub in (*self._earlier_tools, *allowed.offered)}
        with runner.paused():  # The running cell may yet call another tool.
            provenance = _Provenance(
                allowed=replace(allowed, offered=tuple(offered.values())),
                tools=sorted(gate.used_tools - {"calculate"}),
                python=self._restriction,
                sources=sorted(self.sources),
                packages=runner.packages.added,
                requested=sorted(runner.packages.requested),
            )
            owner = {"owner": gate.caller.name, "role": gate.caller.role}
            saved = snapshots.save(runner, path, options, permissions=provenance.model_dump(), **owner)
        gate.audit.record("snapshot", name=path.name, size=saved.size, skipped=len(saved.skipped))
        return saved

    def check(self, path: PathLike) -> Path:
        """Return the snapshot's path, or raise if this session may not load it. This needs no sandbox."""
        with self._opened(path) as (reader, _):
            return reader.path

    def restore(
        self, runner: Runner, path: PathLike, with_variables: bool, cancel: CancellationToken
    ) -> dict[str, str]:
        """Load a snapshot, and return the reason for each variable that is missing."""
        if runner.cells or runner.outputs:
            raise UsageError("A snapshot can be loaded only before the first cell. Open a new sandbox.")
        with self._opened(path) as (reader, provenance):
            self._gate.audit.record("restore", name=reader.path.name, created=reader.manifest.created)
            # An earlier try leaves its inputs attached.
            new = [each for each in reader.inputs if each.name not in self._restored_inputs]
            runner.attach(self._input_rules.select_copies(new))
            self._restored_inputs.update(each.name for each in new)
            missing = _load(runner, reader, provenance, with_variables, cancel)
        self._gate.used_tools.update(provenance.tools)
        self.sources.update(provenance.sources)
        self._earlier_tools = provenance.allowed.offered
        return missing

    @property
    def _restriction(self) -> dict[str, Any] | None:
        python = self._gate.policy.python
        return python.model_dump(mode="json") if python.restricted else None

    @contextlib.contextmanager
    def _opened(self, path: PathLike) -> Iterator[tuple[SnapshotReader, _Provenance]]:
        with contextlib.closing(SnapshotReader(path)) as reader:
            name = reader.path.name
            try:
                provenance = _Provenance.model_validate(reader.manifest.permissions)
            except ValidationError:
                raise SnapshotError(f"{name} is damaged. Use another, or run the code again.") from None
            if why := self._refusal(reader.manifest, provenance):
                self._gate.audit.record("denial", what="snapshot", subject=name, rule=why)
                raise SnapshotDeniedError(
                    f"The snapshot {name} is denied: {why}. Open it as the caller and under the policy "
                    "that made it, or run the code again."
                )
            yield reader, provenance

    def _refusal(self, manifest: Manifest, provenance: _Provenance) -> str | None:
        gate, allowed = self._gate, provenance.allowed
        if manifest.owner != gate.caller.name:
            return f"it belongs to {manifest.owner!r:.80}"
        cells = gate.policy.ruling_on_tool("run_code")
        if (manifest.cells or provenance.packages) and not cells.allowed:
            return f"run_code is denied ({cells.rule})"
        if provenance.python != self._restriction:
            return "the policy's [python] is not as it was"
        try:
            for name in provenance.requested:
                package_rules.require_allowed(gate.policy, name)
            for name, version in provenance.packages.items():
                package_rules.require_within_bounds(gate.policy, name, version)
        except PackageDeniedError as error:
            return f"it has the package {error.subject}, and {error.rule}"
        try:
            inputs = [Input(file.name, file.size, b"", origin=file.path) for file in manifest.inputs]
            Inputs(gate.policy).select_copies(inputs)
            for path in provenance.sources:
                Inputs(gate.policy).select_copies([Input(Path(path).name, 0, b"", origin=path)])
        except FileDeniedError as error:
            return f"its input {error}".removesuffix(".")
        check = PermissionCheck(gate)
        for tool in provenance.tools:
            # The program need not offer its own tool again, so long as the policy would allow it.
            is_own = tool not in gate.definitions and any(stub.name == tool for stub in allowed.offered)
            if why := (PermissionCheck(gate, lenient=True) if is_own else check).why_unusable(allowed, tool):
                return f"it used {tool}, and {why}"
        return check.why_datasets_unusable(allowed)


def _load(
    runner: Runner,
    reader: SnapshotReader,
    provenance: _Provenance,
    with_variables: bool,
    cancel: CancellationToken,
) -> dict[str, str]:
    """Add the snapshot's packages, which its variables may need, and then load it."""
    if provenance.packages:
        try:
            runner.packages.restore(provenance.packages, provenance.requested, cancel)
        except PackageError as error:
            raise SnapshotError(f"The snapshot {reader.path.name} could not be loaded. {error}") from None
    try:
        return snapshots.load(runner, reader, with_variables, cancel)
    except SnapshotError:
        if runner.packages.added:
            runner.reset()
        raise
