"""Helpers for tests that hold a conversation with a server."""

import collections
import contextlib
import json
import threading

from fumehood.models.scripted import Reply, ScriptedServer
from serving import events
from support import eventually

KEY = "sk-the-operators-own-key"
DONE = Reply(text="Done.")
ENDLESS = "print('begun', flush=True)\nwhile True: pass"


class Model(ScriptedServer):
    """A scripted model, to whose `script` a test can add replies while it runs, or an event to wait for."""

    def __init__(self):
        self.script = collections.deque()
        super().__init__(self, api_key=KEY)

    def __iter__(self):
        return self

    def __next__(self):
        if not self.script:
            raise StopIteration
        if isinstance(entry := self.script.popleft(), threading.Event):
            entry.wait(120)
            return next(self)
        return entry

    @property
    def section(self):
        return {"name": "scripted", "base_url": self.base_url, "api_key": KEY, "retries": 0}

    @property
    def last_question(self):
        return [each["content"] for each in self.requests[-1]["messages"] if each["role"] == "user"][-1]


class Talk:
    """One conversation with a server, in which the test supplies the model's replies."""

    def __init__(self, client, model, id=None):
        self.client, self.model, self.id = client, model, id
        if not id:
            created = client.post("/v1/conversations")
            assert created.status_code == 201, created.text
            self.id = created.json()["id"]
        self.path = f"/v1/conversations/{self.id}"

    def get(self, rest="", **params):
        return self.client.get(self.path + rest, params=params)

    def put(self, name, content):
        return self.client.put(f"{self.path}/files/{name}", content=content)

    def ask(self, *replies, question="Go on."):
        self.model.script.extend(replies)
        return self.client.post(f"{self.path}/ask", json={"question": question})

    @contextlib.contextmanager
    def stream(self, *replies, question="Go on."):
        self.model.script.extend(replies)
        with self.client.stream(
            "POST", f"{self.path}/ask", json={"question": question, "stream": True}
        ) as reply:
            yield events(reply)

    def start(self, *replies, question="Go on.", **more):
        """Ask in the background, and return the body of the 202."""
        self.model.script.extend(replies)
        reply = self.client.post(f"{self.path}/ask", json={"question": question, "background": True, **more})
        assert reply.status_code == 202, reply.text
        return reply.json()

    @contextlib.contextmanager
    def follow(self, after=""):
        """Pick up the running work. Each event has its own id under `event_id`."""
        with self.client.stream("GET", f"{self.path}/events", headers={"Last-Event-ID": after}) as reply:
            assert reply.status_code == 200, reply.read()
            yield events_with_ids(reply)

    def finish(self):
        """Wait until the conversation is idle, and return it."""
        eventually(lambda: self.get().json()["activity"] is None, 90)
        return self.get().json()

    def run(self, code):
        """Have the model run a cell, and return its result with the types of all events under `events`."""
        with self.stream(Reply(code=code), DONE) as stream:
            seen = list(stream)
        assert seen[-1]["type"] == "answer", seen
        return until(iter(seen), "result")["result"] | {"events": [event["type"] for event in seen]}

    @property
    def turns(self):
        return self.get().json()["turns"]


def events_with_ids(response):
    """Yield the events of a stream that can be resumed."""
    for line in response.iter_lines():
        if line.startswith("id: "):
            id = line[4:]
        elif line.startswith("data:"):
            yield json.loads(line[5:]) | {"event_id": id}


def until(stream, kind):
    """Read a stream up to the first event of this type, and return that event."""
    return next(event for event in stream if event["type"] == kind)


def listed(client, **params):
    """Return the ids of the client's conversations."""
    return [each["id"] for each in client.get("/v1/conversations", params=params).json()["conversations"]]


def used(client):
    """Return how much of each quota the client has used."""
    return client.get("/v1/me").json()["used"]


def audited(server, kind):
    """Return the server's audit records of one kind."""
    *lines, _ = (server.home / "audit.jsonl").read_bytes().split(b"\n")  # The last may be half written.
    return [record for record in map(json.loads, lines) if record["kind"] == kind]
