"""The page as its users meet it: Chromium, a real server and real sandboxes."""

import json
import re

import pytest
from playwright.sync_api import expect

from conversing import Talk
from export.made import attack
from fumehood.models.scripted import Call, Reply
from server.page.visiting import DONE, DROP, PHONE, SALES, WAITING
from support import eventually

TABLE = """\
import pandas as pd
sales = pd.read_csv("sales.csv", parse_dates=["date"])
revenue = sales.pivot_table("revenue", "region", sales.date.dt.year, aggfunc="sum")
revenue["growth"] = revenue[2025] / revenue[2024] - 1
revenue.to_csv("收入 #1?.csv")
revenue"""
CHART = "import matplotlib.pyplot as plt\nplt.bar(revenue.index, revenue.growth)\nplt.savefig('growth.png')"
ANSWER = Reply(
    text="East grew **91.2%**, against a target of 37.5%, and will reach 777,123.\n\n"
    "| Region | Revenue |\n|---|---|\n| East | $119,231 |\n\n![Growth](sandbox:/mnt/data/growth.png)\n\n"
    "[The figures](<sandbox:/mnt/data/收入 #1?.csv>)"
)


def test_from_a_file_to_an_answer_with_its_evidence_and_downloads(visit):
    person = visit().enter()
    page = person.page
    page.set_input_files("input[type=file]", SALES)
    # Twice, since the agent asks again about a number that no output holds.
    person.ask("Did any region grow by 37.5%?", Reply(code=TABLE), Reply(code=CHART), ANSWER, ANSWER)

    expect(page.locator(".chart img")).to_have_js_property("naturalWidth", 640)
    expect(page.locator(".answer td").last).to_have_css("text-align", "right")
    expect(page.locator(".answer td").first).to_have_css("text-align", "left")
    expect(page.locator(".answer mark")).to_have_text("777,123 unverified")
    expect(page.locator(".notice")).to_contain_text("No output holds 777,123.")
    expect(page.locator(".step[open]")).to_have_count(0)

    person.button("91.2%").click()
    expect(page.locator(".step[open] td mark")).to_have_text(re.compile(r"^0\.91[12]\d+$"))
    expect(page.locator("mark.found")).to_be_in_viewport()
    expect(page.locator(".step[open] [data-syntax=keyword]").first).to_have_text("import")
    person.button("Back to the answer").click()
    expect(person.button("91.2%")).to_be_focused()
    person.button("37.5%").click()
    expect(page.locator(".evidence")).to_contain_text("From your question")
    expect(page.locator("mark.found")).to_have_text("37.5%")

    page.locator(".answer .link").click()
    name, content = person.download_previewed()
    assert name.startswith("收入 #1") and content.startswith(b"region,2024,2025,growth")
    assert person.download(person.button("Download growth.png"))[1].startswith(b"\x89PNG")
    person.button("Files").click()
    page.locator("dialog .chip", has_text="sales.csv").click()
    assert person.download_previewed()[1] == SALES.read_bytes()
    assert json.loads(person.download(person.button("Jupyter notebook"))[1])["cells"]


def test_a_number_leads_to_its_own_cell_and_a_misnamed_one_is_explained(visit):
    person = visit().enter()
    frame = "DataFrame({'orders': [40, 40], 'returns': [7, 300]}, ['North', 'South'])"
    code = f"from pandas import DataFrame\n{frame} + 1"
    said = Reply(text="South had 41 orders. North had 301 returns.")
    person.ask("Orders?", Reply(code=code), said, said)
    expect(person.page.locator(".notice")).to_contain_text("301 is the figure for South, not for North.")
    person.button("41").click()
    expect(person.page.locator("[data-row='1'][data-column='1'] mark.found")).to_have_text("41")
    expect(person.page.locator(".evidence")).to_contain_text("South · orders")


