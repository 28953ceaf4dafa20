"""Saves a conversation's sandbox as a snapshot beside its record, so that a resume need not run its cells."""

import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from fumehood.events import Code, Event, ToolUsed
from fumehood.session.session import Session
from fumehood.store.conversation import SNAPSHOT, Note, SnapshotLabels
from fumehood.store.earlier import EarlierSnapshots
from fumehood_sandbox.errors import FumehoodError, SnapshotError, SnapshotTooLargeError
from fumehood_sandbox.log import notice
from fumehood_sandbox.runtime.cancellation import CancellationToken

from .recorder import Recorder
from .resume import ResumedConversation

_WAIT_SECONDS = 15.0


class SnapshotSaver:
    """Saves a snapshot after each turn that changed the sandbox. It must hear events after the recorder."""

    def __init__(
        self,
        session: Session,
        recorder: Recorder,
        resumed: ResumedConversation | None,
        room: Callable[[], int] | None,
        explain: Callable[[FumehoodError], str],
        *,
        is_on: bool,
    ) -> None:
        """`room` measures what the owner stores, and returns how many more bytes their quota allows."""
        self._session, self._recorder, self._resumed = session, recorder, resumed
        self._room, self._explain, self._is_on = room, explain, is_on
        self._position: tuple[int, int] | None = None
        """The count of steps and the sandbox's revision, at the last turn or save."""
        self._is_behind = False
        """Whether the snapshot lacked something at that position."""
        self._inputs: list[str] = []
        """The inputs that the steps may have read. A later upload can still be taken back."""
        self._holds_secret = self._has_timed_out = False
        self._is_due = False
        """Whether a turn has begun for which no save was tried."""
        self._saving = threading.Lock()

    def on_turn(self) -> None:
        """Hear that a turn has begun, ahead of its first step."""
        if self._position is None:
            self._is_behind = bool(self._resumed and self._resumed.has_replayed)
        else:
            self._is_behind = self._has_changed
        self._position, self._inputs, self._is_due = self._now, list(self._recorder.input_hashes), True

    def on_event(self, event: Event) -> None:
        """Hear of an event of the work."""
        if isinstance(event, Code | ToolUsed):
            self._inputs = list(self._recorder.input_hashes)
            typed = event.code if isinstance(event, Code) else event.arguments
            self._holds_secret |= self._recorder.writer.hide(typed) != typed

    def save_after_turn(self, cancel: CancellationToken) -> list[Note]:
        """Save what the latest turn changed, once. Return what to tell the user if that failed.

        A stop must not wait for that, so a stopped turn is saved ahead of the next.
        """
        # After one wait in vain, further answers do not wait again.
        if not self._is_due or self._has_timed_out or cancel.is_set():
            return []
        self._is_due = False
        return self.save(cancel)

    def save(self, cancel: CancellationToken, folder: Path | None = None) -> list[Note]:
        """Save the sandbox if it has changed. A saver that is off does so only if `folder` is given."""
        # What is withheld now is missing from the sandbox, and a laxer policy would want it back.
        is_partial = bool(self._resumed and self._resumed.barred)
        if is_partial or self._recorder.writer.is_broken or not (self._is_on or folder):
            return []
        # The time limit is for a close in a signal handler, which may have struck in the middle of a save.
        if not self._saving.acquire(timeout=_WAIT_SECONDS):
            return []
        began = time.monotonic()
        try:
            # A sandbox that has ended would be replaced by an empty one.
            if self._has_changed and not self._session.runner.has_ended:
                self._write(folder or self._recorder.writer.folder, cancel)
            return []
        except (FumehoodError, OSError) as error:
            if cancel.is_set():
                return []
            if time.monotonic() - began > self._session.policy.limits.cell_timeout:
                self._has_timed_out, self._is_behind, self._position = True, False, self._now
            return [self._report(error)]
        finally:
            self._saving.release()

    @property
    def _now(self) -> tuple[int, int]:
        return self._recorder.steps, self._session.runner.revision

    @property
    def _has_changed(self) -> bool:
        if self._position is None:
            return False
        (steps, revision), (steps_now, revision_now) = self._position, self._now
        # Both, since an upload is no step, and a call of `calculate` leaves the sandbox alone.
        return self._is_behind or (steps != steps_now and revision != revision_now)

    def _write(self, folder: Path, cancel: CancellationToken) -> None:
        if self._holds_secret:
            raise SnapshotError("A cell's code held a key or a password, and those are never stored.")
        recorder, steps = self._recorder, self._recorder.steps
        labels = SnapshotLabels(
            conversation=recorder.writer.id,
            turns=recorder.turns,
            steps=steps,
            last_step=recorder.last_step,
            inputs={name: recorder.input_hashes[name] for name in self._inputs},
            figures=recorder.store_figures(),
        )
        (path := folder / SNAPSHOT).parent.mkdir(mode=0o700, exist_ok=True)
        earlier, max_size = EarlierSnapshots(folder), None
        if self._room:  # The older snapshots give way to it.
            max_size = self._room() + earlier.size + (path.stat().st_size if path.exists() else 0)
        with earlier.keeping_latest():
            self._session.snapshot(
                path, with_inputs=False, max_size=max_size, labels=asdict(labels), cancel=cancel
            )
        earlier.trim(self._room)
        # Another of the owner's conversations may have taken the same room meanwhile.
        if self._room and self._room() <= 0:
            path.unlink()
            self._room()  # Measured again, so that it no longer counts.
            raise SnapshotTooLargeError("There is no room for the snapshot.")
        if self._is_on:
            self._is_behind, self._position = False, (steps, self._session.runner.revision)

    def _report(self, error: FumehoodError | OSError) -> Note:
        if isinstance(error, OSError):
            why = f"{error.strerror}."
        elif isinstance(error, SnapshotTooLargeError) and self._room:
            why = "They do not fit your storage quota. Delete a conversation, a sandbox or a snapshot."
        else:
            why = str(error) if isinstance(error, SnapshotError) else self._explain(error)
        later = " Further changes are saved only when the conversation closes." * self._has_timed_out
        text = f"The variables were not saved, so a resume will run the latest cells again. {why}{later}"
        note = Note(topic="saving", text=text)
        notice(note.text)
        self._recorder.add_notes([note])
        return note
