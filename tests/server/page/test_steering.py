"""Taking the wheel in the page: one's own cells, branches, checks, titles, and work that outlasts its tab."""

import re

from playwright.sync_api import expect

from conversing import until
from fumehood.models.scripted import Reply
from server.page.visiting import DONE, SALES
from serving import events
from support import eventually

NOTE = "print(tools.send_note(to='ann', text='hi', account=1))"


def test_a_cell_of_ones_own_needs_no_model_and_a_failed_one_can_be_mended(visit):
    person = visit().enter()
    page, asked = person.page, len(person.model.requests)
    person.button("Write Python yourself").click()
    page.keyboard.type("for n in [6]:\nprint(n * sevn)")
    expect(person.box).to_have_value("for n in [6]:\n    print(n * sevn)")
    page.keyboard.press("Shift+Enter")
    expect(page.locator("[data-author=user] [data-stream=error]")).to_contain_text("NameError")
    expect(person.box).to_have_value("")

    person.button("Edit and run").click()
    page.locator(".editor textarea").fill("print(n * 7)")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".asked h2")).to_have_text(["Your code", "Your edit of step 1"])
    expect(page.locator(".printed").last).to_have_text("42")
    expect(page.locator(".editor, .notice")).to_have_count(0)
    assert len(person.model.requests) == asked

    person.button("Write Python yourself").click()
    person.ask("What did I get?", Reply(text="You got 42."))
    assert "print(n * 7)" in str(person.model.requests[-1]["messages"])
    expect(person.button("42")).to_have_attribute("title", "Printed in step 2")


def test_an_edited_question_and_a_retry_are_asked_in_branches(visit):
    person = visit().enter()
    page = person.page
    person.attach("units.csv", b"units\n12\n")
    person.ask("Count.", Reply(code="total = 1"), DONE)
    person.ask("Add ten.", Reply(code="total += 10"), DONE)

    page.get_by_role("button", name="Edit the question").last.click()
    page.locator(".editor textarea").fill("Add five.")
    person.model.script.extend([Reply(code="total += 5; print(total)"), Reply(text="It is 6.")])
    page.keyboard.press("Enter")
    expect(person.button("6")).to_be_visible()
    expect(page.locator(".asked h2")).to_have_text(["Count.", "Add five."])
    expect(page.locator("nav a")).to_have_text(["(2) Count.", "Count."])

    person.button("Open the original").click()
    expect(page.locator(".asked h2")).to_have_text(["Count.", "Add ten."])
    person.model.script.extend([Reply(code="print(open('units.csv').read())"), Reply(text="There are 12.")])
    page.get_by_role("button", name="Answer again, in a branch").first.click()
    expect(person.button("12")).to_be_visible()
    expect(page.locator(".asked .name")).to_have_text(["units.csv"])
    expect(page.locator("h1")).to_have_text("(3) Count.")


def test_a_check_shows_the_figures_and_the_assumption_that_differs(visit):
    person = visit().enter()
    page = person.page
    person.ask("Revenue?", Reply(code="print('revenue', 600 * 2)"), Reply(text="Revenue was 1,200."))
    second = [Reply(code="print('revenue', 550 * 2)"), Reply(text="Revenue was 1,100.")]
    person.model.script.extend([*second, Reply(text="The second leaves <b>refunds</b> out.")])
    person.button("Check this answer").click()
    expect(page.locator(".turn .check h3")).to_have_text("A second attempt disagrees.")
    page.reload()
    expect(page.locator(".check tbody td")).to_contain_text(["1,200", "1,100", "differs"])
    expect(page.locator(".check")).to_contain_text("leaves <b>refunds</b> out")
    expect(page.locator(".turn")).to_have_count(1)


def test_work_outlasts_its_tab_and_an_approval_waits_for_the_next(visit):
    person = visit().enter()
    person.ask("First.", DONE)
    person.attach("units.csv", b"units\n12\n")
    person.send("Tell Ann.", Reply(code=f"print('begun', flush=True)\n{NOTE}"), Reply(text="She knows."))
    expect(person.page.locator(".approval")).to_be_visible()
    address, context = person.page.url, person.page.context
    person.page.close()

    tabs = [context.new_page(), context.new_page()]
    tabs[0].goto(person.server.url)
    tabs[0].locator("nav a[data-activity=waiting]").click()
    tabs[1].goto(address)
    for tab in tabs:
        expect(tab.locator(".asked h2")).to_have_text(["First.", "Tell Ann."])
        expect(tab.locator(".asked .name")).to_have_text(["units.csv"])
        expect(tab.locator(".printed")).to_have_text("begun")
    tabs[1].get_by_role("button", name="Approve").click()
    for tab in tabs:
        expect(tab.locator(".answer")).to_have_text(["Done.", "She knows."])
        expect(tab.locator(".turn")).to_have_count(2)


def test_a_failure_while_no_tab_was_open_is_told_in_chinese(visit):
    person = visit(locale="zh-CN").enter()
    person.send("通知安。", Reply(code=NOTE), Reply(status=500, error="Unwell."))
    expect(person.page.locator(".approval")).to_be_visible()
    address = person.page.url
    person.page.goto("about:blank")
    path = f"/v1/conversations/{address.partition('#c=')[2]}"
    with person.client.stream("GET", f"{path}/events") as reply:
        approval = until(events(reply), "approval")
    person.client.post(f"/v1/approvals/{approval['id']}", json={"approved": False})
    eventually(lambda: person.client.get(path).json()["failure"])

    person.page.goto(address)
    problem = person.page.locator(".composer .danger")
    expect(problem).to_contain_text("模型没有回答。")
    assert "127.0.0.1" not in problem.text_content()
    person.attach(".env", b"SECRET=1")
    expect(problem).to_contain_text("策略不允许此操作。")
    assert re.findall("[A-Za-z]+ [a-z]+ [a-z]+", problem.text_content()) == []


def test_a_file_comes_with_questions_and_conversations_are_renamed_and_found(visit):
    person = visit().enter()
    page = person.page
    page.set_input_files("input[type=file]", SALES)
    idea = page.locator(".ideas button", has_text="revenue").first
    idea.click()
    expect(person.box).to_have_value(question := idea.text_content())
    person.ask(question, Reply(text="Mostly widgets."))
    expect(page.locator(".ideas button")).to_have_count(0)

    page.locator("nav a").hover()
    page.get_by_role("button", name="Rename").click()
    page.keyboard.type("十二月 <review>\n")
    expect(page.locator("h1")).to_have_text("十二月 <review>")
    person.button("New conversation").click()
    person.ask("Something else.", DONE)
    search = page.get_by_label("Search conversations")
    for words, found in [("WIDGETS", ["十二月 <review>"]), ("else", ["Something else."]), ("nowhere", [])]:
        search.fill(words)
        expect(page.locator("nav a")).to_have_text(found)