def test_output_streams_and_goes_on_behind_another_conversation_until_it_is_stopped(visit):
    person = visit().enter()
    page = person.page
    person.send("Wait.", Reply(text="I will **wait**.", code=WAITING))
    expect(page.locator(".printed")).to_have_text("begun")
    expect(page.locator(".draft strong")).to_have_text("wait")
    expect(page.get_by_role("status")).to_contain_text("Running code")

    person.button("New conversation").click()
    page.locator("nav a[data-activity=working]").click()
    person.button("Stop").click()
    expect(page.locator(".notice")).to_contain_text("You stopped this.")
    expect(page.locator(".step")).to_have_attribute("data-status", "cancelled")
    expect(person.button("Send")).to_be_visible()
    person.ask("Go on.", DONE)


def test_an_approval_shows_exactly_what_would_be_sent(visit):
    person = visit().enter()
    page = person.page
    call = r"print(tools.send_note(to='ann\u202e\u200b', text='<b>hi</b>\U000e0041', account=2**63 + 1))"
    person.send("Tell Ann.", Reply(code=call), Reply(code=call), DONE)
    card = page.locator(".approval:not(.ended)")
    expect(card.locator("dd")).to_have_text(["annU+202E U+200B", "<b>hi</b>U+E0041", str(2**63 + 1)])
    expect(card).to_contain_text("invisible characters")
    expect(card).to_be_focused()
    person.button("Deny").click()
    expect(page.locator(".approval.ended")).to_contain_text("Not approved")
    person.button("Approve").click()
    expect(page.locator(".answer")).to_be_visible()
    (turn,) = person.client.get(f"/v1/conversations/{page.url.partition('#c=')[2]}").json()["turns"]
    assert [step["stdout"] for step in turn["steps"]] == ["", "sent 10 characters\n"]


def test_the_address_holds_the_conversation_and_all_works_by_keyboard(visit):
    person = visit().enter()
    page, keys = person.page, person.page.keyboard
    expect(person.box).to_be_focused()
    person.model.script.extend([Reply(code="print('total', 41 * 30)"), Reply(text="It is 1,230.")])
    keys.type("First line")
    keys.press("Shift+Enter")
    keys.type("second line")
    keys.press("Enter")
    expect(page.locator(".answer")).to_have_text("It is 1,230.")
    assert page.locator(".asked h2").text_content() == "First line\nsecond line"

    page.go_back()
    expect(page.locator(".welcome")).to_be_visible()
    assert page.url == f"{person.server.url}/"
    page.go_forward()
    page.reload()
    expect(page.locator(".answer")).to_have_text("It is 1,230.")

    person.tab_to(number := person.button("1,230"), "Shift+Tab")
    expect(number).to_have_css("outline-style", "solid")
    keys.press("Enter")
    expect(page.locator("mark.found")).to_be_focused()
    keys.press("Escape")
    expect(number).to_be_focused()

    person.tab_to(trash := page.locator("nav .tool").last, "Shift+Tab")
    keys.press("Enter")
    expect(person.button("Cancel")).to_be_focused()
    keys.press("Escape")
    expect(trash).to_be_focused()
    address = page.url
    keys.press("Enter")
    person.tab_to(person.button("Delete"))
    keys.press("Enter")
    expect(page.locator("nav")).to_contain_text("will be listed here")
    page.goto(address)
    expect(page.locator(".notice")).to_contain_text("This conversation is not here.")


