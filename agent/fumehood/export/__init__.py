"""Exports a stored conversation as a report, a notebook or a script, without a model or a sandbox."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fumehood_sandbox.errors import UsageError

if TYPE_CHECKING:
    from fumehood.store.conversation import Conversation

FORMATS = {
    "html": (".html", ".htm"),
    "pdf": (".pdf",),
    "word": (".docx",),
    "markdown": (".md", ".markdown"),
    "notebook": (".ipynb",),
    "script": (".py",),
}


@dataclass(frozen=True)
class Export:
    """An exported conversation: the main file's bytes, and any files that go beside it."""

    content: bytes
    files: dict[str, bytes] = field(default_factory=dict)
    """The files that go in a folder beside a Markdown report, under names that are safe on any system."""


def export(
    conversation: "Conversation", format: str = "html", *, folder: str = "files", document: bool = False
) -> Export:
    """Render a conversation in one of `FORMATS`. A Markdown report links to its files in `folder`.

    PDF and Word, and HTML with `document`, hold the saved report or else its first draft. The others hold the
    whole transcript.
    """
    from .document import export_document
    from .document.draft import report_of
    from .formats import html, markdown, notebook, script
    from .report import build_report

    if format not in FORMATS:
        raise UsageError(f"There is no format {format!r}. Choose from {', '.join(FORMATS)}.")
    if not conversation.turns:
        raise UsageError(
            f"The conversation {conversation.id} has no question. `fumehood history` lists others."
        )
    if format in ("pdf", "word") or (document and format == "html"):
        return Export(export_document(conversation, report_of(conversation), format))
    if document:
        raise UsageError(f"The document comes as html, pdf or word, not as {format}. Choose one of those.")
    report = build_report(conversation)
    if format == "markdown":
        text, files = markdown.render(report, folder)
        return Export(text.encode(), files)
    if format == "html":
        return Export(html.render(report).encode())
    return Export((notebook if format == "notebook" else script).render(report, conversation).encode())
