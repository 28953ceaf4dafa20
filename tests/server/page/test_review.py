"""A whole monthly review in Chromium, as docs/guide/review.md tells it.

With PICTURES set to a folder, it saves each screen there (light, dark and on a phone) and each exported file.
"""

import contextlib
import io
import os
import sqlite3
import threading
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from docx import Document
from playwright.sync_api import expect
from pypdf import PdfReader

from fumehood.models.scripted import Reply
from fumehood_sandbox.guest.guides import GUIDES
from server.page.visiting import DESK, SALES, look

TARGETS = {"East": 12_000, "North": 6_000, "South": 6_500, "West": 7_000}

ORDERS = pd.read_csv(SALES, parse_dates=["date"]).query("date >= '2025-10-01'").reset_index(drop=True)
ORDERS["status"] = ["refunded" if row % 9 == 0 else "paid" for row in ORDERS.index]
PAID = ORDERS[ORDERS.status == "paid"]

LOAD = """\
orders = load_table("orders.xlsx")
targets = tools.sql_query("SELECT region, target FROM targets").set_index("region")
def against_target(rows):
    return targets.join(rows.groupby("region").revenue.sum().round())
against_target(orders[orders.date.dt.month == 12])"""
CORRECTED = """\
paid = orders[orders.status == "paid"]
month = paid[paid.date.dt.month == 12]
against_target(month)"""
SECOND_WAY = """\
import duckdb
duckdb.sql("select region, round(sum(revenue)) as revenue from orders "
           "where status = 'paid' and month(date) = 12 group by 1 order by 1").df()"""
CHART = """\
import plotly.express as px
monthly = paid.groupby([paid.date.dt.strftime("%b"), "region"], sort=False).revenue.sum().reset_index()
px.bar(monthly, x="region", y="revenue", color="date", barmode="group", title="Revenue by month").show()"""
TABLE = 'table = month.rename(columns={"region": "Region", "revenue": "Revenue"})\n'


def east(rows, month):
    return f"{rows[(rows.date.dt.month == month) & (rows.region == 'East')].revenue.sum():,.0f}"


def following(guide):
    """Return the cell of a model that follows a guide to the letter."""
    return Reply(code=TABLE + GUIDES[guide].split("```python\n")[1].partition("```")[0])


def workbook():
    content = io.BytesIO()
    with pd.ExcelWriter(content, engine="xlsxwriter", datetime_format="yyyy-mm-dd") as writer:
        ORDERS.to_excel(writer, sheet_name="Orders", startrow=2, index=False)
        writer.sheets["Orders"].write("A1", "Orders of the fourth quarter")
    return content.getvalue()


@pytest.fixture(scope="module")
def server(make_server, model, tmp_path_factory):
    path = tmp_path_factory.mktemp("database") / "plan.db"
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE targets (region TEXT, target INTEGER)")
        database.executemany("INSERT INTO targets VALUES (?, ?)", TARGETS.items())
    sections = {"tools": {"allow": ["sql_*"]}, "databases": {"plan": {"url": str(path)}}}
    with make_server(model=model.section, **sections) as server:
        yield server


def kept(name, content):
    if folder := os.environ.get("PICTURES"):
        (Path(folder) / name).write_bytes(content)
    return io.BytesIO(content)


def text_of(pdf):
    return " ".join(page.extract_text() for page in PdfReader(pdf).pages)


