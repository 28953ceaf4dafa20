"""The guides to well-made files, which a model asks for with `guide("slides")`.

A guide comes as a note of the cell's result, so its numbers are never evidence. Each must fit a small model's
window. The host uses this module too, so it needs no library.
"""

import re
import textwrap

_START = """\
Adapt this to the request, in the user's language. Here `table` has the columns Region, Revenue and Cost. \
Fill every number in from a variable."""

_WORKBOOK = """\
Put the summary first and the data on a sheet of its own. Write derived figures as formulas: their values \
are calculated on saving, and a note names any that fail. Keep to ordinary functions, such as SUMIFS.
```python
import pandas as pd
with pd.ExcelWriter("review.xlsx", engine="xlsxwriter") as writer:
    book = writer.book
    sheet = book.add_worksheet("Summary")
    table.to_excel(writer, sheet_name="Data", index=False)
    head = book.add_format({"bold": True, "font_color": "white", "bg_color": "#1F4E79", "align": "center"})
    money, share = book.add_format({"num_format": "#,##0"}), book.add_format({"num_format": "0.0%"})
    total = book.add_format({"bold": True, "top": 1, "num_format": "#,##0"})
    data = writer.sheets["Data"]
    data.write_row(0, 0, table.columns, head)
    data.set_column("A:A", 20)
    data.set_column("B:C", 14, money)
    data.freeze_panes(1, 0)
    data.autofilter(0, 0, len(table), table.shape[1] - 1)

    names = table.groupby("Region")["Revenue"].sum().sort_values(ascending=False).index
    last = len(names) + 3
    sheet.write("A1", "Revenue by region", book.add_format({"bold": True, "font_size": 14}))
    sheet.write_row("A3", ["Region", "Revenue", "Share"], head)
    for row, name in enumerate(names, 4):
        sheet.write_string(f"A{row}", name)
        sheet.write(f"B{row}", f"=SUMIFS(Data!B:B,Data!A:A,A{row})", money)
        sheet.write(f"C{row}", f"=B{row}/B${last + 1}", share)
    sheet.write_row(f"A{last + 1}", ["Total", f"=SUM(B4:B{last})", ""], total)
    sheet.set_column("A:C", 16)
    sheet.hide_gridlines(2)
    sheet.fit_to_pages(1, 0)
    chart = book.add_chart({"type": "column"})
    chart.add_series({"categories": f"=Summary!A4:A{last}", "values": f"=Summary!B4:B{last}", "gap": 60})
    chart.set_title({"name": "Revenue by region", "name_font": {"size": 12}})
    lines = {"visible": True, "line": {"color": "#E5E5E5"}}
    chart.set_y_axis({"num_format": money.num_format, "major_gridlines": lines})
    chart.set_legend({"none": True})
    sheet.insert_chart("E3", chart)
print(pd.read_excel("review.xlsx", header=2))
```
To change an existing workbook, use openpyxl.load_workbook, and save it under a new name."""

_PICTURE = """\
sums = table.groupby("Region")["Revenue"].sum().sort_values(ascending=False)
fig, ax = plt.subplots(figsize=(6, 2.6), layout="constrained")
ax.bar_label(ax.bar(sums.index, sums, color="#1F4E79"), fmt="{:,.0f}")
ax.set(ylabel="Revenue", yticks=[])
ax.spines[["top", "right", "left"]].set_visible(False)
fig.savefig(picture := io.BytesIO(), dpi=200)
plt.close(fig)
rows = [["Region", "Revenue", "Share"]]
rows += [[name, f"{value:,.0f}", f"{value / sums.sum():.1%}"] for name, value in sums.items()]
finding = f"{sums.index[0]} leads, with {sums.iloc[0] / sums.sum():.1%} of revenue.\""""

