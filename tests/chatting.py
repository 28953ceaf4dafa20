"""Helpers for tests that hold a conversation through `Agent`."""

import contextlib
import json

import pytest

from conversing import ENDLESS, Model
from fumehood import Agent
from fumehood.models.scripted import Reply
from fumehood.store.conversation import SNAPSHOT
from fumehood_sandbox import paths
from support import load

DRAW = "import random\ndrawn = random.random()\nopen('drawn.txt', 'w').write(str(drawn))\nNone"
SHOW = "print(drawn, open('drawn.txt').read())"
FIGURE = "from IPython.display import SVG, display\ndisplay(SVG('<svg><text>{}</text></svg>'))"


class Chat:
    """One conversation, which each `open` after the first resumes."""

    def __init__(self, model, make_policy):
        self.model, self._make_policy, self.id = model, make_policy, None

    @contextlib.contextmanager
    def open(self, sections=(), **arguments):
        given = {
            "model": "scripted",
            "base_url": self.model.base_url,
            "api_key": self.model.section["api_key"],
        }
        policy = self._make_policy(**dict(sections))
        with Agent(policy=policy, resume=self.id, **given, **arguments) as self.agent:
            self.id = self.agent.conversation_id
            yield self.agent

    def ask(self, *steps, question="Go on.", answer="Done.", agent=None):
        self.model.script.extend(
            [*(Reply(code=each) if isinstance(each, str) else each for each in steps), Reply(text=answer)]
        )
        return (agent or self.agent).ask(question)

    def cancel(self, code):
        self.model.script.append(Reply(code=f"{code}\n{ENDLESS}"))
        for event in self.agent.stream("Go on."):
            if event.type == "stdout":
                self.agent.interrupt()
        assert event.answer.limit == "cancelled"

    def wake(self, code, sections=(), **arguments):
        """Resume, run a cell, and return what it printed with all that the user was told."""
        with self.open(sections, **arguments):
            notes = self.ask(code).notes
        assert [note.text for note in load().turns[-1].notes] == notes
        return load().cells[-1].stdout.strip(), "\n".join(notes)

    @property
    def snapshot(self):
        return paths.home() / "conversations" / self.id / SNAPSHOT

    @property
    def saved(self):
        """Something that differs for each snapshot that is written."""
        return self.snapshot.exists() and (self.snapshot.stat().st_ino, self.snapshot.stat().st_mtime_ns)


@pytest.fixture
def chat(make_policy):
    with Model() as model:
        yield Chat(model, make_policy)


def audited(kind):
    records = map(json.loads, (paths.home() / "audit.jsonl").read_text().splitlines())
    return [record for record in records if record["kind"] == kind]
