"""Tests the report's document: its first draft, the check of its words, and its three formats."""

import base64
import io
import json
import shutil
import struct
import zipfile
import zlib
from pathlib import Path

import docx
import pdfplumber
import pypdf
import pytest
import typst
from PIL import Image

from export.made import PNG, Page, answer, attack, cell, conversation, hostile, stored
from fumehood.evidence import Flag
from fumehood.export import export
from fumehood.export.document import export_document
from fumehood.export.document.compose import compose
from fumehood.export.document.draft import draft_of
from fumehood.export.document.nodes import text_of
from fumehood.export.formats import paper
from fumehood.session.figures import plotly_file
from fumehood.store import ConversationStore
from fumehood.store.conversation import Turn
from fumehood.store.order import OrderEntry
from fumehood.store.report import AnswerBlock, ChartBlock, Report, TableBlock, TextBlock, read_report
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.guest.layout import PLOTLY_TYPE
from fumehood_sandbox.runtime.messages import TableMessage

FORMATS = ["html", "pdf", "word"]


def asked(question, printed, said, *numbers, **fields):
    step = cell(f"print(step_{len(question)})", id=question, stdout=printed)
    return Turn(
        question=question, steps=(step,), answer=answer(said, dict.fromkeys(numbers, question)), **fields
    )


def table_cell(columns, rows, total=None):
    fields = dict.fromkeys(["row_gap", "column_gap", "formatted"]) | {"index_columns": 0, "caption": ""}
    sizes = {"total_rows": total or len(rows), "total_columns": len(columns)}
    table = TableMessage(columns=columns, types=["object"] * len(columns), rows=rows, **sizes, **fields)
    return cell("df", text="a table", order=(OrderEntry(kind="result", table=table),))


def draft(made):
    return draft_of(made).report


def words_of(content, format):
    """Return the text that a reader of the file sees, without white space."""
    if format == "html":
        text = Page(content).text
    elif format == "pdf":
        text = "".join(page.extract_text() for page in pypdf.PdfReader(io.BytesIO(content)).pages)
    else:
        text = "".join(docx.Document(io.BytesIO(content)).element.xpath("//w:t/text()"))
    return "".join(text.split())


def pictures_in(content, format):
    if format == "pdf":
        return [each.image for page in pypdf.PdfReader(io.BytesIO(content)).pages for each in page.images]
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return [
            Image.open(io.BytesIO(archive.read(name))) for name in archive.namelist() if "/media/" in name
        ]


def encoded(format, size=(60, 40), colour="red"):
    Image.new("RGB", size, colour).save(file := io.BytesIO(), format)
    return file.getvalue()


TOTAL = asked("What was total revenue?", "revenue 9120.5", "Total revenue was $9,120.50.", "$9,120.50")
CUSTOMERS = asked("How many customers ordered?", "customers 431", "In all, 431 customers ordered.", "431")


@pytest.mark.parametrize(
    ("question", "said"),
    [
        ("Actually, leave out the refunds.", "Without refunds, revenue comes to $8,400.25."),
        ("The amounts are in cents.", "Total revenue was $8,400.25."),
        ("And the refunds?", "My earlier figure of $9,120.50 counted them. The rest is $8,400.25."),
        ("Refunds?", "The previous total, $9,120.50, was wrong. It is $8,400.25."),
        ("不对，要排除退款。", "排除退款后，总收入为 $8,400.25。"),
    ],
)
def test_the_draft_leaves_out_a_figure_that_was_corrected(tmp_path, question, said):
    numbers = [number for number in ("$9,120.50", "$8,400.25") if number in said]
    made = conversation(tmp_path, TOTAL, CUSTOMERS, asked(question, "revenue 8400.25", said, *numbers))
    report = draft(made)
    assert [(block.turn, block.heading) for block in report.blocks] == [
        (2, TOTAL.question),
        (1, CUSTOMERS.question),
    ]
    assert [each.doubts for each in draft_of(made).choices] == [["corrected"], ["before_correction"], []]
    text = words_of(export(made, document=True).content, "html")
    assert "8,400.25" in text and "9,120" not in text and "9120" not in text
    assert "9,120.50" in words_of(export(made).content, "html")


