"""Saved analyses in Chromium: the review of a draft, runs, a repair and schedules."""

import hashlib
import re
import threading

import pytest
from playwright.sync_api import expect

from analysing import (
    ANSWERING,
    DECEMBER,
    DRAFT,
    NOVEMBER,
    REPORT,
    SCRIPT,
    answered,
    draft_reply,
    save_analysis,
)
from fumehood.analyses.drafting import MAX_ATTEMPTS
from fumehood.models.scripted import Reply
from server.page.visiting import HOSTILE, look, project_of
from support import eventually

WITH_FILES = f"""{SCRIPT}
by_region = rows.groupby("region")["amount"].sum()
by_region.to_csv("regions.csv")
by_region.plot.bar().figure.savefig("regions.png")
display(rows)"""


@pytest.fixture(scope="module")
def server(make_server, model):
    with make_server(model=model.section, server={"quotas": {"rate": "10000/minute"}}) as server:
        yield server


def go(person, address):
    person.page.goto(f"{person.server.url}/#{address}")
    return person.page


def run(person, month=None, upload=None):
    """Fill in the form, run it, and return the new result."""
    page = person.page
    if upload:
        file = {"name": "export.csv", "mimeType": "text/csv", "buffer": upload}
        page.set_input_files(".running input[type=file]", file)
        expect(page.locator(".running")).to_contain_text("sales.csv is now at version")
    if month:
        page.get_by_label("Month").fill(month)
    person.button("Run").click()
    expect(page.locator(".run")).to_be_visible()
    return page.locator(".result")


def test_a_draft_is_found_again_mended_saved_and_run(visit, model):
    ann = visit().enter()
    project, path = project_of(ann)
    page = go(ann, f"c={answered(ann.client, model).id}")
    page.reload()
    writing = threading.Event()
    wrong = draft_reply(WITH_FILES.replace('["refund"] == 0', '["refund"] >= 0'), REPORT + "\n\n{by_region}")
    model.script.extend([writing, *[wrong] * MAX_ATTEMPTS])
    ann.button("Save as analysis").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Instructions").fill("Add a chart.")
    look(ann, "draft-start")
    ann.button("Draft it").click()
    expect(dialog).to_contain_text("The model writes the script")
    look(ann, "draft-working")

    page.reload()
    ann.button("Save as analysis").click()
    expect(dialog).to_contain_text("The model writes the script")
    writing.set()
    expect(dialog.get_by_role("row", name="1,250.50")).to_contain_text("not found")
    assert "Add a chart." in str(model.requests[-1])
    expect(ann.button("Save")).to_be_disabled()
    look(ann, "draft-wrong")

    ann.button("Edit").click()
    script = dialog.get_by_role("textbox", name="Script")
    script.fill("revenue = (")
    ann.button("Prove again").click()
    expect(dialog.locator(".notice.danger")).to_be_visible()
    script.fill(WITH_FILES)
    dialog.get_by_label("Label").fill(f"Month {HOSTILE}")
    look(ann, "draft-edit")
    page.keyboard.press("Escape")
    go(ann, f"p={project}/analyses").get_by_role("button", name="Did not reproduce").click()
    expect(script).to_have_value(WITH_FILES)
    ann.button("Prove again").click()
    expect(dialog.locator(".reads")).to_contain_text("Revenue in 2025-11 was 1,250.50, from 3 orders.")
    expect(dialog).to_contain_text("Saving adds sales.csv to the project’s library.")
    look(ann, "draft-proved")
    dialog.get_by_label("Name").fill(HOSTILE)
    ann.button("Save").click()

    expect(page.get_by_role("heading", name=HOSTILE)).to_be_visible()
    expect(page.get_by_label(f"Month {HOSTILE}")).to_have_attribute("type", "month")
    result = run(ann, "2025-12", DECEMBER)
    expect(result).to_be_focused()
    expect(result).to_contain_text("Revenue in 2025-12 was 2,040.25, from 4 orders.")
    expect(result.get_by_role("row", name="revenue")).to_have_text(re.compile(r"1,250.5.*2,040.25.*\+789.75"))
    expect(result).to_contain_text(hashlib.sha256(DECEMBER).hexdigest())
    expect(result.get_by_role("img", name="regions.png")).to_have_attribute("src", re.compile("^blob:"))
    assert b"North,1200.0" in ann.download(result.get_by_role("button", name="regions.csv"))[1]
    look(ann, "run")
    december = page.url

    page.get_by_role("group", name="sales.csv").get_by_label("Version").select_option("1")
    expect(run(ann, "2025-11")).to_contain_text(hashlib.sha256(NOVEMBER).hexdigest())
    page.goto(december)
    expect(result).to_contain_text("This is not the latest run.")
    expect(result).to_contain_text("2,040.25")
    ann.button("Delete this analysis").click()
    ann.button("Delete").click()
    expect(page.get_by_text("No saved analyses yet")).to_be_visible()
    assert ann.client.get(f"{path}/analyses").json() == {"analyses": []}


