"""Uploads, removes and opens a conversation's files. A change is stored before the caller hears of it."""

import asyncio
import contextlib
import unicodedata
from typing import BinaryIO

from starlette.requests import Request

from fumehood.policy.caller import Caller
from fumehood.store.conversation import Conversation, StoredFile, StoredInput
from fumehood.store.writer import sha256_of
from fumehood.utils import aio
from fumehood_sandbox.errors import FileError
from fumehood_sandbox.files.inputs import Inputs, UploadedFile
from fumehood_sandbox.result import File

from ..errors import ApiError, conversation_errors
from .manager import Conversations
from .served import ServedConversation


async def upload(conversations: Conversations, caller: Caller, id: str, given: str, request: Request) -> File:
    """Store the request's body as an input, if the policy and the quotas allow it."""
    policy = await conversations.policy_of(caller, id)
    conversations.check_idle(id, "Upload the file after it.")

    def check(conversation: Conversation, content: UploadedFile | bytes) -> File:
        name = _stored_name(conversation, given)
        outputs = outputs_of(conversation).keys() - inputs_of(conversation).keys()
        if name in outputs:
            raise ApiError(409, "exists", f"The code has made a file {name}. Upload this under another name.")
        rules = Inputs(policy, conversations.audit(caller).observer)
        rules.attached = {
            each.name: File(each.name, each.size) for each in conversation.inputs if each.name != name
        }
        return File(name, rules.select_one(content, name, outputs)[0].size)

    # The name is checked first, so that a refusal does not wait for the whole body.
    await conversations.view(caller, id, lambda conversation: check(conversation, b""))
    async with conversations.services.storage.receive(caller, request) as content, conversations.changing(id):
        conversation = await conversations.load(caller, id)
        file = await asyncio.to_thread(check, conversation, content)
        if not await asyncio.to_thread(_is_unchanged, conversation, file, content):
            with conversation_errors():
                await _store(conversations, caller, conversation, file, content)
    return file


async def remove(conversations: Conversations, caller: Caller, id: str, name: str) -> None:
    """Remove an upload that no question has used yet."""
    await conversations.find(caller, id)
    conversations.check_idle(id, "Try again after it.")
    async with conversations.changing(id):
        conversation = await conversations.load(caller, id)
        name = _stored_name(conversation, name)
        turns = [each.turn for each in conversation.inputs if each.name == name]
        if not turns and name not in outputs_of(conversation):
            raise _no_such_file(name)
        if not turns or min(turns) < len(conversation.turns):
            message = f"{name} is part of an earlier question's work. To remove it, delete the conversation."
            raise ApiError(409, "used", message)

        def remove_upload() -> None:
            conversations.audit(caller).record("deletion", conversation=id, name=name, reason="request")
            conversations.store.remove_upload(conversation, name)
            _forget_descriptions(conversations, caller, id)

        await conversations.close_sandbox(caller, id)  # An input cannot be removed from a sandbox.
        await conversations.close_readers(caller, id)
        with conversation_errors():
            await aio.call(remove_upload)


def open_file(conversation: Conversation, name: str, turn: int | None) -> BinaryIO:
    """Open a file as it was when the turn of that index ended, or its latest version."""
    name, asked = _stored_name(conversation, name), len(conversation.turns)
    if turn is not None and turn >= asked:
        raise ApiError(404, "not_found", f"The conversation has {asked} turns, which count from 0.")
    latest: StoredInput | StoredFile | None = None
    for index in range(asked + 1 if turn is None else turn + 1):
        versions: list[StoredInput | StoredFile] = [
            each for each in conversation.inputs if each.turn == index
        ]
        versions += conversation.turns[index].versions if index < asked else []
        latest = next((file for file in reversed(versions) if file.name == name), latest)
    if isinstance(latest, StoredInput) and turn is None:
        latest = inputs_of(conversation)[name]  # An earlier version may have been uploaded again.
    if latest is None:
        raise _no_such_file(name)
    try:
        return conversation.open_content(latest.sha256 or "", name)
    except FileError:
        why = "is no longer stored" if getattr(latest, "kept", True) else "was too large to store"
        raise ApiError(404, "not_found", f"{name} {why}.") from None


def inputs_of(conversation: Conversation) -> dict[str, StoredInput]:
    """Return the latest version of each input, by name."""
    return {each.name: each for each in conversation.inputs}


def outputs_of(conversation: Conversation) -> dict[str, StoredFile]:
    """Return the latest version of each output, by name."""
    return {file.name: file for turn in conversation.turns for file in turn.files}


def _stored_name(conversation: Conversation, name: str) -> str:
    """Return the name in NFC, unless it is stored as given. No model would type macOS's decomposed form."""
    if name in inputs_of(conversation) or name in outputs_of(conversation):
        return name
    return unicodedata.normalize("NFC", name)


def _no_such_file(name: str) -> ApiError:
    return ApiError(404, "not_found", f"The conversation has no file {name!r:.200}. List its files.")


def _forget_descriptions(conversations: Conversations, caller: Caller, id: str) -> None:
    """Empty the conversation's part of the cache, where suggestions may have left values of a file."""
    with contextlib.suppress(OSError):
        conversations.store.catalog_cache(caller.name).forget(id)


def _is_unchanged(conversation: Conversation, file: File, content: UploadedFile) -> bool:
    if not (old := inputs_of(conversation).get(file.name)) or old.size != file.size:
        return False
    with content.file.open("rb") as new:
        return sha256_of(new) == old.sha256


async def _store(
    conversations: Conversations,
    caller: Caller,
    conversation: Conversation,
    file: File,
    content: UploadedFile,
) -> None:
    id, is_new = conversation.id, file.name not in inputs_of(conversation)
    lease = conversations.services.leases.find(caller, id, ServedConversation)
    if is_new and lease and lease.held.matches_record:
        try:
            with lease.used() as served:
                await aio.call(lambda: served.receive(file, content))
            return
        except FileError as error:
            raise ApiError(400, "invalid", str(error)) from None
        except BaseException:
            await conversations.close_sandbox(caller, id)  # It may have a file that the record lacks.
            raise

    def add() -> None:
        conversations.audit(caller).record("input", name=file.name, size=file.size, conversation=id)
        conversations.store.add_upload(conversation, file, content.file)
        if not is_new:
            _forget_descriptions(conversations, caller, id)

    # Variables that were read from the old file must not outlive it.
    await conversations.close_sandbox(caller, id)
    if not is_new:
        await conversations.close_readers(caller, id)
    await aio.call(add)
