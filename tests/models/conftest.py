from contextlib import ExitStack, closing
from dataclasses import dataclass

import pytest

from fumehood import Policy
from fumehood.agent.budget import Budget
from fumehood.models import client
from fumehood.models.messages import Request, ToolDefinition, ToolMessage, UserMessage
from fumehood.models.scripted import ScriptedServer
from fumehood.models.settings import Endpoint

TOOLS = [ToolDefinition(name, "A tool.", {"type": "object"}) for name in ("run_code", "calculate")]


@dataclass
class Talk:
    """A conversation with a scripted server, through the real client, with no sandbox."""

    server: ScriptedServer
    model: client.Model

    def __post_init__(self):
        self.budget = Budget(Policy().agent)
        self.messages = []
        self.events = []

    def next(self, **request):
        """The next reply. Its calls are answered, so that the one after it tests the history."""
        if not self.messages or not isinstance(self.messages[-1], ToolMessage | UserMessage):
            self.messages.append(UserMessage("How many?"))
        stream = self.model.reply(Request("Be brief.", self.messages, TOOLS, **request), self.budget)
        self.events = []
        try:
            while True:
                self.events.append(next(stream))
        except StopIteration as end:
            reply = end.value
        self.messages += [reply, *(ToolMessage(call.id, "42") for call in reply.calls)]
        return reply

    def streamed(self, type="text"):
        return "".join(event.text for event in self.events if event.type == type)

    @property
    def retries(self):
        return [event.reason for event in self.events if event.type == "retry"]


@pytest.fixture
def talk(monkeypatch):
    monkeypatch.setattr(client, "FIRST_WAIT", 0.001)
    with ExitStack() as stack:

        def start(*replies, api="chat", key=None, server=None, options=None, **settings):
            scripted = stack.enter_context(ScriptedServer(replies, **(server or {})))
            endpoint = Endpoint("tiny", scripted.base_url, key, api)
            model = client.Model(endpoint, Policy(model=settings).model, options)
            return Talk(scripted, stack.enter_context(closing(model)))

        yield start
