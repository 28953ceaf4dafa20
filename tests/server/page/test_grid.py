"""The grid and the previews, as a person uses them."""

from playwright.sync_api import expect

from fumehood.models.scripted import Reply
from server.page.visiting import DONE, PHONE

MILLION = """\
import numpy as np, pandas as pd
n = np.arange(1_000_000)
pd.DataFrame({"n": n, "地区": np.array(["北", "<b>南</b>", "=cmd"])[n % 3], "share": n / 3})"""
ANSWER = "Sales:\n\n| Region | Sales |\n|---|---|\n| North | $9,500 |\n| South | $1.2M |\n| West | $10,000 |"
FILES = """\
import docx, pandas as pd, pptx
from PIL import Image
from pptx.chart.data import CategoryChartData
from reportlab.pdfgen.canvas import Canvas
with pd.ExcelWriter("book.xlsx") as book:
    pd.DataFrame({"a": [2, 1]}).to_excel(book, sheet_name="一月", index=False)
    pd.DataFrame({"b": ["x", "y"]}).to_excel(book, sheet_name="Feb", index=False)
Image.new("RGB", (240, 90), "teal").save("/tmp/a.png")
word = docx.Document()
word.add_heading("月度回顾"); word.add_picture("/tmp/a.png"); word.add_paragraph("<script>alert(1)</script>")
word.add_table(2, 2).cell(1, 1).text = "42"; word.add_paragraph("Last", "List Bullet"); word.save("a.docx")
deck = pptx.Presentation()
for title in ("First", "Second"):
    slide = deck.slides.add_slide(deck.slide_layouts[5]); slide.shapes.title.text = title
data = CategoryChartData(); data.categories = ["North"]; data.add_series("Sales", [12.5])
slide.shapes.add_chart(51, 0, 0, 10**6, 10**6, data)
slide.shapes.add_picture("/tmp/a.png", 0, 10**6); deck.save("a.pptx")
pdf = Canvas("a.pdf")
for page in range(1, 9):
    pdf.drawString(72, 720, f"Leaf {page}"); pdf.showPage()
pdf.save()
open("a.md", "w", encoding="gbk").write("# 销售报告\\n\\n本月的销售额比上个月**增长**了很多。")
open("a.html", "w").write("<script>alert(1)</script>")
open("bad.pdf", "w").write("%PDF-1.7 and no more")
open("a.plotly.json", "w").write('{"data": [{"type": "bar", "x": ["North"], "y": [1]}]}')
open("a.bin", "wb").write(bytes(3))"""


def row_of(page, number):
    return page.locator(f"[role=grid] [aria-rowindex='{number + 1}'] [role=gridcell]")


def test_a_million_rows_scroll_sort_filter_copy_and_download(visit):
    person = visit(permissions=["clipboard-read", "clipboard-write"]).enter()
    page = person.page
    person.ask("Show it.", Reply(code=MILLION), DONE)
    person.button("Sort and filter").click()
    size, grid = page.locator(".grid .size"), page.get_by_role("grid")
    expect(size).to_have_text("1,000,000 rows")
    expect(row_of(page, 2)).to_have_text(["1", "<b>南</b>", "0.333333"])
    grid.evaluate("grid => grid.scrollTop = grid.scrollHeight")
    expect(row_of(page, 1_000_000).first).to_have_text("999999")
    expect(row_of(page, 1_000_000).first).to_be_in_viewport(ratio=0.9)
    assert grid.get_by_role("row").count() < 50

    person.tab_to(grid)
    for key in ("Control+Home", "ArrowDown", "End"):
        page.keyboard.press(key)
    expect(page.locator(".grid .value")).to_have_text("0.3333333333333333")
    for key in ("Enter", "Enter"):
        page.keyboard.press(key)
    expect(grid.get_by_role("columnheader", name="share")).to_have_attribute("aria-sort", "descending")
    expect(row_of(page, 1).first).to_have_text("999999")

    page.get_by_label("Filter n").fill(">lots")
    expect(page.locator(".grid .notice")).to_contain_text("holds numbers")
    expect(row_of(page, 1).first).to_be_hidden()
    page.get_by_label("Filter n").fill("3..8")
    page.get_by_label("Search all columns").fill("CMD")
    expect(size).to_have_text("2 of 1,000,000 rows")
    _, content = person.download(person.button("Save these rows as CSV"))
    assert content.decode() == f"\ufeffn,地区,share\r\n8,'=cmd,{8 / 3}\r\n5,'=cmd,{5 / 3}\r\n"
    person.button("Copy these rows").click()
    expect(page.locator("#announcer")).to_contain_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").split()[:5] == ["n", "地区", "share", "8", "'=cmd"]
    person.button("Clear").click()
    expect(size).to_have_text("1,000,000 rows")


def test_a_table_in_an_answer_sorts_by_its_amounts_on_a_phone(visit):
    person = visit(**PHONE).enter()
    person.ask("Sales?", Reply(text=ANSWER), Reply(text=ANSWER), Reply(text=ANSWER))
    person.button("Sort and filter").click()
    person.button("Sales").click()
    amounts = person.page.locator("[role=gridcell][aria-colindex='3']")
    expect(amounts).to_have_text(["$9,500", "$10,000", "$1.2M"])
    assert person.overflows() == []


def test_each_kind_of_file_is_previewed_and_can_be_downloaded(visit):
    person = visit().enter()
    page, dialog = person.page, person.page.locator("dialog")
    person.attach("a.svg", b'<svg xmlns="http://www.w3.org/2000/svg" width="70" height="9"/>')
    person.ask("Make them.", Reply(code=FILES), DONE)

    def preview(name):
        page.keyboard.press("Escape")
        page.locator(".turn .chip", has_text=name).click()
        return dialog.locator(".paper > *")

    preview("book.xlsx")
    expect(dialog.get_by_role("gridcell")).to_have_text(["2", "1"])
    person.button("Feb").click()
    expect(dialog.get_by_role("gridcell")).to_have_text(["x", "y"])
    assert person.download(person.button("Download"))[0] == "book.xlsx"

    expect(preview("a.docx")).to_have_text(["月度回顾", "", "<script>alert(1)</script>", "42", "Last"])
    expect(dialog).to_contain_text("simplified preview")
    assert dialog.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 240
    expect(preview("a.pptx")).to_contain_text(["First", "Second", "A chart", "North12.5", ""])
    expect(dialog).to_contain_text("Slide 2 of 2")

    expect(preview("a.pdf").first).to_have_attribute("alt", "Leaf 1")
    expect(dialog.get_by_alt_text("Leaf 2")).to_be_attached()
    expect(dialog.get_by_alt_text("Leaf 4")).to_have_count(0)
    dialog.get_by_alt_text("Leaf 2").evaluate("image => image.scrollIntoView(false)")
    expect(dialog.get_by_alt_text("Leaf 3")).to_be_attached()

    expect(preview("a.md").locator("strong")).to_have_text("增长")
    expect(preview("a.html")).to_have_text(["<script>alert(1)</script>"])
    preview("a.svg")
    expect(dialog.locator("img[src^='data:']")).to_have_js_property("naturalWidth", 70)
    page.keyboard.press("Escape")
    person.button("Files").click()
    dialog.locator(".chip", has_text="a.plotly.json").click()
    expect(dialog.frame_locator("iframe").get_by_text("North")).to_be_visible()
    page.keyboard.press("Escape")
    preview("bad.pdf")
    expect(dialog).to_contain_text("This file cannot be shown")
    preview("a.bin")
    assert person.download(person.button("Download")) == ("a.bin", bytes(3))
    assert len(page.context.pages) == 1
