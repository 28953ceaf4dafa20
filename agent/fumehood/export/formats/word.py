"""Writes a document for Word. It uses named styles, so that the reader can restyle it and edit it further."""

import io
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import docx
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH, WD_TAB_ALIGNMENT
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls, qn
from docx.shared import Mm, Pt, RGBColor
from docx.table import _Cell as WordCell
from docx.text.paragraph import Paragraph as WordParagraph

from ..document.nodes import PAGE_WIDTH, Document, Figure, Listing, Node, Paragraph, Span, Table, text_of

_INK, _SOFT, _ACCENT, _WARN = "1B2429", "56646C", "0A6673", "8A4300"
_FAINT, _PANEL, _WARN_PAGE = "DDE3E6", "F5F7F8", "FFF2DC"
_FONT, _MONO, _CHINESE_FONT = "Calibri", "Consolas", "Microsoft YaHei"
_INDENT = 18
_MAX_FOOTER_CHARS = 48
_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")
_ALIGNS = {"right": WD_ALIGN_PARAGRAPH.RIGHT, "center": WD_ALIGN_PARAGRAPH.CENTER}


def _border(side: str, colour: str, eighths: int = 4, space: int = 0) -> str:
    return f'<w:{side} w:val="single" w:sz="{eighths}" w:space="{space}" w:color="{colour}"/>'


def _shading(colour: str) -> str:
    return f'<w:shd w:val="clear" w:color="auto" w:fill="{colour}"/>'


def _box(line: str, fill: str) -> str:
    sides = "".join(_border(side, line, space=4) for side in ("top", "left", "bottom", "right"))
    return f"<w:pBdr>{sides}</w:pBdr>{_shading(fill)}"


class _Style(NamedTuple):
    """A paragraph style. Its sizes are in points, and `frame` is the XML of its borders and shading."""

    name: str
    size: float
    before: float = 0
    after: float = 8
    colour: str = _INK
    bold: bool = False
    font: str = _FONT
    frame: str = ""


_STYLES = {
    "body": _Style("Normal", 11),
    "title": _Style("Title", 22, after=4, bold=True),
    "date": _Style("Subtitle", 11, 0, 14, _SOFT, frame=f"<w:pBdr>{_border('bottom', _INK, 10, 8)}</w:pBdr>"),
    "heading": _Style("Heading 1", 15, 18, 6, _ACCENT, bold=True),
    "subheading": _Style("Heading 2", 12, 14, 5, bold=True),
    "item": _Style("List Paragraph", 11, after=4),
    "quote": _Style("Quote", 11, colour=_SOFT, frame=f"<w:pBdr>{_border('left', _FAINT, 18, 8)}</w:pBdr>"),
    "code": _Style("Code", 7.5, 10, 10, font=_MONO, frame=_box(_PANEL, _PANEL)),
    "output": _Style("Output", 7.5, 10, 10, font=_MONO, frame=_box(_FAINT, "FFFFFF")),
    "note": _Style("Note", 9, 4, 6, _SOFT),
    "notice": _Style("Notice", 9.5, 8, 10, _WARN, frame=_box(_WARN_PAGE, _WARN_PAGE)),
    "rule": _Style("Rule", 4, frame=f"<w:pBdr>{_border('bottom', _FAINT)}</w:pBdr>"),
    "caption": _Style("Caption", 9, 8, 5, _SOFT),
    "cell": _Style("Table Text", 9, 2, 2),
    "head": _Style("Table Heading", 9, 2, 2, bold=True),
    "footer": _Style("Footer", 8, 0, 0, _SOFT),
}
_TABLE_STYLE = (
    f'<w:style w:type="table" w:customStyle="1" w:styleId="ReportTable"><w:name w:val="Report Table"/>'
    f"<w:tblPr><w:tblBorders>{_border('bottom', _FAINT)}{_border('insideH', _FAINT)}</w:tblBorders>"
    '<w:tblCellMar><w:left w:w="70" w:type="dxa"/><w:right w:w="70" w:type="dxa"/></w:tblCellMar></w:tblPr>'
    f'<w:tblStylePr w:type="firstRow"><w:tcPr><w:tcBorders>{_border("bottom", _SOFT, 6)}</w:tcBorders>'
    f'{_shading(_PANEL)}<w:vAlign w:val="bottom"/></w:tcPr></w:tblStylePr></w:style>'
)


def render(document: Document) -> bytes:
    """Return the .docx file of a document that is laid out."""
    writer = _Writer(document)
    writer.paragraph("title", document.title)
    writer.paragraph("date", [Span(document.date)])
    writer.nodes([node for nodes in document.blocks for node in nodes])
    if document.appendix and isinstance(heading := document.appendix[0], Paragraph):
        writer.paragraph("heading", heading.spans).paragraph_format.page_break_before = True
        writer.nodes(document.appendix[1:])
    writer.file.save(content := io.BytesIO())
    return content.getvalue()