@pytest.mark.parametrize("column", ["revenue", "net"])
def test_another_value_for_a_figure_comes_first_whatever_the_wording(tmp_path, column):
    table = "region  {}  target\nEast  {}  12000\nWest  9100  11000"
    said = "East led in December, with **14,064** against a target of 12,000."
    first = asked(
        "How did each region do in December?", table.format("revenue", 14064), said, "14,064", "12,000"
    )
    said = "Without refunds, East made **12,723** in December, against a target of 12,000."
    later = asked("Refunds are no revenue.", table.format(column, 12723), said, "12,723", "12,000")
    made = conversation(tmp_path, first, CUSTOMERS, later)
    assert [block.turn for block in draft(made).blocks] == [2, 1, 0]
    assert [each.doubts for each in draft_of(made).choices] == [["restated"], ["before_correction"], []]


def test_the_draft_keeps_the_order_of_answers_that_stand_and_skips_talk(tmp_path):
    east = asked(
        "And in the East?", "East revenue 3010.5", "Total revenue in the East was $3,010.50.", "$3,010.50"
    )
    thanks = Turn(question="Thanks.", answer=answer("You are welcome."))
    stopped = Turn(question="More.", steps=(cell("1"),), answer=answer("Stopped.", limit="cancelled"))
    made = conversation(tmp_path, TOTAL, thanks, east, stopped, Turn(question="Cut off."), title="March")
    assert ([block.turn for block in draft(made).blocks], draft(made).title) == ([0, 2], "March")
    assert draft(conversation(tmp_path, TOTAL)) == Report(title=TOTAL.question, blocks=[AnswerBlock(turn=0)])


def test_an_edited_cell_takes_the_place_of_the_answer_that_rested_on_it(tmp_path):
    edit = table_cell(["revenue"], [[8400.25]])
    mine = Turn(question="", author="user", edits=TOTAL.cells[0].number, steps=(edit,))
    assert draft(conversation(tmp_path, TOTAL, mine)).blocks == [TableBlock(cell=edit.number, item=0)]


def test_a_chart_that_the_answer_shows_is_drafted_once(tmp_path):
    files = (stored(tmp_path, "a b.png", PNG), stored(tmp_path, "other.png", PNG))
    made = conversation(tmp_path, Turn(question="Plot.", answer=answer("![Sales](a%20b.png)"), files=files))
    figures = compose(made, draft(made)).figures()
    assert [(each.name, text_of(each.caption)) for each in figures] == [
        ("a b.png", "Figure 1\u2002Sales"),
        ("other.png", "Figure 2"),
    ]


def test_edited_words_are_checked_wherever_they_stand(tmp_path):
    typed = Flag(text="55.5", file="a.png")
    chart = Turn(
        question="Plot.", answer=answer("Here.", flags=(typed,)), files=(stored(tmp_path, "a.png", PNG),)
    )
    blocks = [
        AnswerBlock(turn=0, heading="Margin of 12.5%", text="Revenue was about $9,100, from 431 customers."),
        TextBlock(text="Total revenue was $9,210.50.\n\n| a | b |\n|-|-|\n| costs | 7,777 |"),
        ChartBlock(turn=2, name="a.png", caption="Costs of $6,543"),
    ]
    document = compose(
        conversation(tmp_path, TOTAL, CUSTOMERS, chart), Report(title="Up 18.2%", blocks=blocks)
    )
    assert document.unverified == [["18.2%"], ["12.5%"], ["$9,210.50", "7,777"], ["$6,543", "55.5"]]
    links = [(span.text, span.step) for span in document.blocks[0][1].spans if span.step and not span.style]
    assert links == [("$9,100", 1), ("431", 2)]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_marks_what_is_unverified_and_can_leave_out_the_code(tmp_path, format):
    made = conversation(tmp_path, CUSTOMERS, TOTAL, asked("Secret?", "salary 7654", "It is 7,654.", "7,654"))
    blocks = [AnswerBlock(turn=1, heading="收入"), TextBlock(text="**华东**地区的成本是 4,321 元。")]
    report = Report(title="月度回顾", blocks=blocks)
    text = words_of(export_document(made, report, format), format)
    assert all(
        each in text for each in ("月度回顾", "$9,120.50.[2]", "华东地区", "4,321（未核实）", "revenue9120.5")
    )
    # An earlier step may have prepared the data, but what was not picked stays out.
    assert CUSTOMERS.cells[0].code in text and "customers431" not in text and "7654" not in text
    text = words_of(export_document(made, report.model_copy(update={"appendix": False}), format), format)
    assert "4,321（未核实）" in text and "print(" not in text and "[2]" not in text


