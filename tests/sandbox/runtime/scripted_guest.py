"""A stand-in for a sandbox, whose frames a test chooses."""

import queue

from fumehood_sandbox.backends.base import Confinement
from fumehood_sandbox.guest.frames import frame


class ScriptedGuest:
    """A backend and its process in one. A subclass's `send` puts its `answer` into `pending`."""

    name = "scripted"
    confinement = Confinement()

    def __init__(self, answer):
        self.answer, self.pending = answer, queue.SimpleQueue()

    def start(self, inputs, limits, datasets=()):
        hello = frame("hello", python="3", libraries={}, seccomp=True)
        self.pending.put(hello.encode() + frame("ready").encode())
        return self

    def publish(self, names):
        pass

    def receive(self):
        return self.pending.get()

    def close(self):
        self.pending.put(b"")
