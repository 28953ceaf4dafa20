"""Finds conversations by the words of their titles, questions, answers and file names."""

import contextlib
import threading
import unicodedata
from pathlib import Path

import cachetools

from . import reader
from .conversation import RECORD

_MAX_CACHED_CHARS = 32 * 2**20


class Search:
    """Matches conversations against words. It reads a record again only once that has changed."""

    def __init__(self) -> None:
        self._texts = cachetools.LRUCache[Path, tuple[object, str]](
            _MAX_CACHED_CHARS, getsizeof=lambda entry: len(entry[1])
        )
        self._lock = threading.Lock()

    def matches(self, folder: Path, words: set[str]) -> bool:
        """Return whether the conversation holds each of the words, which `words_of` gave."""
        try:
            title, text = _folded(reader.read_title(folder)), self._text_of(folder)
        except OSError:
            return False
        return all(word in title or word in text for word in words)

    def forget(self, folder: Path) -> None:
        """Drop what is cached of a conversation."""
        with self._lock:
            self._texts.pop(folder, None)

    def _text_of(self, folder: Path) -> str:
        status = (folder / RECORD).stat()
        version = status.st_mtime_ns, status.st_size
        with self._lock:
            known, text = self._texts.get(folder, (None, ""))
        if known != version:
            text = _folded("\n".join(reader.read_texts(folder)))
            with self._lock, contextlib.suppress(ValueError):  # It alone may be too large for the cache.
                self._texts[folder] = version, text
        return text


def words_of(text: str) -> set[str]:
    """Split a search at its spaces. A word matches inside others, since Chinese has no spaces."""
    return set(_folded(text).split())


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