@pytest.mark.timeout(900)
def test_a_monthly_review(visit):
    person = visit(viewport=DESK).enter()
    page, script = person.page, person.model.script
    dialog, last = page.get_by_role("dialog").last, page.locator(".turn").last
    retracted, december, november = east(ORDERS, 12), east(PAID, 12), east(PAID, 11)

    # A workbook and a database.
    person.attach("orders.xlsx", workbook())
    expect(page.locator(".ideas button", has_text="revenue").first).to_be_visible()
    look(person, "attach")
    first = Reply(text=f"East led in December, with **{retracted}** against a target of 12,000.")
    person.ask("How did each region do against its target in December?", Reply(code=LOAD), first)
    expect(person.button(retracted)).to_be_visible()

    # A corrected assumption, and a check of the new answer.
    corrected = Reply(
        text=f"Without refunds, East made **{december}** in December, against a target of 12,000."
    )
    person.ask("Refunded orders are not revenue. Leave them out.", Reply(code=CORRECTED), corrected)
    script.extend([Reply(code=SECOND_WAY), Reply(text=f"East made {december} in December.")])
    person.button("Check this answer").click()
    expect(page.locator(".turn .check h3")).to_have_text("A second attempt agrees.")
    look(person, "check")

    # An edited cell, with no model.
    page.locator(".step[data-number='2'] summary").click()
    person.button("Edit and run").click()
    page.locator(".editor textarea").fill(CORRECTED.replace("12", "11"))
    look(person, "edit")
    person.button("Run").click()
    expect(page.locator("[data-author=user] tbody tr").first).to_contain_text(november.replace(",", ""))
    look(person, "edited")

    # A branch from before the edit, in which `month` is December again, as the PDF will show.
    page.get_by_role("button", name="Branch from here").nth(1).click()
    expect(page.locator(".branched")).to_be_visible()
    expect(page.locator(".turn")).to_have_count(2)

    # A reload in mid-question.
    reloaded, shown = (
        threading.Event(),
        Reply(text="East grew in each month. The table has every paid order."),
    )
    person.send(
        "Chart the quarter, and list the paid orders.", Reply(code=CHART), reloaded, Reply(code="paid"), shown
    )
    expect(last.locator(".step[data-number='3']")).to_have_attribute("data-status", "ok")
    page.reload()
    expect(last.locator(".step[data-number='3']")).to_have_attribute("data-status", "ok")
    expect(person.button("Stop")).to_be_visible()
    reloaded.set()
    expect(page.locator(".answer")).to_have_count(3)
    expect(last.locator(".step[data-status=ok]")).to_have_count(2)

    # An interactive chart.
    chart = last.locator("figure.chart iframe").content_frame
    expect(chart.locator(".bars .point")).to_have_count(12)
    chart.locator(".legendtoggle").first.click()
    expect(chart.locator(".bars .point")).to_have_count(8)
    chart.locator(".legendtoggle").first.click()
    expect(chart.locator(".bars .point")).to_have_count(12)
    look(person, "chart")

    # A sorted table, of which the page shows ten rows.
    last.get_by_role("button", name="Sort and filter").click()
    expect(dialog).to_contain_text(f"{len(PAID)} rows")
    header = dialog.get_by_role("columnheader", name="revenue")
    for order, row in [("ascending", PAID.revenue.idxmin()), ("descending", PAID.revenue.idxmax())]:
        header.get_by_role("button").click()
        expect(header).to_have_attribute("aria-sort", order)
        expect(dialog.get_by_role("row").nth(1)).to_contain_text(PAID.order_id[row])
    look(person, "grid")
    page.keyboard.press("Escape")

    # Slides and a PDF, made by following the guides.
    reading = Reply(code="guide('slides'); guide('pdf')")
    made = Reply(text="Here are [the slides](review.pptx) and [the PDF](review.pdf).")
    person.ask("Make slides and a PDF for December.", reading, following("slides"), following("pdf"), made)
    last.get_by_role("button", name="the slides").click()
    expect(dialog).to_contain_text("East leads")
    look(person, "slides")
    with zipfile.ZipFile(kept(*person.download_previewed())) as slides:
        assert b"East leads" in slides.read("ppt/slides/slide3.xml")
    last.get_by_role("button", name="the PDF").click()
    expect(dialog.locator("img").first).to_be_visible()
    look(person, "pdf")
    assert december in text_of(kept(*person.download_previewed()))

    # The report leaves out what was retracted, and checks the words that are typed into it.
    person.button("Report").click()
    dialog.get_by_label("Title", exact=True).fill("December review")
    words = dialog.get_by_label("Words, in Markdown").first
    expect(words).to_have_value(corrected.text)
    words.fill("East made 98,765 in December.")
    expect(dialog).to_contain_text("No output supports 98,765.")
    words.fill(f"East made **{december}** in December, against a target of 12,000. 退款不计入收入。")
    expect(dialog).not_to_contain_text("No output supports")
    look(person, "report")
    pdf, word, html = (
        kept(*person.download(person.button(f"Download {name}"))) for name in ("PDF", "Word", "HTML")
    )
    word_text = " ".join(paragraph.text for paragraph in Document(word).paragraphs)
    for text in (text_of(pdf), word_text, html.read().decode()):
        assert "December review" in text and december in text and "退款不计入收入" in text
        assert "East led in December" not in text
    assert len(PdfReader(pdf).pages[0].images) == 1
    assert b"East led in December" in person.download(person.button("Full transcript"))[1]
