"""Renders a report as one HTML file, which loads nothing. It runs nothing but what draws its charts."""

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

from fumehood_sandbox.guest.layout import PLOTLY_TYPE
from fumehood_sandbox.units import format_size

from .. import charts, prose, tables
from ..attachments import Attachment, data_url, suffix_of
from ..document.nodes import Document, Figure, text_of
from ..labels import Labels
from ..report import AnalysisReport

_MAX_HIGHLIGHTED_CHARS = 20_000
_POLICY = "default-src 'none'; img-src data:; style-src 'sha256-{}'; base-uri 'none'; form-action 'none'"
_ALIGNMENTS = {"text-align:right": ' class="right"', "text-align:center": ' class="center"'}


def render(report: AnalysisReport) -> str:
    """Return the whole transcript as an HTML page."""
    files_by_step: dict[int | None, list[Attachment]] = {}
    for attachment in report.attachments:
        files_by_step.setdefault(attachment.step, []).append(attachment)
    has_charts = any(each.is_picture and each.is_interactive for each in report.attachments)
    return fill(
        "report.html", report.labels, report.name, has_charts, report=report, files_by_step=files_by_step
    )


def render_document(document: Document) -> str:
    """Return a report's document as an HTML page."""

    def draw(figure: Figure, fallback: Markup) -> Markup:
        if figure.content is None:
            return fallback
        if figure.media == PLOTLY_TYPE:
            return charts.element(figure.content, text_of(figure.caption), fallback)
        address = data_url(suffix_of(figure.name), figure.content)
        return Markup('<img src="{}" alt="{}">').format(address, text_of(figure.caption))

    has_charts = any(each.content and each.media == PLOTLY_TYPE for each in document.figures())
    title = text_of(document.title)
    return fill("document.html", document.labels, title, has_charts, document=document, draw=draw)


def fill(template: str, labels: Labels, title: str, has_charts: bool, **values: object) -> str:
    """Return the page for a template that extends page.html. `has_charts` adds what draws them."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "prose": lambda tokens: Markup("".join(_html(tokens, labels))),
        "parsed": prose.parse,
        "picture": lambda picture, words="": _picture(picture, words, labels),
        "python": _highlight_python,
        "size": format_size,
    }
    style = (resources.files(__package__) / "report.css").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return environment.get_template(template).render(
        labels=labels,
        title=title,
        style=Markup(style),
        policy=Markup(charts.content_policy() if has_charts else _POLICY.format(digest)),
        scripts=charts.scripts() if has_charts else "",
        **values,
    )


def _picture(picture: Attachment, words: str, labels: Labels) -> Markup:
    if not picture.is_interactive:
        return Markup('<img src="{}" alt="{}">').format(picture.address, words or picture.name)
    fallback = escape(labels["no_picture"].format(picture.name))
    if (outline := picture.outline) and outline.rows:
        head = Markup().join(map(Markup("<th>{}</th>").format, outline.columns))
        rows = (Markup().join(map(Markup("<td>{}</td>").format, row)) for row in outline.rows)
        body = Markup().join(map(Markup("<tr>{}</tr>").format, rows))
        table = Markup('<div class="scroll frame"><table><thead><tr>{}</tr></thead>{}</table><p>{}</p></div>')
        fallback = table.format(head, body, tables.outline_note(outline, labels))
    return charts.element(picture.content or b"", words or picture.name, fallback)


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
                yield f'<span id="file-{picture.number:d}"></span>'
                yield _picture(picture, token.content, labels)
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