def test_a_stopped_run_is_loud_and_can_be_accepted_or_repaired(visit, model):
    ann, bob = visit().enter(), visit().enter()
    project, _ = project_of(ann, viewer=bob)
    save_analysis(ann.client, model, project)
    page = go(ann, f"p={project}/analyses/monthly")
    in_cents = re.sub(rb"(\d+)\.(\d\d)", rb"\1\2", DECEMBER)
    result = run(ann, "2025-12", in_cents)
    expect(result).to_contain_text("This run stopped, and has no figures.")
    expect(result).not_to_contain_text("204,025")
    look(ann, "run-changed")
    ann.button("Run anyway").click()
    expect(result).to_contain_text("204,025.00")
    expect(result).to_contain_text("It ran despite this warning.")

    expect(run(ann, upload=DECEMBER.replace(b"amount", b"net")).locator(".alarm")).to_contain_text("amount")
    expect(ann.button("Run anyway")).to_have_count(0)
    go(bob, f"p={project}/analyses")
    expect(bob.page.locator(".notice.danger")).to_have_text("The last run gave no result: monthly")
    look(bob, "analyses")
    bob.page.goto(page.url)
    expect(bob.page.locator(".alarm")).to_contain_text("An editor of this project can repair it.")
    changing = re.compile("Repair|Upload|Delete|schedule")
    expect(bob.page.locator(".analyses").get_by_role("button", name=changing)).to_have_count(0)

    ann.button("Repair in a conversation").click()
    expect(ann.box).to_have_value(re.compile("amount"))
    cell = ANSWERING[0].code.replace("amount", "net").replace("2025-11", "2025-12")
    ann.ask(ann.box.input_value(), Reply(code=cell), Reply(text="It was 2,040.25, from 4 orders."))
    model.script.append(
        draft_reply(SCRIPT.replace("amount", "net"), parameters='month = "2025-12"  # parameter')
    )
    ann.button("Save as analysis").click()
    ann.button("Draft it").click()
    expect(page.get_by_role("dialog")).to_contain_text("This becomes version 2 of “monthly”")
    ann.button("Save").click()
    expect(run(ann)).to_contain_text("Revenue in 2025-12 was 2,040.25")
    page.locator("section", has_text="How it works").get_by_label("Version").select_option("1")
    expect(page.get_by_role("group", name="Script")).to_contain_text('rows["amount"]')
    page.locator(".how").scroll_into_view_if_needed()
    look(ann, "script")


