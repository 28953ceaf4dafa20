"""Exports the report that a user has put together, as HTML, PDF or Word.

`draft` lists what can be picked and makes the first draft. `compose` turns a report into the `nodes` that
every format, and the page's editor, lay out.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fumehood.store.conversation import Conversation
    from fumehood.store.report import Report


def export_document(
    conversation: "Conversation", report: "Report", format: str, pictures: Mapping[str, bytes] | None = None
) -> bytes:
    """Render a report as `html`, `pdf` or `word`.

    `pictures` holds a PNG for any interactive chart, under its block's key. Without one, PDF and Word give
    the chart's data.
    """
    from ..formats import html, paper
    from .compose import add_pictures, compose

    document = compose(conversation, report)
    add_pictures(document, conversation, None if format == "html" else pictures or {})
    return html.render_document(document).encode() if format == "html" else paper.render(document, format)