def test_a_number_leads_to_its_step_in_pdf_and_word(tmp_path):
    made = conversation(tmp_path, TOTAL)
    pdf = pypdf.PdfReader(io.BytesIO(export(made, "pdf").content))
    targets = {pdf.named_destinations[link.get_object()["/Dest"]].page for link in pdf.pages[0].annotations}
    assert targets == {pdf.pages[1].indirect_reference} and "Step 1" in pdf.pages[1].extract_text()
    assert pdf.metadata.title == TOTAL.question and "2 / 2" in pdf.pages[1].extract_text()
    word = docx.Document(io.BytesIO(export(made, "word").content))
    assert set(word.element.xpath("//w:hyperlink/@w:anchor")) == set(
        word.element.xpath("//w:bookmarkStart/@w:name")
    )
    assert word.element.xpath("//w:hyperlink//w:t/text()") == ["$9,120.50", "1"]
    assert [each.style.name for each in word.paragraphs[:4]] == ["Title", "Subtitle", "Normal", "Heading 1"]
    assert "PAGE" in word.sections[0].footer._element.xml


def test_a_long_wide_table_is_whole_with_its_heading_on_every_page(tmp_path):
    columns = ["product", "year", "order_id", *(f"month {n}" for n in range(14))]
    rows = [[f"item {n}", 2025, 50_000 + n, *(n * 1000 + m + 0.126 for m in range(14))] for n in range(1, 81)]
    shown = table_cell(columns, rows, total=900)
    made = conversation(tmp_path, Turn(question="Show.", steps=(shown,)))
    report = Report(blocks=[TableBlock(cell=shown.number, item=0)], appendix=False)
    with pdfplumber.open(io.BytesIO(export_document(made, report, "pdf"))) as pdf:
        assert len(pdf.pages) > 2 and all("product" in page.extract_text() for page in pdf.pages)
        words = [word for page in pdf.pages for word in page.extract_words()]
    right = {word["text"]: round(word["x1"]) for word in words}
    assert right["1,013.13"] == right["80,013.13"] and max(right.values()) <= 536
    assert {"2025", "50001", "900"} <= right.keys()
    tables = docx.Document(io.BytesIO(export_document(made, report, "word"))).tables
    assert [len(table.rows) for table in tables] == [81, 81]
    assert all(table._element.xpath("w:tr[1]//w:tblHeader") for table in tables)
    assert [table.cell(80, 0).text for table in tables] == ["item 80"] * 2
    assert tables[1].rows[80].cells[-1].text == "80,013.13"


@pytest.mark.parametrize("format", FORMATS)
def test_text_stays_text(tmp_path, listener, format):
    (secret := tmp_path / "secret.txt").write_text("the-secret")
    code = f'#read("{secret}")'
    assert b"svg" in typst.compile(code.encode(), root="/", format="svg")  # As markup, it reads the file.
    text = f"{code} #panic() ]] $x$ @a <w:b/> &amp; \uffff {attack(listener.url)[:150]}"
    made = hostile(tmp_path, listener.url)
    shown = table_cell([text, "n"], [[text, 1]])
    made = conversation(tmp_path, *made.turns, Turn(question="", steps=(shown,)), inputs=made.inputs)
    blocks = [each.block for each in draft_of(made).choices]
    nested = "".join(f"{'  ' * depth}- deep\n" for depth in range(8))
    blocks.append(
        TextBlock(heading=text[:300], text=f"{text}\n\n{nested}\n```\n{text}\n```\n\n{'long' * 200}")
    )
    content = export_document(made, Report(title=text[:300], blocks=blocks), format)
    assert words_of(content, format).count("#panic()") >= 6 and "the-secret" not in words_of(content, format)
    if format == "html":
        assert Page(content).names.isdisjoint({"script", "iframe", "link"})
        assert all(
            each.startswith(("#", "data:")) for name in ("href", "src") for each in Page(content).values(name)
        )
    elif format == "word":
        parts = docx.Document(io.BytesIO(content)).part.rels.values()
        assert not any(each.is_external for each in parts)
    else:
        with pdfplumber.open(io.BytesIO(content)) as pdf:
            assert not pdf.hyperlinks and max(char["x1"] for char in pdf.chars) < 545
    assert not listener.asked


