"""Exports a stored conversation as a report, a notebook or a script, without a model or a sandbox."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fumehood_sandbox.errors import UsageError

if TYPE_CHECKING:
    from fumehood.store.conversation import Conversation

FORMATS = {
    "html": (".html", ".htm"),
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


def export(conversation: "Conversation", format: str = "html", *, folder: str = "files") -> Export:
    """Render a conversation in one of `FORMATS`. A Markdown report links to its files in `folder`."""
    from .formats import html, markdown, notebook, script
    from .report import build_report

    if format not in FORMATS:
        raise UsageError(f"There is no format {format!r}. Choose from {', '.join(FORMATS)}.")
    if not conversation.turns:
        raise UsageError(
            f"The conversation {conversation.id} has no question. `fumehood history` lists others."
        )
    report = build_report(conversation)
    if format == "markdown":
        text, files = markdown.render(report, folder)
        return Export(text.encode(), files)
    if format == "html":
        return Export(html.render(report).encode())
    return Export((notebook if format == "notebook" else script).render(report, conversation).encode())