def _elements(xml: str) -> list[Any]:
    """Parse fixed XML of our own. No text of the document is ever put into it."""
    return list(parse_xml(f"<w:any {nsdecls('w')}>{xml}</w:any>"))


class _Writer:
    """Adds nodes to a new file, which has our page, styles and footer."""

    def __init__(self, document: Document) -> None:
        self.file = docx.Document()
        self._style_ids = {kind: self._define(style) for kind, style in _STYLES.items()}
        self.file.styles.element.extend(_elements(_TABLE_STYLE))
        relations = self.file.part.package.rels
        for id in [id for id, each in relations.items() if each.reltype.endswith("/thumbnail")]:
            del relations[id]  # It shows the template.
        # The template would open in Word's compatibility mode.
        for setting in self.file.settings.element.xpath("//w:compatSetting[@w:name='compatibilityMode']"):
            setting.set(qn("w:val"), "15")
        title, facts = _NOT_IN_XML.sub("\ufffd", text_of(document.title)), self.file.core_properties
        facts.title, facts.author, facts.comments = title[:255], "", ""
        facts.created = facts.modified = datetime.now(UTC)
        page = self.file.sections[0]
        page.page_width, page.page_height, page.top_margin, page.bottom_margin = (
            Mm(210),
            Mm(297),
            Mm(22),
            Mm(24),
        )
        page.left_margin = page.right_margin = Pt((Mm(210).pt - PAGE_WIDTH) / 2)
        footer = page.footer.paragraphs[0]
        footer.paragraph_format.tab_stops.add_tab_stop(Pt(PAGE_WIDTH), WD_TAB_ALIGNMENT.RIGHT)
        footer.add_run(
            f"{title[: _MAX_FOOTER_CHARS - 1]}…\t" if len(title) > _MAX_FOOTER_CHARS else f"{title}\t"
        )
        field = '<w:fldSimple w:instr="{}"><w:r><w:t>1</w:t></w:r></w:fldSimple>'
        slash = '<w:r><w:t xml:space="preserve"> / </w:t></w:r>'
        _xml(footer).extend(_elements(field.format("PAGE") + slash + field.format("NUMPAGES")))

    def nodes(self, nodes: Sequence[Node], depth: int = 0) -> None:
        """Add nodes, inside lists to this depth."""
        for node in nodes:
            match node:
                case Paragraph():
                    paragraph = self.paragraph(
                        "item" if depth and node.kind == "body" else node.kind, node.spans
                    )
                    paragraph.paragraph_format.left_indent = Pt(_INDENT * depth) if depth else None
                    if step := node.step:
                        mark = f'<w:bookmarkStart w:id="{step:d}" w:name="step_{step:d}"/>'
                        _xml(paragraph).extend(_elements(f'{mark}<w:bookmarkEnd w:id="{step:d}"/>'))
                case Listing():
                    self._listing(node, depth + 1)
                case Table():
                    self._table(node)
                case Figure():
                    self._figure(node)

    def paragraph(self, kind: str, spans: Sequence[Span], into: WordParagraph | None = None) -> WordParagraph:
        """Add a paragraph in one of our styles, or fill the given one."""
        paragraph = into or self.file.add_paragraph()
        _xml(paragraph).style = self._style_ids[kind]  # Finding a style by its name is slow.
        for span in spans:
            run = paragraph.add_run(_NOT_IN_XML.sub("\ufffd", span.text))
            if span.bold or span.italic or span.struck:
                run.bold, run.italic, run.font.strike = (
                    span.bold or None,
                    span.italic or None,
                    span.struck or None,
                )
            if span.style == "code":
                run.font.name, run.font.size = _MONO, Pt(_STYLES[kind].size - 1.5)
            elif span.style == "reference":
                run.font.color.rgb, run.font.size = RGBColor.from_string(_ACCENT), Pt(8)
            elif span.style == "unverified":
                run.font.color.rgb = RGBColor.from_string(_WARN)
                run.element.get_or_add_rPr().extend(_elements(_shading(_WARN_PAGE)))
            if span.step:
                [link] = _elements(f'<w:hyperlink w:anchor="step_{span.step:d}"/>')
                run.element.addprevious(link)
                link.append(run.element)
        return paragraph

    def _define(self, wanted: _Style) -> str:
        """Define a style in place of the template's, and return its id."""
        styles = self.file.styles
        if wanted.name not in styles:
            styles.add_style(wanted.name, WD_STYLE_TYPE.PARAGRAPH)
        style = styles[wanted.name]
        for old in style.element.xpath("w:pPr | w:rPr"):
            style.element.remove(old)
        level = {"Heading 1": 0, "Heading 2": 1}.get(wanted.name)
        outline = "" if level is None else f'<w:outlineLvl w:val="{level}"/>'
        fonts = f'<w:rFonts w:ascii="{wanted.font}" w:hAnsi="{wanted.font}" w:eastAsia="{_CHINESE_FONT}"/>'
        look = f'{fonts}<w:lang w:val="en-US" w:eastAsia="zh-CN"/>'
        style.element.extend(_elements(f"<w:pPr>{wanted.frame}{outline}</w:pPr><w:rPr>{look}</w:rPr>"))
        style.font.size, style.font.bold = Pt(wanted.size), wanted.bold
        style.font.color.rgb = RGBColor.from_string(wanted.colour)
        layout = style.paragraph_format
        layout.space_before, layout.space_after = Pt(wanted.before), Pt(wanted.after)
        layout.line_spacing, layout.keep_with_next = 1.1 if wanted.size == 11 else 1, level is not None
        return str(style.style_id)

    def _listing(self, listing: Listing, depth: int) -> None:
        numbering = self.file.part.numbering_part.element
        # Each list has a definition of its own, so that it counts from its own start.
        id = max(map(int, numbering.xpath("w:abstractNum/@w:abstractNumId"))) + 1
        kind, marker = ("bullet", "•") if listing.start is None else ("decimal", "%1.")
        level = (
            f'<w:start w:val="{listing.start or 0:d}"/><w:numFmt w:val="{kind}"/>'
            f'<w:lvlText w:val="{marker}"/>'
            f'<w:pPr><w:ind w:left="{_INDENT * 20 * depth}" w:hanging="{_INDENT * 20}"/></w:pPr>'
        )
        xml = f'<w:abstractNum w:abstractNumId="{id}"><w:lvl w:ilvl="0">{level}</w:lvl></w:abstractNum>'
        numbering.insert(0, *_elements(xml))
        number = numbering.add_num(id).numId
        for item in listing.items:
            first = item[0] if item and isinstance(item[0], Paragraph) and item[0].kind == "body" else None
            paragraph = self.paragraph("item", first.spans if first else [])
            counted = _xml(paragraph).get_or_add_pPr().get_or_add_numPr()
            counted.get_or_add_ilvl().val, counted.get_or_add_numId().val = 0, number
            self.nodes(item[bool(first) :], depth)

    def _table(self, node: Table) -> None:
        if node.caption:
            self.paragraph("caption", node.caption).paragraph_format.keep_with_next = True
        table = self.file.add_table(len(node.rows), len(node.widths), "Report Table")
        table.autofit = False
        for column, width in zip(table.columns, node.widths, strict=True):
            column.width = Pt(width)
        # The library's own way to a row's cells takes longer the more rows there are.
        for at, (row, cells) in enumerate(zip(_xml(table).tr_lst, node.rows, strict=True)):
            row.get_or_add_trPr().extend(_elements("<w:cantSplit/>" + "<w:tblHeader/>" * (at == 0)))
            for element, spans, align, width in zip(row.tc_lst, cells, node.aligns, node.widths, strict=True):
                element.width = Pt(width)
                paragraph = self.paragraph(
                    "cell" if at else "head", spans, WordCell(element, table).paragraphs[0]
                )
                if node.size != _STYLES["cell"].size:
                    for run in _xml(paragraph).xpath(".//w:r"):
                        run.get_or_add_rPr().sz_val = Pt(node.size)
                if align in _ALIGNS:
                    paragraph.alignment = _ALIGNS[align]
                if at < (len(node.rows) - 1 if node.is_short else 2):
                    paragraph.paragraph_format.keep_with_next = True
        after = self.paragraph("note", [Span(node.note)])
        if not node.note:  # Word joins tables that have no paragraph between them.
            after.paragraph_format.line_spacing, after.paragraph_format.space_after = Pt(4), Pt(0)

    def _figure(self, figure: Figure) -> None:
        paragraph = self.paragraph("caption", [])
        paragraph.add_run().add_picture(io.BytesIO(figure.content or b""), *map(Pt, figure.size))
        _xml(paragraph).xpath(".//wp:docPr")[0].set("descr", _NOT_IN_XML.sub("", text_of(figure.caption)))
        paragraph.paragraph_format.keep_with_next = True
        paragraph.alignment = self.paragraph("caption", figure.caption).alignment = WD_ALIGN_PARAGRAPH.CENTER


def _xml(part: Any) -> Any:
    """Return the XML element of a paragraph or a table, for what python-docx has no method for."""
    return part._element  # noqa: SLF001