@pytest.mark.parametrize("format", ["pdf", "word"])
def test_pictures_are_drawn_anew_within_bounds_and_read_no_file(tmp_path, listener, format):
    (private := tmp_path / "private.png").write_bytes(encoded("PNG", colour="blue"))

    def drawing(address):
        image = f'<image href="{address}" width="60" height="40"/>'
        return f'<svg xmlns="http://www.w3.org/2000/svg" width="60" height="40">{image}</svg>'.encode()

    header = b"IHDR" + struct.pack(">IIBBBBB", 50_000, 50_000, 8, 6, 0, 0, 0)
    bad = {
        "bomb.png": PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:],
        "cut.png": encoded("PNG")[:60],
        "text.jpg": b"no picture",
    }
    good = {
        "large.png": encoded("PNG", (4000, 1000)) + b"trailing bytes",
        "misnamed.png": encoded("JPEG", (61, 40)),
        "a.gif": encoded("GIF", (62, 40)),
        "a.webp": encoded("WEBP", (40, 80)),
        "control.svg": drawing(f"data:image/png;base64,{base64.b64encode(private.read_bytes()).decode()}"),
        "file.svg": drawing(private),
        "up.svg": drawing(f"../../../../../../../..{private}"),
        "web.svg": drawing(f"{listener.url}/svg"),
    }
    files = tuple(stored(tmp_path, name, content) for name, content in (bad | good).items())
    made = conversation(tmp_path, Turn(question="Plot.", answer=answer("Here."), files=files))
    content = export(made, format).content
    assert all(f"{name}cannotbeshown" in words_of(content, format) for name in bad)
    pictures = pictures_in(content, format)
    assert {(2000, 500), (61, 40), (62, 40), (1000, 2000)} <= {each.size for each in pictures}
    assert sum(each.convert("RGB").getpixel((30, 20)) == (0, 0, 255) for each in pictures) == 1
    blue = Report(blocks=[ChartBlock(turn=0, name=name) for name in ("file.svg", "up.svg")])
    pictures = pictures_in(export_document(made, blue, format), format)
    assert all(each.convert("RGB").getpixel((30, 20)) != (0, 0, 255) for each in pictures)
    assert not listener.asked


def plotted(folder):
    figure = {
        "data": [{"type": "bar", "x": ["East", "West"], "y": [1200.5, 80]}],
        "layout": {"title": {"text": "Sales"}},
    }
    bundle = {PLOTLY_TYPE: figure, "text/plain": "Bar chart"}
    files = (stored(folder, "figure-1.plotly.json", plotly_file(bundle)),)
    return conversation(
        folder,
        Turn(question="Plot.", steps=(cell("fig", displays=(bundle,)),), answer=answer("Here."), files=files),
    )


@pytest.mark.parametrize("format", ["pdf", "word"])
def test_on_paper_an_interactive_chart_is_the_given_picture_or_its_data(tmp_path, format):
    made = plotted(tmp_path)
    content = export_document(made, draft(made), format, {"chart/0/figure-1.plotly.json": encoded("PNG")})
    assert [each.size for each in pictures_in(content, format)] == [(60, 40)]
    assert "East" not in words_of(content, format)
    content = export_document(made, draft(made), format, {"chart/0/figure-1.plotly.json": b"broken"})
    assert "East1,200.5West80.0" in words_of(content, format) and not pictures_in(content, format)


def test_markdown_gives_the_data_of_an_interactive_chart(tmp_path):
    exported = export(plotted(tmp_path), "markdown")
    assert list(exported.files) == ["1-figure-1.plotly.json"]
    assert "| East | 1200.5 |" in exported.content.decode() and "![" not in exported.content.decode()


def test_paper_that_cannot_be_written_names_the_fix(tmp_path, monkeypatch):
    made = conversation(tmp_path, TOTAL)
    monkeypatch.setattr(paper, "MAX_SECONDS", 0.001)
    with pytest.raises(UsageError, match="Leave out its largest pictures"):
        export(made, "pdf")
    monkeypatch.setattr(paper, "_MODULES", ("not_installed",))
    with pytest.raises(UsageError, match=r"pip install 'fumehood\[report\]'"):
        export(made, "word")


def test_the_frozen_report_opens(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "records" / "report", tmp_path / "0123456789ab")
    made = ConversationStore(tmp_path).load("0123456789ab")
    assert [block.type for block in read_report(made).blocks] == [
        "text",
        "answer",
        "chart",
        "table",
        "answer",
    ]
    text = words_of(export(made, document=True).content, "html")
    assert all(
        each in text
        for each in ("Marchreview", "Revenuecameto$8,400.25.[1]", "东区5,000.25", "Figure1Byregion")
    )
    file = made.folder / "report" / "report.json"
    file.write_text(json.dumps(json.loads(file.read_text("utf-8")) | {"version": 2}))
    with pytest.raises(UsageError, match="Upgrade fumehood"):
        export(made, "pdf")
