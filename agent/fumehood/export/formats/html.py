"""Renders a report as one HTML file, which runs nothing and loads nothing."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from importlib import resources

import jinja2
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.python import PythonLexer

from fumehood_sandbox.units import format_size

from .. import prose
from ..attachments import Attachment
from ..labels import Labels
from ..report import AnalysisReport

_MAX_HIGHLIGHTED_CHARS = 20_000
_ALIGNMENTS = {"text-align:right": ' class="right"', "text-align:center": ' class="center"'}


def render(report: AnalysisReport) -> str:
    """Return the report as an HTML page."""
    folder = resources.files(__package__)
    style = (folder / "report.css").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "prose": lambda tokens: Markup("".join(_html(tokens, report.labels))),
        "parsed": prose.parse,
        "python": _highlight_python,
        "size": format_size,
    }
    files_by_step: dict[int | None, list[Attachment]] = {}
    for attachment in report.attachments:
        files_by_step.setdefault(attachment.step, []).append(attachment)
    return environment.from_string((folder / "report.html").read_text("utf-8")).render(
        report=report,
        files_by_step=files_by_step,
        labels=report.labels,
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )


def _highlight_python(code: str) -> Markup:
    if len(code) > _MAX_HIGHLIGHTED_CHARS:
        return escape(code)
    return Markup(highlight(code, PythonLexer(ensurenl=False), HtmlFormatter(nowrap=True)))


def _html(tokens: Sequence[Token], labels: Labels) -> Iterator[str]:
    """Yield the HTML for tokens. Tags come from the parser's fixed set, and no attribute is copied."""
    heading = ""
    for token in tokens:
        match token.type:
            case "text":
                yield escape(token.content)
            case "code_inline":
                yield Markup("<code>{}</code>").format(token.content)
            case "number":
                yield _number(token.content, token.meta["mark"], labels)
            case "file":
                yield Markup('<a href="#file-{}">{}</a>').format(
                    token.meta["attachment"].number, token.content
                )
            case "picture":
                picture = token.meta["attachment"]
                image = Markup('<img id="file-{}" src="{}" alt="{}">')
                yield image.format(picture.number, picture.address, token.content or picture.name)
            case "inline":
                yield from _html(token.children or (), labels)
            case "fence":
                yield from ["<pre>", *_html(token.children or (), labels), "</pre>"]
            case "heading_open":
                # The page's own headings rank above the answer's.
                heading = "h3" if token.meta.get("is_section") else "h4"
                yield '<h3 class="section">' if heading == "h3" else "<h4>"
            case "heading_close":
                yield f"</{heading}>"
            case "table_open":
                yield '<div class="scroll"><table>'
            case "table_close":
                yield "</table></div>"
            case "ordered_list_open":
                yield f'<ol start="{int(token.attrs.get("start", 1))}">'
            case _ if token.tag and not token.hidden:
                alignment = _ALIGNMENTS.get(str(token.attrs.get("style")), "")
                yield f"</{token.tag}>" if token.nesting < 0 else f"<{token.tag}{alignment}>"


def _number(text: str, mark: prose.Mark, labels: Labels) -> Markup:
    if mark.step:
        link = Markup('<a class="number" href="#step-{0}" data-step="{0}" title="{1}">{2}</a>')
        return link.format(mark.step, labels["step"].format(mark.step), text)
    if mark.origin == "unsupported":
        return Markup("<mark>{}<small> {}</small></mark>").format(text, labels["unverified"])
    return Markup('<span title="{}">{}</span>').format(labels[f"from_{mark.origin}"], text)
