"""What a conversation has loaded and noted. It lives as long as its sandbox, and nobody else can reach it."""

import collections
import threading
import weakref

from fumehood.session.session import Session

from .index import Index

_NOTES_KEPT = 10


class Conversation:
    def __init__(self) -> None:
        self.index = Index(None)
        self.loading = threading.Lock()
        self.notes: collections.deque[str] = collections.deque(maxlen=_NOTES_KEPT)
        self.readable: dict[tuple[str, str, int], bool] = {}
        """What its policy, which never changes, has said of shared files. Asking takes most of a search."""


_BY_SESSION: weakref.WeakKeyDictionary[Session, Conversation] = weakref.WeakKeyDictionary()
_CREATING = threading.Lock()


def of(session: Session) -> Conversation:
    with _CREATING:
        if session not in _BY_SESSION:
            _BY_SESSION[session] = conversation = Conversation()
            session.on_close(conversation.index.close)
        return _BY_SESSION[session]
