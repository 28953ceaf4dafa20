"""Sharing in Chromium: a report alone, a conversation to read or to copy, and unsharing."""

import io

from playwright.sync_api import expect
from pypdf import PdfReader

from conversing import Talk
from fumehood.models.scripted import Reply
from server.page.visiting import HOSTILE, look, project_of

CELL = """\
import pandas as pd
private = pd.DataFrame({"region": ["East", "West"], "revenue": [70, 53]}).eval("revenue = revenue * 10")
private.plot.bar(x="region").figure.savefig("regions.png")
private"""


def test_a_conversation_is_shared_in_each_way_and_unshared(visit, model):
    ann, bob = visit().enter(), visit().enter()
    project, _ = project_of(ann, HOSTILE, viewer=bob)
    talk = Talk(
        ann.client, model, ann.client.post("/v1/conversations", json={"project": project}).json()["id"]
    )
    talk.ask(Reply(code=CELL), Reply(text="East made 700."), question=f"Who leads? {HOSTILE}")
    ann.page.goto(f"{ann.server.url}/#c={talk.id}")
    ann.page.reload()
    ann.button("Share").click()
    dialog = ann.page.get_by_role("dialog")
    holders, link = dialog.get_by_role("listitem"), dialog.get_by_role("textbox", name="Link").input_value()

    def share(grant, person=None):
        dialog.get_by_role("combobox", name="With").select_option("" if person else project)
        if person:
            dialog.get_by_label("Their name").fill(person)
        dialog.get_by_label("They can").select_option(grant)
        dialog.get_by_role("button", name="Share", exact=True).click()

    expect(dialog).to_contain_text("Only you can see it.")
    share("report", "nobody")
    expect(dialog.locator(".notice.danger")).to_contain_text("nobody")
    share("report", bob.name)
    expect(holders).to_have_text([f"{bob.name}Read only the report"])

    page = bob.page
    page.goto(f"{bob.server.url}/#shared")
    expect(page.get_by_role("link", name="report only")).to_contain_text(HOSTILE)
    look(bob, "shared-list")
    page.get_by_role("link", name="report only").click()
    expect(page.locator(".proof")).to_contain_text("East made 700")
    expect(page.locator(".proof img[src^='blob:']")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text("private")
    expect(page.locator("main").get_by_role("textbox")).to_have_count(0)
    look(bob, "shared-report")
    _, pdf = bob.download(bob.button("Download PDF"))
    assert "East made 700" in PdfReader(io.BytesIO(pdf)).pages[0].extract_text()

    share("continue")
    expect(holders.filter(has_text=f"Everyone in {HOSTILE}")).to_contain_text("continue in a copy")
    look(ann, "share")
    page.goto(f"{bob.server.url}/#p={project}")
    page.get_by_role("link", name="to read or copy").click()
    bob.button("Sort and filter").click()
    expect(page.locator(".grid")).to_contain_text("530")
    page.keyboard.press("Escape")
    bob.button("Report").click()
    expect(page.get_by_role("dialog")).to_contain_text("East made 700")
    expect(page.get_by_role("dialog").get_by_role("textbox")).to_have_count(0)
    look(bob, "shared-report-dialog")
    page.keyboard.press("Escape")
    bob.button("Continue as a copy").click()
    bob.ask("And both?", Reply(code="print(private.revenue.sum())"), Reply(text="Both made 1,230."))
    expect(page.locator(".answer").last.get_by_role("button", name="1,230")).to_be_visible()
    assert len(talk.turns) == 1
    copy = page.url

    for left in (1, 0):
        holders.first.get_by_role("button", name="Stop sharing").click()
        expect(holders).to_have_count(left)
    page.goto(link)
    expect(page.get_by_text("This conversation is not here.")).to_be_visible()
    page.goto(copy)
    expect(page.locator(".answer")).to_have_count(2)
