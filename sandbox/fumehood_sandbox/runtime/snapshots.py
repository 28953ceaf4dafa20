"""Saves a running sandbox to a snapshot file, and loads one into a new sandbox."""

import collections
import functools
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from fumehood_sandbox.backends.base import writable_mounts
from fumehood_sandbox.errors import SandboxError, SnapshotError, SnapshotTooLargeError
from fumehood_sandbox.files import snapshots
from fumehood_sandbox.files.snapshots import STATE, Manifest, SavedFile, Snapshot, SnapshotReader
from fumehood_sandbox.guest.frames import ProtocolError
from fumehood_sandbox.guest.layout import WORK
from fumehood_sandbox.units import format_size

from . import transfer
from .cancellation import CancellationToken
from .environment import checked_env
from .hooks import ToolFailure
from .runner import Runner

# These differ from one machine to the next, and no variable depends on them.
_INSTALLERS = {"pip", "setuptools", "wheel"}
# A state can be larger than the memory that held it, but a sandbox must not fill the host's disk.
_STATE_PER_MEMORY = 8
_MAX_SKIPPED = 1000
_MAX_NAMED = 20
_MAX_CHARS = 200


@dataclass(frozen=True)
class SaveOptions:
    """How to save a snapshot. The fields are the arguments of `Session.snapshot`."""

    with_inputs: bool
    max_size: int | None
    labels: dict[str, Any]
    cancel: CancellationToken


def save(runner: Runner, path: Path, options: SaveOptions, **provenance: Any) -> Snapshot:
    """Write a snapshot. `provenance` are the manifest's `owner`, `role` and `permissions`."""
    limits = runner.policy.limits
    inputs = [
        SavedFile(name=file.name, size=file.size, path=runner.input_paths[file.name])
        for file in runner.inputs
    ]
    room = _STATE_PER_MEMORY * limits.memory + limits.writable + sum(file.size for file in inputs)
    max_size = room if options.max_size is None else max(min(options.max_size, room), 0)

    def check(size: int) -> None:
        if options.cancel.is_set():
            raise SnapshotError("The snapshot was cancelled.")
        if size > max_size:
            raise SnapshotTooLargeError(
                f"The snapshot is larger than the {format_size(max_size)} that there is room for. "
                "Delete large variables or files first."
            )

    with runner.paused(), snapshots.writing(path, check) as writer:
        with writer.member(STATE) as write:
            try:
                skipped = _checked_reasons(transfer.pull(runner, write, options.cancel))
            except ToolFailure as failure:
                check(0)
                raise SnapshotError(f"The variables could not be saved. {failure}") from None
        for number, file in enumerate(inputs if options.with_inputs else []):
            with runner.open_input(file.name) as content:
                writer.add_file("inputs", number, content)
        with runner.output_store.pinned() as stored:
            outputs = [SavedFile(name=file.name, size=file.size) for file, _ in stored]
            for number, (_, stored_path) in enumerate(stored):
                with stored_path.open("rb") as content:
                    writer.add_file("outputs", number, content)
        manifest = Manifest(
            created=datetime.now(UTC).isoformat(timespec="milliseconds"),
            labels=options.labels,
            python=runner.hello.python,
            libraries=runner.hello.libraries,
            cells=runner.cells,
            inputs=inputs,
            has_inputs=options.with_inputs,
            outputs=outputs,
            skipped=skipped,
            state=cast(Any, runner.unreported[0]),
            notes=runner.unreported[1],
            env=runner.env,
            contexts=runner.contexts.copy(),
            **provenance,
        )
        writer.add_manifest(manifest)
    return Snapshot(path, path.stat().st_size, list(skipped))


def load(
    runner: Runner, reader: SnapshotReader, with_variables: bool, cancel: CancellationToken
) -> dict[str, str]:
    """Load a snapshot's outputs and variables, and return the reason for each variable that is missing."""
    manifest, name = reader.manifest, reader.path.name
    _check_files(runner, manifest, name)
    if with_variables and (difference := _other_libraries(runner, manifest)):
        raise SnapshotError(
            f"The snapshot {name} was made with other libraries: {difference}. "
            "Open it with the image that made it, or run the code again."
        )
    env = checked_env(manifest.env | runner.env, runner.policy)
    try:
        with runner.paused():
            outputs = enumerate(manifest.outputs)
            runner.put_outputs((file.name, reader.read(f"outputs/{number}")) for number, file in outputs)
            missing = manifest.skipped | _load_state(runner, reader, cancel) if with_variables else {}
    except BaseException as error:
        runner.reset()
        if isinstance(error, ToolFailure | SandboxError | ProtocolError | OSError):
            raise SnapshotError(f"The snapshot {name} could not be loaded. {error}") from None
        raise
    runner.cells, runner.env = manifest.cells, env
    runner.contexts.update(manifest.contexts)
    for note in manifest.notes:
        runner.add_note(note, manifest.state)
    if missing:
        runner.add_note(describe_missing(missing))
    return missing


def describe_missing(reasons: dict[str, str]) -> str:
    """Return the note that names the variables which a snapshot could not bring back."""
    named = [f"{name} ({reason})" for name, reason in list(reasons.items())[:_MAX_NAMED]]
    more = [f"{len(reasons) - _MAX_NAMED} more"] if len(reasons) > _MAX_NAMED else []
    return f"A snapshot could not keep these, so create them again: {', '.join(named + more)}."


def _load_state(runner: Runner, reader: SnapshotReader, cancel: CancellationToken) -> dict[str, str]:
    read = functools.partial(reader.read, STATE)
    try:
        return _checked_reasons(transfer.push(runner, read, reader.state_size, cancel))
    except ToolFailure:
        if not cancel.is_set():
            collections.deque(read(), maxlen=0)  # If damage was the cause, this says so.
        raise


def _check_files(runner: Runner, manifest: Manifest, name: str) -> None:
    new_inputs = {file.name for file in runner.inputs} - {file.name for file in manifest.inputs}
    if clash := next((file for file in manifest.outputs if file.name in new_inputs), None):
        raise SnapshotError(f"The snapshot {name} has a file {clash.name} already. Rename the input.")
    size = sum(file.size for file in manifest.outputs)
    if size > writable_mounts(runner.policy.limits.writable)[WORK]:
        raise SnapshotError(f"The snapshot {name} has {format_size(size)} of outputs. Raise limits.disk.")


def _other_libraries(runner: Runner, manifest: Manifest) -> str:
    """Name what the snapshot's sandbox had and this one lacks. A library that is only new does no harm."""
    then = {"Python": manifest.python.rpartition(".")[0], **manifest.libraries}
    now = {"Python": runner.hello.python.rpartition(".")[0], **runner.hello.libraries}
    changed = [name for name in then if name not in _INSTALLERS and then[name] != now.get(name)]
    named = [f"{name} {then[name]}, where this sandbox has {now.get(name, 'none')}" for name in changed[:3]]
    return "; ".join(named + [f"and {len(changed) - 3} more"] * (len(changed) > 3))


def _checked_reasons(report: object) -> dict[str, str]:
    """Return the worker's report within bounds, since code may have forged it."""
    if not isinstance(report, dict):
        raise ToolFailure("The sandbox gave a malformed answer.")
    return {
        name[:_MAX_CHARS]: str(reason)[:_MAX_CHARS] for name, reason in list(report.items())[:_MAX_SKIPPED]
    }