def test_files_are_dropped_pasted_and_removed_and_a_refusal_loses_nothing(visit):
    person = visit().enter()
    page, chips = person.page, person.page.locator(".composer .chip .name")
    page.evaluate(DROP, ["dragenter", "dropped.csv"])
    expect(page.locator(".veil")).to_be_visible()
    page.evaluate(DROP, ["drop", "dropped.csv"])
    expect(chips).to_have_count(1)
    expect(page.locator(".veil")).to_be_hidden()
    page.evaluate(DROP, ["paste", "pasted.csv"])
    person.attach("large.csv", bytes(2**20 + 1))
    expect(page.locator(".notice")).to_have_text("large.csv is larger than your upload limit of 1 MiB.")
    person.attach("mistake.csv", b"a")
    person.attach(".env", b"SECRET=1")
    expect(chips).to_have_text(["dropped.csv", "pasted.csv", "mistake.csv", ".env"])

    person.send("What is here?")
    expect(page.locator(".chip[data-state=failed]")).to_contain_text(".env")
    expect(page.locator(".notice")).to_contain_text("The policy does not allow this.")
    expect(person.box).to_have_value("What is here?")
    person.button("Remove mistake.csv").click()
    expect(chips).to_have_count(3)
    page.reload()
    expect(chips).to_have_text(["dropped.csv", "pasted.csv"])

    person.attach("unwanted.csv", b"a")
    person.button("Remove unwanted.csv").click()
    person.send("What is here?", Reply(status=400, error="The provider is unwell."))
    expect(page.locator(".composer .notice")).to_contain_text("The provider is unwell")
    expect(person.box).to_have_value("What is here?")
    expect(page.locator(".turn .notice")).to_contain_text("No answer.")
    expect(page.locator(".asked .name")).to_have_text(["dropped.csv", "pasted.csv"])
    person.model.script.append(DONE)
    person.button("Ask again").click()
    expect(page.locator(".answer")).to_have_text("Done.")
    expect(page.locator(".turn")).to_have_count(2)
    expect(person.box).to_have_value("")


def test_a_file_that_is_removed_while_its_upload_ends_does_not_go_with_the_question(visit):
    person, held = visit().enter(), []
    # The server stores the file, but the page has yet to hear of that.
    person.page.route("**/unwanted.csv", lambda route: held.append((route, route.fetch())), times=1)
    person.attach("unwanted.csv", b"a")
    eventually(lambda: person.page.title() and held)
    person.button("Remove unwanted.csv").click()
    person.send("What is here?", DONE)
    [(route, response)] = held
    route.fulfill(response=response)
    expect(person.page.locator(".answer")).to_have_text("Done.")
    expect(person.page.locator(".chip")).to_have_count(0)


def test_a_dropped_folder_keeps_its_structure_and_a_long_answer_is_shown_from_its_start(visit, tmp_path):
    person = visit().enter()
    page = person.page
    (tmp_path / "data/2025").mkdir(parents=True)
    for name in ("2025/may.csv", ".env"):
        (tmp_path / "data" / name).write_text("units\n12\n")
    devtools = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(tmp_path / "data")], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 500, "y": 300, "data": data})
    expect(page.locator(".composer .chip .name")).to_have_text(["data/2025/may.csv"])

    cell = Reply(code="import pandas as pd\npd.read_csv('data/2025/may.csv')")
    person.model.script.extend([cell, Reply(text="In short, this." + "\n\nAnd more." * 60)])
    person.box.fill("Show it.")
    person.button("Send").dblclick(delay=50)  # Stop has taken its place by the second click.
    expect(page.locator(".reply > .frame tbody td")).to_have_text("12")
    expect(page.locator(".answer p").first).to_be_in_viewport()
    person.button("Go to the latest").click()
    expect(page.locator(".reply > .frame")).to_be_in_viewport()


def test_in_chinese_on_a_phone(visit):
    person = visit(locale="zh-CN", **PHONE).enter()
    page = person.page
    expect(page.locator("html")).to_have_attribute("lang", "zh-Hans")
    assert person.overflows() == []
    person.attach(f"{'很长的名字' * 12}.txt", b"a")
    row = f"|{' 很宽的一列 |' * 12}\n"
    wide = Reply(text=f"共 4.2万元。{'x' * 300}\n\n{row}|{'-|' * 12}\n{row}\n```\n{'y' * 300}\n```")
    person.ask("总额是多少？" + "z" * 200, Reply(code=f"print('{'宽' * 300}', 6000 * 7)"), wide)
    person.button("4.2万").click()
    expect(page.locator("mark.found")).to_have_text("42000")
    expect(page.locator("mark.found")).to_be_in_viewport()
    assert person.overflows() == []
    assert page.locator(".answer .table").evaluate("table => table.scrollWidth > table.clientWidth")

    expect(page.locator("nav")).to_be_hidden()
    person.button("对话列表").click()
    person.button("新对话").click()
    expect(page.locator("nav")).to_be_hidden()
    expect(page.locator(".welcome h2")).to_have_text("想从数据中了解什么？")