_DOCUMENT = f"""\
Lead with the findings, and end with the method and the assumptions. Use styles, never Markdown or blank \
paragraphs. Draw charts with matplotlib.
```python
import io, matplotlib.pyplot as plt
from docx import Document
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.shared import Cm
{_PICTURE}

doc = Document()
page = doc.sections[0]
page.page_width, page.page_height = Cm(21), Cm(29.7)
page.left_margin = page.right_margin = Cm(2.5)
doc.styles["Normal"].font.name = "Calibri"
doc.core_properties.title, doc.core_properties.author = "Revenue review", ""
doc.add_heading(doc.core_properties.title, 0)
doc.add_heading("Findings", 1)
doc.add_paragraph(finding, style="List Bullet")
doc.add_picture(picture, width=Cm(15))
doc.add_paragraph("Revenue by region", style="Caption")
grid = doc.add_table(len(rows), len(rows[0]), style="Medium Shading 1 Accent 1")
grid.rows[0]._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))  # Repeats on each page
for row, texts in zip(grid.rows, rows):
    for column, (cell, text) in enumerate(zip(row.cells, texts)):
        cell.text = text
        if column:
            cell.paragraphs[0].alignment = WD_ALIGN_PARAGRAPH.RIGHT
doc.add_heading("Method", 1)
doc.add_paragraph(f"Revenue is summed over {{len(table):,}} rows.")
doc.save("review.docx")
```"""

_SLIDES = """\
Give each slide one message, stated in a title of one line. Text does not shrink: keep to five short \
bullets, or eight rows of a table. Use native charts, which the user can edit, or a matplotlib picture.
```python
from pptx import Presentation
from pptx.chart.data import CategoryChartData
from pptx.dml.color import RGBColor
from pptx.enum.chart import XL_CHART_TYPE
from pptx.enum.text import PP_ALIGN
from pptx.util import Inches, Pt
deck = Presentation()
deck.slide_width = Inches(13.333)
for layout in (*deck.slide_layouts, deck.slide_master):  # They are made for a narrower slide
    for s in layout.placeholders:
        s.left, s.top, s.width, s.height = s.left * 4 // 3, s.top, s.width * 4 // 3, s.height
area = Inches(0.75), Inches(1.7), Inches(11.8), Inches(5.2)

def add(layout, title, text=""):  # Layouts: 0 cover, 1 bullets, 5 title only
    slide = deck.slides.add_slide(deck.slide_layouts[layout])
    for at, shape in enumerate(slide.placeholders):
        shape.text = text if at else title
        for line in shape.text_frame.paragraphs:
            line.alignment, line.font.bold = PP_ALIGN.LEFT if layout else None, not at
            line.font.size = Pt(22 if at else 30 if layout else 44)
            line.font.color.rgb = RGBColor(64, 64, 64) if at else RGBColor(31, 78, 121)
    return slide.shapes

sums = table.groupby("Region")["Revenue"].sum().sort_values(ascending=False)
add(0, "Revenue review", "Results by region")
add(1, "Findings", f"Revenue was {sums.sum():,.0f}\\n{sums.index[0]} earned the most")
data = CategoryChartData(number_format="#,##0")
data.categories = list(sums.index)
data.add_series("Revenue", sums.tolist())
shapes = add(5, f"{sums.index[0]} leads, with {sums.iloc[0] / sums.sum():.1%} of revenue")
chart = shapes.add_chart(XL_CHART_TYPE.COLUMN_CLUSTERED, *area, data).chart
chart.font.size, chart.has_legend, chart.has_title = Pt(16), False, False
chart.value_axis.visible = chart.value_axis.has_major_gridlines = chart.plots[0].vary_by_categories = False
chart.series[0].data_labels.show_value = True

rows = [["Region", "Revenue"], *([name, f"{value:,.0f}"] for name, value in sums.head(7).items())]
shapes = add(5, f"{sums.index[-1]} earned the least")
grid = shapes.add_table(len(rows), len(rows[0]), *area[:3], Inches(0.45) * len(rows)).table
for row, texts in enumerate(rows):
    for column, text in enumerate(texts):
        grid.cell(row, column).text = text
        grid.cell(row, column).text_frame.paragraphs[0].alignment = PP_ALIGN.RIGHT if column else None
deck.save("review.pptx")
```"""

