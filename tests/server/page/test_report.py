"""Tests the editor of a report, in a browser."""

import io

import docx
import pypdf
from playwright.sync_api import expect

from fumehood.models.scripted import Reply
from server.page.visiting import PHONE

CHART = """import plotly.graph_objects as go
print('revenue', 8000 + 400.25)
go.Figure(go.Bar(x=['East', 'West'], y=[5000.25, 3400])).show()"""


def asked(visit, **options):
    person = visit(**options).enter()
    person.ask(
        "What was revenue?",
        Reply(code="print('revenue', 9000 + 120.5)"),
        Reply(text="Revenue was $9,120.50."),
    )
    return person


def opened(page):
    page.locator(".bar button:has(.icon-report)").click()
    expect(page.locator(".proof header")).to_be_attached()
    return page.locator("dialog.report")


def saved(person):
    [summary] = person.client.get("/v1/conversations").json()["conversations"]
    return person.client.get(f"/v1/conversations/{summary['id']}/report").json()["report"]


def test_a_report_is_put_together_checked_and_downloaded(visit, tmp_path):
    person = asked(visit)
    person.ask("Actually, leave out refunds.", Reply(code=CHART), Reply(text="Revenue came to $8,400.25."))
    page, editor = person.page, opened(person.page)
    proof = editor.locator(".proof")
    expect(proof.locator(".interactive")).to_have_attribute("data-state", "drawn")
    expect(proof).not_to_contain_text("9,120")
    expect(editor.locator(".choices button")).to_contain_text("corrected later")
    frame = proof.locator("iframe").element_handle()

    editor.get_by_label("Title").fill("March <b>review</b>")
    editor.get_by_label("Caption").fill("By region")
    editor.get_by_label("Words, in Markdown").fill("Revenue came to **$8,500**.")
    expect(proof.locator("mark")).to_have_text("$8,500 (unverified)")
    expect(editor.locator(".block .warning")).to_have_text("No output supports $8,500.")
    person.button("Restore the answer's words").click()
    expect(proof.locator("mark")).to_have_count(0)
    assert frame.evaluate("frame => frame.isConnected")  # Typing does not draw the chart again.
    proof.get_by_role("button", name="$8,400.25").click()
    expect(proof.get_by_role("heading", name="Step 2")).to_be_focused()

    person.button("Add text").click()
    page.keyboard.type("Summary\tCosts were $777.")
    editor.get_by_role("button", name="Move up").last.focus()
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    editor.get_by_role("button", name="Take out of the report").last.click()
    person.button("Undo").click()
    expect(editor.locator(".saving")).to_have_text("Saved")
    assert [block["type"] for block in saved(person)["blocks"]] == ["text", "answer", "chart"]
    expect(proof.locator("h3, h4").first).to_have_text("March <b>review</b>")

    name, content = person.download(person.button("Download PDF"))
    first = pypdf.PdfReader(io.BytesIO(content)).pages[0]
    assert name == "March b review b.pdf" and "$777 (unverified)" in first.extract_text() and first.images
    editor.get_by_label("Add the sources and the code").uncheck()
    word = docx.Document(io.BytesIO(person.download(person.button("Download Word"))[1]))
    assert len(word.inline_shapes) == 1 and not any("print(" in each.text for each in word.paragraphs)
    for control in ("Download HTML", "Full transcript"):
        (file := tmp_path / f"{control}.html").write_bytes(person.download(person.button(control))[1])
        offline = page.context.new_page()
        offline.goto(file.as_uri())
        offline.locator(".interactive").scroll_into_view_if_needed()
        expect(offline.frame_locator("iframe").locator(".bars .point")).to_have_count(2)
        assert ("9,120.50" in offline.inner_text("body")) == (control == "Full transcript")
        offline.close()


def test_two_tabs_do_not_overwrite_each_other(visit):
    person = asked(visit)
    other = person.page.context.new_page()
    other.goto(person.page.url)
    mine, theirs = opened(person.page), opened(other)
    theirs.get_by_label("Title").fill("Theirs")
    expect(theirs.locator(".saving")).to_have_text("Saved")
    mine.get_by_label("Title").fill("Mine")
    person.page.keyboard.press("Escape")
    person.button("Back to the report").click()
    expect(mine.locator(".problem")).to_contain_text("changed elsewhere")
    assert saved(person)["title"] == "Theirs"
    person.button("Keep this one").click()
    expect(mine.locator(".saving")).to_have_text("Saved")
    theirs.get_by_label("Title").fill("Theirs again")
    theirs.get_by_role("button", name="Load the other").click()
    expect(theirs.get_by_label("Title")).to_have_value("Mine")
    assert saved(person)["title"] == "Mine"


def test_on_a_phone_in_chinese_a_last_change_is_saved_on_closing(visit):
    person = asked(visit, **PHONE, locale="zh-CN")
    editor = opened(person.page)
    assert person.overflows() == []
    editor.get_by_label("标题", exact=True).fill("三月回顾")
    person.button("预览").click()
    expect(editor.locator(".proof h3")).to_have_text("三月回顾")
    assert person.overflows() == []
    person.button("编辑").click()
    editor.get_by_label("小标题").fill("收入")
    person.button("关闭").click()
    expect(opened(person.page).get_by_label("小标题")).to_have_value("收入")
    person.button("从初稿重新开始").click()
    person.page.locator("dialog.narrow .destructive").click()
    expect(editor.locator(".proof h3")).to_have_text("What was revenue?")
