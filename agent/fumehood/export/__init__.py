"""A stored conversation as a report, a notebook or a script. No model or sandbox takes part."""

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
    content: bytes
    files: dict[str, bytes] = field(default_factory=dict)
    """For Markdown, what belongs in its folder, under names that are safe on any system."""


def export(conversation: "Conversation", format: str = "html", *, folder: str = "files") -> Export:
    from . import html, markdown, notebook, script
    from .report import compose

    if format not in FORMATS:
        raise UsageError(f"There is no format {format!r}. Choose from {', '.join(FORMATS)}.")
    if not conversation.turns:
        raise UsageError(
            f"The conversation {conversation.id} has no question. `fumehood history` lists others."
        )
    report = compose(conversation)
    if format == "markdown":
        text, files = markdown.render(report, folder)
        return Export(text.encode(), files)
    if format == "html":
        return Export(html.render(report).encode())
    return Export((notebook if format == "notebook" else script).render(report, conversation).encode())