_PDF = f"""\
Lead with the findings. Use reportlab, and register no font: its own are embedded, and have Chinese. A \
Paragraph takes <b> and <i>, not Markdown, so escape data. Only a Paragraph wraps in a table's cell. Draw \
charts with matplotlib. No other kind of file can be converted to PDF here.
```python
import io, matplotlib.pyplot as plt
from html import escape
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.lib.units import cm
from reportlab.platypus import Image, Paragraph, SimpleDocTemplate, Table
{_PICTURE}

styles = getSampleStyleSheet()
title, heading, body = styles["Title"], styles["Heading2"], styles["BodyText"]
title.textColor = heading.textColor = "#1F4E79"
title.alignment, heading.keepWithNext, body.leading = 0, True, 15
grid = Table(rows, colWidths=[7.5 * cm, 4 * cm, 4 * cm], repeatRows=1, spaceBefore=12, style=[
    ("BACKGROUND", (0, 0), (-1, 0), "#1F4E79"), ("TEXTCOLOR", (0, 0), (-1, 0), "white"),
    ("ALIGN", (1, 0), (-1, -1), "RIGHT"), ("LINEBELOW", (0, 1), (-1, -1), 0.5, "#D9D9D9")])
story = [
    Paragraph("Revenue review", title),
    Paragraph("Findings", heading), Paragraph(escape(finding), body),
    Paragraph("Revenue by region", heading), Image(picture, 15 * cm, 6.5 * cm), grid,
    Paragraph("Method", heading), Paragraph(f"Revenue is summed over {{len(table):,}} rows.", body),
]
def footer(canvas, doc):
    canvas.setFont("Helvetica", 9)
    canvas.drawCentredString(A4[0] / 2, 1.2 * cm, f"Page {{doc.page}}")
pdf = SimpleDocTemplate("review.pdf", pagesize=A4, title="Revenue review", author="")
pdf.build(story, onFirstPage=footer, onLaterPages=footer)
```"""


def _finished(text: str) -> str:
    """Put a guide's code into a function, since a snapshot cannot keep an open document in a variable."""
    advice, code, rest = re.split(r"```(?:python\n)?", text)
    return f"{_START} {advice}```python\ndef make():\n{textwrap.indent(code, '    ')}make()\n```{rest}"


GUIDES = {
    "workbook": _finished(_WORKBOOK),
    "document": _finished(_DOCUMENT),
    "slides": _finished(_SLIDES),
    "pdf": _finished(_PDF),
}
"""The text of each guide, by its topic."""
_OTHER_NAMES = {
    **dict.fromkeys(("excel", "xlsx", "spreadsheet"), "workbook"),
    **dict.fromkeys(("word", "docx"), "document"),
    **dict.fromkeys(("powerpoint", "pptx", "ppt", "presentation"), "slides"),
}
_CALL = re.compile(r"""\bguide\(\s*(?:topic\s*=\s*)?["'](\w{1,20})["']""")


def find(topic: str) -> str | None:
    """Return the guide to a topic, which may also be named by its program or its extension."""
    return GUIDES.get(_OTHER_NAMES.get(topic.lower(), topic.lower()))


def asked_for(code: str) -> list[str]:
    """Return the guides that a cell's code names, for a model that may read nothing from the sandbox."""
    return list(dict.fromkeys(filter(None, map(find, _CALL.findall(code)))))


def is_guide(note: str) -> bool:
    """Return whether a result's note holds a guide."""
    return _START in note


def abridged(note: str) -> str:
    """Return a result's note for a person, with each guide's name in place of its text."""
    for topic, text in GUIDES.items():
        note = note.replace(text, f'The model read the guide "{topic}".')
    return note
