"""Lifts the notes that a model proposes out of its text. Nothing here saves one: only a person can."""

import contextlib
import re
from collections.abc import Generator, Iterable
from contextlib import closing

from fumehood.events import Answered, Event, ProposedNote, ReasoningDelta, TextDelta
from fumehood_sandbox.errors import UsageError

from .prompt import NOTE_CLOSES, NOTE_OPENS

_MAX_PROPOSALS = 5
# Tags rather than a fence, since a note may hold a fence, and a weak model's grammar forbids new ones.
_PROPOSAL = re.compile(rf"{NOTE_OPENS}(.*?)(?:{NOTE_CLOSES}|\Z)", re.DOTALL)


def proposals_in(replies: Iterable[str]) -> list[ProposedNote]:
    """Return the notes that the replies propose. Of two with one title, the later counts."""
    return as_proposals(text for reply in replies for text in _PROPOSAL.findall(reply))


def as_proposals(texts: Iterable[str]) -> list[ProposedNote]:
    """Return those texts that could be saved, each exactly as it would be."""
    from fumehood.projects.notes.note import checked_note

    found = {}
    for text in texts:
        with contextlib.suppress(UsageError):
            note = checked_note(text)
            title = note.title or note.first_words
            found[title] = ProposedNote(title, note.text)
    return list(found.values())[:_MAX_PROPOSALS]


def without_proposals(text: str) -> str:
    """Return a reply without the notes that it proposes. If it has nothing else, only the tags go."""
    return _PROPOSAL.sub("", text).strip() or _PROPOSAL.sub(r"\1", text).strip()


def hiding_proposals(events: Generator[Event, None, None]) -> Generator[Event, None, None]:
    """Pass on the events, with the proposed notes left out of the streamed text."""
    held, is_inside, has_spoken = "", False, False
    with closing(events):
        for event in events:
            if isinstance(event, ReasoningDelta):
                yield event
            elif isinstance(event, TextDelta):
                words, held, is_inside = _split(held + event.text, is_inside)
                has_spoken = has_spoken or bool(words.strip())
                if words:
                    yield TextDelta(words)
            else:
                if isinstance(event, Answered) and not has_spoken and event.answer.text:
                    yield TextDelta(event.answer.text)
                elif held and not is_inside:
                    yield TextDelta(held)
                held, is_inside, has_spoken = "", False, False
                yield event


def _split(text: str, is_inside: bool) -> tuple[str, str, bool]:
    """Return the words to show, the end that may begin a tag, and whether that is inside a note."""
    words = ""
    while (tag := NOTE_CLOSES if is_inside else NOTE_OPENS) in text:
        before, _, text = text.partition(tag)
        words, is_inside = words + before * (not is_inside), not is_inside
    start = text.rfind("<")
    end = start if start >= 0 and tag.startswith(text[start:]) else len(text)
    return words + text[:end] * (not is_inside), text[end:], is_inside
