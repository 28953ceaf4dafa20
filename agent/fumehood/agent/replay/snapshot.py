"""Loads a conversation's snapshot into a new sandbox, if it still fits the record and the inputs."""

import collections
import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from fumehood.session.artifacts import Artifacts
from fumehood.session.session import Session
from fumehood.store.conversation import SNAPSHOT, Conversation, SnapshotLabels
from fumehood.store.reader import read_labels
from fumehood_sandbox.errors import FileError, SnapshotError
from fumehood_sandbox.files.snapshots import read_manifest
from fumehood_sandbox.result import File
from fumehood_sandbox.runtime.cancellation import CancellationToken

from .inputs import InputRestorer


@dataclass(frozen=True)
class LoadedSnapshot:
    """What came back from a snapshot."""

    steps: int
    """How many of the conversation's cells and direct calls need not run again."""
    skipped: dict[str, str]
    """Why each variable that is missing did not come back."""


class UnusableSnapshotError(Exception):
    """The cells must run again. `reason` is a clause in fumehood's own words, which a model may read."""

    def __init__(self, reason: str, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


def load_snapshot(
    conversation: Conversation,
    session: Session,
    inputs: InputRestorer,
    artifacts: Artifacts,
    cancel: CancellationToken,
) -> LoadedSnapshot:
    """Restore the variables, files and figures. After `UnusableSnapshotError`, the cells can run as usual."""
    path = conversation.folder / SNAPSHOT
    if not path.exists():
        raise UnusableSnapshotError("it has no snapshot")
    with contextlib.ExitStack() as undo:
        undo.callback(inputs.detach_ahead)
        try:
            labels = _checked_labels(conversation, path)
            _attach_same_inputs(conversation, labels, inputs)
            skipped = session.restore(path, cancel=cancel)
        except FileError as error:
            detail = _without_advice(str(error), path.name) if isinstance(error, SnapshotError) else ""
            raise UnusableSnapshotError("its snapshot could not be loaded", detail) from None
        undo.pop_all()
    for figure in labels.figures:
        with contextlib.suppress(FileError), conversation.open(figure) as content:
            artifacts.restore_figure(File(figure.name, figure.size), Path(content.name))
    artifacts.rename_clashing_figures()
    return LoadedSnapshot(labels.steps, skipped)


def _without_advice(message: str, name: str) -> str:
    """Return an error's first sentence without the file's name, since the user never chose that file."""
    sentence = message.partition(". ")[0].removesuffix(".")
    return re.sub(rf"^(The snapshot )?{re.escape(name)} ", "It ", sentence) + "."


def _checked_labels(conversation: Conversation, path: Path) -> SnapshotLabels:
    """Return the labels, unless the snapshot is another conversation's or is newer than a restored record."""
    labels = read_labels(read_manifest(path).labels)
    # A branch begins with the snapshot of the conversation that it came from.
    owners = {conversation.id, *(origin.conversation for origin in conversation.origins)}
    positions = {(count, step.id) for count, step in enumerate(conversation.actions, 1)}
    if labels and labels.conversation in owners and (labels.steps, labels.last_step) in positions:
        return labels
    raise UnusableSnapshotError("its snapshot does not match its record")


def _attach_same_inputs(conversation: Conversation, labels: SnapshotLabels, inputs: InputRestorer) -> None:
    available = inputs.recorded.keys() - {each.name for each in inputs.missing}
    if not labels.inputs.keys() <= available:
        raise UnusableSnapshotError("an input is gone")
    # A file of the host that had been attached by then, and is not in the snapshot, was gone at the time.
    others = [name for name in available - labels.inputs.keys() if inputs.recorded[name].path]
    if any(inputs.first_turn[name] < labels.turns for name in others):
        raise UnusableSnapshotError("an input is back that its snapshot lacked")
    inputs.attach_ahead(labels.inputs)
    versions = collections.Counter(each.name for each in conversation.inputs)
    for name, sha256 in labels.inputs.items():
        # A hash that came too late for the snapshot is in the record.
        expected = sha256 or (inputs.recorded[name].sha256 if versions[name] == 1 else None)
        if inputs.hash_of(name) != expected:
            raise UnusableSnapshotError("an input has changed" if expected else "an input may have changed")
