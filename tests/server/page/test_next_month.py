"""Ann teaches a definition and saves an analysis, and Bob runs it, as docs/guide/projects.md tells it.

With PICTURES set to a folder, it saves each screen there.
"""

import json

import pandas as pd
import pytest
from playwright.sync_api import expect

from analysing import draft_reply
from fumehood.models.scripted import Reply
from server.page.visiting import DESK, SALES, look

ORDERS = pd.read_csv(SALES).query("date >= '2025-11-01'").reset_index(drop=True)
ORDERS["status"] = ["refunded" if row % 9 == 0 else "paid" for row in ORDERS.index]
NOVEMBER, DECEMBER = (ORDERS[ORDERS.date.str.startswith(month)] for month in ("2025-11", "2025-12"))
DEFINITION = "Revenue leaves out the orders whose `status` is refunded."

WITH_REFUNDS = 'orders = load_table("orders.csv")\nprint("revenue", orders.revenue.sum().round())'
WITHOUT = 'paid = orders[orders.status != "refunded"]\nprint("revenue", paid.revenue.sum().round())'
SCRIPT = """\
orders = load_table("orders.csv")
in_month = orders["date"].astype(str).str[:7] == month
paid = orders[in_month & (orders["status"] != "refunded")]
assert len(paid), "No orders in this month"
revenue = paid["revenue"].sum()
by_region = paid.groupby("region")["revenue"].sum()"""
REPORT = (
    "# Monthly revenue\n\nWithout refunds, revenue in {month} was **{revenue:,.0f}**.\n\n{by_region:,.0f}"
)


def revenue(orders):
    return f"{orders[orders.status == 'paid'].revenue.sum():,.0f}"


@pytest.fixture(scope="module")
def server(make_server, model):
    with make_server(model=model.section) as server:
        yield server


def test_one_teaches_and_saves_and_another_runs_it_with_no_model(visit, model):
    ann, bob = visit(name="ann", viewport=DESK).enter(), visit(name="bob", viewport=DESK).enter()
    page, dialog = ann.page, ann.page.get_by_role("dialog").last

    # A project, with November's file.
    ann.button("New project").click()
    page.get_by_label("Name").fill("Finance")
    page.keyboard.press("Enter")
    ann.button("Add files to the library").click()
    expect(page.locator(".zone")).to_be_visible()
    ann.attach("orders.csv", NOVEMBER.to_csv(index=False).encode())
    expect(page.locator(".rows li")).to_contain_text(["10 columns"])

    # The model is corrected, and Ann saves the note that it proposes.
    page.locator(".tabs").get_by_role("link", name="Conversations").click()
    page.locator(".empty .primary").click()
    question = "What was the revenue in November 2025?"
    ann.ask(question, Reply(code=WITH_REFUNDS), Reply(text=f"It was {NOVEMBER.revenue.sum():,.0f}."))
    assert DEFINITION not in json.dumps(model.requests)
    proposal = f"<proposed_note>\n# Revenue\n{DEFINITION}\n</proposed_note>"
    corrected = Reply(text=f"Without refunds, it was **{revenue(NOVEMBER)}**.\n{proposal}")
    ann.ask("Refunded orders are not revenue.", Reply(code=WITHOUT), corrected)
    look(ann, "teach")
    ann.button("Save note").click()
    expect(page.locator(".given")).to_contain_text("Saved as a note")

    # Her next conversation has the file and the definition.
    page.locator(".crumb").click()
    page.locator(".column .primary").click()
    asked = len(model.requests)
    cell = Reply(code=f'orders = load_table("orders.csv")\n{WITHOUT}')
    ann.ask(question, cell, Reply(text=f"Without refunds, it was **{revenue(NOVEMBER)}**."))
    assert DEFINITION in json.dumps(model.requests[asked])
    expect(page.locator(".given").get_by_role("button", name="Revenue")).to_be_visible()
    conversation = page.url

    # She saves it as an analysis, adds Bob, and shares the conversation too.
    model.script.append(draft_reply(SCRIPT, REPORT))
    ann.button("Save as analysis").click()
    ann.button("Draft it").click()
    expect(dialog.locator(".reads")).to_contain_text(f"revenue in 2025-11 was {revenue(NOVEMBER)}")
    look(ann, "prove")
    ann.button("Save").click()
    expect(ann.button("Run")).to_be_visible()
    analysis = page.url
    bob.page.goto(analysis)
    expect(bob.page.locator(".notice")).to_contain_text("This project is not here.")
    page.locator(".tabs").get_by_role("link", name="Members").click()
    page.get_by_label("Their sign-in name").fill("bob")
    page.keyboard.press("Enter")
    with page.expect_response(
        lambda reply: reply.request.method == "PUT" and "editor" in reply.request.post_data
    ):
        page.get_by_label("Level of bob").select_option("editor")
    page.goto(conversation)
    ann.button("Share").click()
    dialog.get_by_role("button", name="Share", exact=True).click()
    expect(dialog.get_by_role("listitem")).to_contain_text(["Everyone in Finance"])

    # From here on, no model takes part.
    asked, page = len(model.requests), bob.page
    page.goto(conversation)
    expect(page.locator(".reader")).to_contain_text("ann shared this with you.")
    page.goto(analysis)
    december = {
        "name": "december.csv",
        "mimeType": "text/csv",
        "buffer": DECEMBER.to_csv(index=False).encode(),
    }
    expect(bob.button("Run")).to_be_visible()
    page.set_input_files(".running input[type=file]", december)
    expect(page.locator(".running")).to_contain_text("orders.csv is now at version 2")

    # Bob forgets the month. November's result is not given again.
    result = page.locator(".result")
    bob.button("Run").click()
    expect(result).to_contain_text("orders.csv has no rows for month = 2025-11")
    expect(result).not_to_contain_text(revenue(NOVEMBER))
    look(bob, "stop")

    page.get_by_label("Month").fill("2025-12")
    bob.button("Run").click()
    expect(result).to_contain_text(f"revenue in 2025-12 was {revenue(DECEMBER)}")
    for region, orders in DECEMBER.groupby("region"):
        expect(result.locator(".answer").get_by_role("row", name=region)).to_contain_text(revenue(orders))
    assert revenue(DECEMBER) not in (revenue(NOVEMBER), f"{DECEMBER.revenue.sum():,.0f}")
    assert len(model.requests) == asked
    look(bob, "december")