def test_schedules_are_set_and_shown_in_plain_words(visit, model):
    ann = visit(timezone_id="Asia/Shanghai").enter()
    project, path = project_of(ann)
    save_analysis(ann.client, model, project)
    page = go(ann, f"p={project}/analyses/monthly")
    dialog, listed = (
        page.get_by_role("dialog"),
        page.locator("section", has_text="Schedules").get_by_role("listitem"),
    )

    def begin(kind):
        ann.button("Add a schedule").click()
        dialog.get_by_role("combobox", name="When").select_option(kind)

    begin("month")
    look(ann, "schedule-form")
    ann.button("Add").click()
    words = f"Every month on day 1 at 07:00Month: last month · with the rights of {ann.name} · next on "
    expect(listed).to_have_text([re.compile(rf"{words}\w+ 1, \d+, 7:00\sAM")])
    begin("week")
    dialog.get_by_label("Day of the week").select_option("Sunday")
    dialog.get_by_label("Time").fill("18:05")
    dialog.get_by_role("combobox", name="Month").select_option("always the same…")
    dialog.get_by_label("Month: fixed value").fill("2025-12")
    ann.button("Add").click()
    expect(listed.filter(has_text="Every Sunday at 18:05")).to_contain_text("Month: 2025-12")
    begin("cron")
    dialog.get_by_role("textbox", name="Cron line").fill(HOSTILE)
    ann.button("Add").click()
    expect(dialog.locator(".notice.danger")).to_contain_text(HOSTILE)
    dialog.get_by_role("combobox", name="When").select_option("file")
    ann.button("Add").click()
    expect(listed).to_have_count(3)
    look(ann, "schedules")

    listed.filter(has_text="Sunday").get_by_role("button").click()
    ann.button("Delete").click()
    expect(listed).to_have_count(2)
    kept = ann.client.get(f"{path}/analyses/monthly/schedules").json()["schedules"]
    assert {each["cron"]: (each["timezone"], each["parameters"]) for each in kept} == dict.fromkeys(
        ["0 7 1 * *", None], ("Asia/Shanghai", {"month": "last-month"})
    )


def test_every_kind_of_parameter_reaches_the_script_from_a_chinese_page(visit, model):
    ann = visit(locale="zh-CN").enter()
    project, path = project_of(ann, "财务")
    talk = answered(ann.client, model)
    model.script.append(DRAFT)
    draft = ann.client.post(f"{path}/drafts", json={"conversation": talk.id}).json()
    definition = draft["definition"]
    definition["parameters"] += [
        {"name": "day", "label": "截止日期", "type": "date", "default": "2025-11-30"},
        {"name": "region", "label": "地区", "default": "华北", "choices": ["华北", HOSTILE]},
        {"name": "net", "label": "不含税", "type": "boolean", "default": True},
        {"name": "rate", "label": "汇率", "type": "number", "default": 1},
    ]
    definition["script"] += "\ngiven = ' '.join(map(str, [day, net is False, orders / rate, region[:4]]))"
    definition["report"] += "\n\n{given}"
    edited = ann.client.put(f"{path}/drafts/{draft['id']}", json={"definition": definition})
    assert edited.json()["problems"] == []
    page = go(ann, f"p={project}/analyses")
    page.get_by_role("button", name="等待你审阅").click()
    expect(page.get_by_role("dialog")).to_contain_text("已复现对话中的数字。")
    look(ann, "draft-chinese")
    ann.button("保存").click()

    page.get_by_label("汇率").fill("0")
    ann.button("运行").click()
    page.get_by_text("脚本的错误信息").click()
    expect(page.locator(".alarm pre")).to_contain_text("ZeroDivisionError")
    look(ann, "run-failed-chinese")
    page.get_by_label("截止日期").fill("2025-11-15")
    page.get_by_label("地区").select_option(HOSTILE)
    page.get_by_label("不含税").select_option("否")
    page.get_by_label("汇率").fill("0.25")
    ann.button("运行").click()
    # The run goes on without the page, which finds it again.
    eventually(lambda: len(ann.client.get(f"{path}/analyses/Monthly revenue/runs").json()["runs"]) == 2)
    page.get_by_role("link", name="全部分析").click()
    page.get_by_role("link", name="Monthly revenue").last.click()
    expect(page.locator(".answer")).to_contain_text("2025-11-15 True 12.0 <img")
    look(ann, "run-chinese")
    ann.button("添加定时运行").click()
    look(ann, "schedule-form-chinese")
    ann.button("添加").click()
    expect(page.get_by_role("listitem").filter(has_text="每月 1 日 07:00")).to_contain_text("截止日期：昨天")
    look(ann, "schedules-chinese")