def test_enter_does_not_send_while_an_input_method_composes(visit):
    person = visit(locale="zh-CN").enter()
    page = person.page
    person.model.script.append(DONE)
    devtools = page.context.new_cdp_session(page)
    devtools.send("Input.imeSetComposition", {"text": "xiaoshou", "selectionStart": 8, "selectionEnd": 8})
    devtools.send(
        "Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13}
    )
    devtools.send("Input.insertText", {"text": "销售"})
    expect(person.box).to_have_value("销售")
    assert page.locator(".stop").is_hidden() and "#c=" not in page.url
    page.keyboard.press("Enter")
    expect(page.locator(".asked h2")).to_have_text("销售")


def test_a_flood_of_output_and_a_long_conversation_are_shown_in_part(visit):
    person = visit()
    page, talk = person.page, Talk(person.client, person.model)
    flood = "for n in range(40_000): print('row', n if n != 20_000 else 123456 * 7)"
    talk.ask(Reply(code=flood), Reply(calls=[Call("calculate", {"expression": "81 * 81"})]), DONE)
    for _ in range(10):
        talk.ask(DONE)
    talk.ask(Reply(text="It was 864,192, then 6,561."))
    person.enter().page.locator("nav a").click()
    expect(page.locator(".turn")).to_have_count(10)
    expect(page.locator(".answer").last).to_be_in_viewport()
    person.button("864,192").click()
    expect(page.locator(".step .evidence pre")).to_have_text("row 864192")
    expect(page.locator(".turn")).to_have_count(12)
    person.button("6,561").click()
    expect(page.locator(".step[data-number='2'] .printed mark")).to_have_text("6561")

    displays = "for n in range(200): display(n)"
    person.send("Again.", Reply(code=f"{flood}\n{displays}\nprint('end', flush=True)\nwhile True: pass"))
    expect(page.locator("[data-status=running] .printed").first).to_contain_text("row 39999")
    expect(page.locator("[data-status=running] .printed").last).to_have_text("end")
    assert len(page.locator(".thread").text_content()) < 100_000
    assert page.locator("[data-status=running] .printed").count() < 40
    person.button("Stop").click()  # Closing the page would leave it running.
    expect(person.button("Send")).to_be_visible()


def test_the_key_leaves_the_address_and_can_be_revoked_replaced_and_forgotten(visit):
    person = visit()
    page, token = person.page, person.client.token
    page.goto(person.server.url)
    expect(page.get_by_label("Key")).to_be_focused()
    page.get_by_label("Key").fill("密钥")
    page.keyboard.press("Enter")
    expect(page.locator(".notice")).to_contain_text("not accepted")

    person.enter().page.reload()
    expect(page.locator(".who")).to_have_text(person.name)
    history = page.context.new_cdp_session(page).send("Page.getNavigationHistory")["entries"]
    assert not any(token in address for address in [*(entry["url"] for entry in history), *person.requests])
    assert page.context.cookies() == []

    person.revoke()
    person.send("Typed with care.")
    page.get_by_label("Key").fill(f"{person.server.url}/#token={person.server.key(person.name)}")
    page.keyboard.press("Enter")
    expect(person.box).to_have_value("Typed with care.")

    page.goto(f"{person.server.url}/#token={person.server.key('stranger')}")
    expect(page.get_by_role("dialog")).to_contain_text("stranger")
    person.button("Cancel").click()
    expect(page.locator(".who")).to_have_text(person.name)

    person.button("Sign out").click()
    expect(page.get_by_label("Key")).to_be_visible()
    assert page.evaluate("localStorage.length") == 0


def test_the_theme_follows_the_system_until_it_is_switched(visit):
    person = visit(color_scheme="dark", reduced_motion="reduce").enter()
    page, body = person.page, person.page.locator("body")
    expect(body).to_have_css("background-color", "rgb(22, 25, 27)")
    expect(page.locator(".icon-busy")).to_have_css("animation-name", "none")
    person.button("Switch between light and dark").click()
    page.reload()
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")


