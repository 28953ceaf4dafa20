"""A conversation's files, as its record has them."""

import unicodedata
from typing import BinaryIO

from fumehood.store.conversation import Conversation, Input, StoredFile
from fumehood_sandbox.errors import FileError

from ..errors import ApiError


def inputs_of(conversation: Conversation) -> dict[str, Input]:
    return {each.name: each for each in conversation.inputs}


def outputs_of(conversation: Conversation) -> dict[str, StoredFile]:
    return {file.name: file for turn in conversation.turns for file in turn.files}


def known_as(conversation: Conversation, name: str) -> str:
    """macOS spells accents and kana in two parts, which look the same, and which no model would type."""
    if name in inputs_of(conversation) or name in outputs_of(conversation):
        return name
    return unicodedata.normalize("NFC", name)


def no_file(name: str) -> ApiError:
    return ApiError(404, "not_found", f"The conversation has no file {name!r:.200}. List its files.")


def open_file(conversation: Conversation, name: str, turn: int | None) -> BinaryIO:
    """As it was when the turn of that index ended. By default, the latest."""
    name, asked = known_as(conversation, name), len(conversation.turns)
    if turn is not None and turn >= asked:
        raise ApiError(404, "not_found", f"The conversation has {asked} turns, which count from 0.")
    latest: Input | StoredFile | None = None
    for index in range(asked + 1 if turn is None else turn + 1):
        versions: list[Input | StoredFile] = [each for each in conversation.inputs if each.turn == index]
        versions += conversation.turns[index].versions if index < asked else []
        latest = next((file for file in reversed(versions) if file.name == name), latest)
    if isinstance(latest, Input) and turn is None:
        latest = inputs_of(conversation)[name]  # An earlier version may have been uploaded again.
    if latest is None:
        raise no_file(name)
    try:
        return conversation.open_content(latest.sha256 or "", name)
    except FileError:
        why = "is no longer stored" if getattr(latest, "kept", True) else "was too large to store"
        raise ApiError(404, "not_found", f"{name} {why}.") from None
