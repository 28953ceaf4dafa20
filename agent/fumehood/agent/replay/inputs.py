"""Brings a conversation's inputs back into a sandbox, through the file rules now in force."""

import collections
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from fumehood.session.session import Session
from fumehood.store.conversation import CONTENTS, Conversation, StoredInput
from fumehood.store.writer import sha256_of
from fumehood_sandbox.errors import FileDeniedError, FileError
from fumehood_sandbox.files import inputs


@dataclass(frozen=True)
class RestoredInput:
    """The state in which a recorded input was found."""

    name: str
    state: str
    """`same`, `changed`, `unverified`, `replaced`, `gone`, `blocked` or `denied`."""
    message: str = ""
    is_latest: bool = False
    """Whether its content is the last that the record has under this name."""


class InputRestorer:
    """Attaches recorded inputs again. `swaps` maps an input, or a folder of them, to a replacement path.

    `copies` are another sandbox's inputs. They serve where the conversation does not store the content.
    """

    def __init__(
        self,
        conversation: Conversation,
        session: Session,
        swaps: Mapping[str, str],
        copies: Iterable[inputs.Input] = (),
    ) -> None:
        self._copies = {each.name: each for each in copies}
        self._conversation, self._session = conversation, session
        self._rules = inputs.Inputs(session.policy, session.gate.audit.observer)
        self.recorded = {each.name: each for each in conversation.inputs}
        self.first_turn: dict[str, int] = {}
        self._versions = collections.defaultdict[str, set[str]](set)
        for each in conversation.inputs:
            self.first_turn[each.name] = min(each.turn, self.first_turn.get(each.name, each.turn))
            self._versions[each.name].update(filter(None, [each.sha256]))
        self.missing: list[RestoredInput] = []
        self._due = collections.defaultdict[int, list[inputs.Input]](list)
        self._replacements: set[str] = set()
        self._ahead: dict[str, inputs.Input] = {}
        self._hashes: dict[str, str] = {}
        self._present = {file.name for file in session.runner.inputs}
        swapped: set[str] = set()
        for old, new in swaps.items():
            swapped.update(names := under(old, self.recorded))
            self._swap(old, new, min(self.first_turn[name] for name in names))
        for name, each in self.recorded.items():
            if name not in swapped and name not in self._present:
                self._find(each)

    def attach(self, turn: int) -> list[RestoredInput]:
        """Attach and return the inputs of this turn. One that the caller has attached replaces the old."""
        names = [name for name in self._present if self.first_turn.get(name) == turn]
        due, blocked = self._due.pop(turn, []), []
        names += [each.name for each in due if each.name in self._ahead]
        due = [each for each in due if each.name not in self._ahead]
        names += self._attach([each for each in due if each.sha256 or not each.is_received])
        for each in filter(lambda each: each.is_received and not each.sha256, due):
            try:
                names += self._attach([each])
            except FileDeniedError:
                raise
            except FileError as error:
                # An upload cannot be taken back, so a name that the code has used must not end everything.
                blocked.append(RestoredInput(each.name, "blocked", f"{each.name} is left out. {error}"))
        return [*map(self._compare, names), *blocked]

    def attach_ahead(self, names: Collection[str]) -> None:
        """Attach these inputs before their turns, for a snapshot. `attach` still returns each in its turn."""
        due = [each for of_turn in self._due.values() for each in of_turn if each.name in names]
        self._attach(due)
        self._ahead = {each.name: each for each in due}

    def detach_ahead(self) -> None:
        """Take out the inputs of later turns again, since a cell that lists its folder would find them."""
        if later := [name for name in self._ahead if self.first_turn[name]]:
            self._session.runner.detach(list(map(self._ahead.pop, later)))

    def hash_of(self, name: str) -> str:
        """Return the SHA-256 of an attached input."""
        if known := self._session.runner.input_hashes.get(name):
            return known
        if name not in self._hashes:
            with self._session.runner.open_input(name) as content:
                self._hashes[name] = sha256_of(content)
        return self._hashes[name]

    def _attach(self, due: list[inputs.Input]) -> list[str]:
        # Admitted again, for the limits on all inputs together.
        taken = [file.name for file in self._session.runner.outputs]
        admitted = self._session.input_rules.admit(due, taken)  # It has no public name yet.
        return [file.name for file in self._session.runner.attach(admitted)]

    def _swap(self, old: str, new: str, turn: int) -> None:
        found = self._rules.select_one(new, old, ())
        if (found[0].name == old) != (old in self.recorded):
            kind = "file" if old in self.recorded else "folder"
            raise FileError(f"{old} was a {kind}, so a {kind} must take its place, which {new} is not.")
        self._due[turn] += found
        self._replacements.update(each.name for each in found)

    def _find(self, each: StoredInput) -> None:
        try:
            is_stored = each.sha256 and (self._conversation.folder / CONTENTS / each.sha256).exists()
            if (copy := self._copies.get(each.name)) and not is_stored:
                self._due[self.first_turn[each.name]] += self._rules.select_copies([copy])
                return
            if each.version is not None:
                found = stored_input(self._conversation, each)
                self._due[self.first_turn[each.name]] += self._rules.select_copies([found])
                return
            source: str | inputs.UploadedFile
            if each.path is not None:
                # A relative path lets a record travel with its data.
                source = os.path.normpath(self._conversation.folder / each.path)
                if os.path.isdir(source):
                    raise FileError(f"{source} is a folder now.")
            elif each.sha256:
                with self._conversation.open_content(each.sha256, each.name) as content:
                    source = inputs.UploadedFile(Path(content.name))
            else:
                raise FileError("It was uploaded, and the conversation ended before it was stored.")
            self._due[self.first_turn[each.name]] += self._rules.select_one(source, each.name, ())
        except FileDeniedError as error:
            self.missing.append(RestoredInput(each.name, "denied", str(error)))
        except FileError as error:
            why = str(error).removesuffix(" Check the path.")
            self.missing.append(RestoredInput(each.name, "gone", f"{each.name} is gone. {why}"))

    def _compare(self, name: str) -> RestoredInput:
        if name in self._replacements:
            return RestoredInput(name, "replaced")
        recorded = self.recorded[name]
        with self._session.runner.open_input(name) as content:
            is_same = os.fstat(content.fileno()).st_size == recorded.size
        if is_same and not recorded.sha256:
            return RestoredInput(
                name, "unverified", f"{name} has its old size, but its hash was never stored."
            )
        if not is_same or self.hash_of(name) != recorded.sha256:
            return RestoredInput(name, "changed", f"{name} has changed since the conversation.")
        if len(self._versions[name]) > 1:
            message = f"{name} changed during the conversation, between two resumes."
            return RestoredInput(name, "changed", message, is_latest=True)
        return RestoredInput(name, "same", is_latest=True)


def stored_input(conversation: Conversation, file: StoredInput) -> inputs.Input:
    """Return an input whose content the conversation stores. A library's is linked, and not hashed again."""
    with conversation.open_content(file.sha256 or "", file.name) as content:
        status = os.fstat(content.fileno())
    known = file.sha256 if file.version is not None and status.st_size == file.size else None
    return inputs.Input(
        file.name,
        status.st_size,
        Path(content.name),
        status,
        is_received=True,
        origin=file.path,
        sha256=known,
    )


def under(old: str, names: Mapping[str, object]) -> list[str]:
    """Return the names that are `old` itself, or that lie in the folder `old`."""
    return [name for name in names if name == old or name.startswith(f"{old}/")]
