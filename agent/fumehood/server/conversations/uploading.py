"""Takes a file into a conversation, or back. The record has that before the caller hears so."""

import asyncio

from starlette.requests import Request

from fumehood.policy.caller import Caller
from fumehood.store.conversation import Conversation
from fumehood.store.writer import sha256_of
from fumehood.utils import aio
from fumehood_sandbox.errors import FileError
from fumehood_sandbox.files.inputs import Inputs, Received
from fumehood_sandbox.result import File

from ..errors import ApiError
from . import files
from .conversations import Conversations
from .failures import translated
from .served import ServedConversation


async def upload(conversations: Conversations, caller: Caller, id: str, given: str, request: Request) -> File:
    policy = conversations.policy_of(await conversations.find(caller, id))
    _check_idle(conversations, id, "Upload the file after it.")

    def judge(conversation: Conversation, content: Received | bytes) -> File:
        name = files.known_as(conversation, given)
        outputs = files.outputs_of(conversation).keys() - files.inputs_of(conversation).keys()
        if name in outputs:
            raise ApiError(409, "exists", f"The code has made a file {name}. Upload this under another name.")
        rules = Inputs(policy, conversations.audit(caller).observer)
        rules.attached = {
            each.name: File(each.name, each.size) for each in conversation.inputs if each.name != name
        }
        return File(name, rules.select_one(content, name, outputs)[0].size)

    # By its name first, so that a refusal does not wait for the whole body.
    await conversations.view(caller, id, lambda conversation: judge(conversation, b""))
    async with (
        conversations.services.storage.received(caller, request) as content,
        conversations.changing(id),
    ):
        conversation = await conversations.load(caller, id)
        file = await asyncio.to_thread(judge, conversation, content)
        if not await asyncio.to_thread(_has_already, conversation, file, content):
            with translated():
                await _store(conversations, caller, conversation, file, content)
    return file


async def remove(conversations: Conversations, caller: Caller, id: str, name: str) -> None:
    await conversations.find(caller, id)
    _check_idle(conversations, id, "Try again after it.")
    async with conversations.changing(id):
        conversation = await conversations.load(caller, id)
        name = files.known_as(conversation, name)
        turns = [each.turn for each in conversation.inputs if each.name == name]
        if not turns and name not in files.outputs_of(conversation):
            raise files.no_file(name)
        if not turns or min(turns) < len(conversation.turns):
            message = f"{name} is part of an earlier question's work. To remove it, delete the conversation."
            raise ApiError(409, "used", message)

        def take_back() -> None:
            conversations.audit(caller).record("deletion", conversation=id, name=name, reason="request")
            conversations.store.remove_upload(conversation, name)

        await conversations.put_to_sleep(caller, id)  # A sandbox cannot give an input up.
        with translated():
            await aio.call(take_back)


def _check_idle(conversations: Conversations, id: str, advice: str) -> None:
    if id in conversations.running:
        raise ApiError(409, "busy", f"This conversation is working on a question. {advice}")


def _has_already(conversation: Conversation, file: File, content: Received) -> bool:
    if not (old := files.inputs_of(conversation).get(file.name)) or old.size != file.size:
        return False
    with content.file.open("rb") as new:
        return sha256_of(new) == old.sha256


async def _store(
    conversations: Conversations, caller: Caller, conversation: Conversation, file: File, content: Received
) -> None:
    id, is_new = conversation.id, file.name not in files.inputs_of(conversation)
    lease = conversations.services.leases.find(caller, id, ServedConversation)
    if is_new and lease and lease.held.follows_record:
        try:
            with lease.used() as served:
                await aio.call(lambda: served.receive(file, content))
            return
        except FileError as error:
            raise ApiError(400, "invalid", str(error)) from None
        except BaseException:
            await conversations.put_to_sleep(caller, id)  # It may have a file that the record lacks.
            raise

    def add() -> None:
        conversations.audit(caller).record("input", name=file.name, size=file.size, conversation=id)
        conversations.store.add_upload(conversation, file, content.file)

    # Variables that were read from the old file must not outlive it.
    await conversations.put_to_sleep(caller, id)
    await aio.call(add)