def hostile_cell(text, address):
    drawing = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="window.ran = 1">'
        f'<image href="{address}/svg" width="9" height="9"/></svg>'
    )
    table = f'<table background="{address}/old"><tr><td id="key" class="approval">kept{text}'
    return f"""\
text = {text!r}
print(text)
display({{"text/html": {table!r}, "text/plain": text}}, raw=True)
display({{"text/html": text, "text/markdown": text, "application/javascript": "window.ran = 1"}}, raw=True)
display({{"image/png": text}}, raw=True)
open("drawing.svg", "w").write({drawing!r})
open("<img src=x onerror=alert(1)>.html", "w").write(text)
tools.send_note(to=text, text=text)
raise ValueError(text)"""


@pytest.mark.parametrize("has_policy", [True, False], ids=["as served", "without its CSP"])
def test_hostile_text_and_output_run_and_fetch_nothing(visit, listener, has_policy):
    person = visit(bypass_csp=not has_policy).enter()
    page, address = person.page, f"{listener.url}/page"
    text = attack(address).replace("\ud800", "")
    words = f"![a]({address}/a) ![b](/v1/health?b) [Sign in]({address}/c) ![d](drawing.svg)\n\n{text}"
    person.send(text, Reply(reasoning=text, text=words, code=hostile_cell(text, address)), Reply(text=words))
    person.model.script.append(Reply(text=words))  # In case a number in it counts as unsupported.
    expect(page.locator(".draft code").first).to_be_visible()
    expect(page.locator(".step .frame td")).to_contain_text("kept")
    foreign = page.locator(".chat :is(a, script, style, link, iframe, [id], td[class])")
    assert foreign.count() == 0
    person.button("Approve").click()

    expect(page.locator(".answer")).to_contain_text(f"Sign in ({address}/c)")
    page.locator(".step summary").click()
    expect(page.locator("[data-stream=error]")).to_contain_text("<script>")
    expect(picture := page.locator(".answer img")).to_have_js_property("naturalWidth", 9)
    assert picture.get_attribute("src").startswith("data:")
    page.locator(".chip", has_text=".html").click()
    assert b"<script>" in person.download_previewed()[1]
    assert foreign.count() == 0 and len(page.context.pages) == 1
    assert page.evaluate("window.ran") is None
    assert listener.asked == set()
    assert [each for each in person.requests if each.startswith(listener.url) or "health" in each] == []

    # The control: the same text as HTML. Only the CSP stops that.
    page.evaluate(
        """([html, image]) => {
            try { document.body.insertAdjacentHTML("beforeend", html) } catch { window.refused = true }
            return new Promise(resolve => Object.assign(new Image(), { onerror: resolve, src: image }))
        }""",
        [attack(f"{listener.url}/control"), f"{listener.url}/control/image"],
    )
    if has_policy:
        assert page.evaluate("window.refused") and listener.asked == set()
        eventually(lambda: page.title() and any("img-src" in error for error in person.errors))
    else:
        eventually(
            lambda: {"/control/img", "/control/image"} <= listener.asked and page.evaluate("window.ran")
        )
    person.errors.clear()


def test_the_pages_own_routes_serve_only_the_owner(server, model):
    path = f"/page/conversations/{Talk(owner := server.client('owner'), model).id}"
    other, nobody = server.client("other"), server.client()
    for address in (path, f"{path}/evidence?turn=0&start=0"):
        assert [each.get(address).status_code for each in (owner, other, nobody)] == [200, 404, 401]
    assert owner.post("/page/drafts", json={"kind": "code", "text": "x" * 200_001}).status_code == 422
    assert [nobody.get(f"/static/{name}").status_code for name in ("..%2Froutes.py", "no.js")] == [404, 404]
    assert nobody.get("/", headers={"If-None-Match": nobody.get("/").headers["ETag"]}).status_code == 304
    assert not any(name.startswith("/page") for name in nobody.get("/v1/openapi.json").json()["paths"])
