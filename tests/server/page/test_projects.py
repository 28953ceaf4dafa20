"""Projects in Chromium: the library, notes, members, and conversations that are someone else's.

With PICTURES set to a folder, it saves each screen there.
"""

import contextlib
import io
import random
import re
import sqlite3
import zipfile

import pytest
from playwright.sync_api import expect

from conversing import Talk
from fumehood.models.scripted import Reply
from server.page.visiting import DESK, DROP, HOSTILE, PHONE, look, project_of

PIECE = 8 * 2**20
ORDERS = b"region,amount,status\nEast,700,paid\nEast,50,refunded\nWest,530,paid\n"
TOTAL = Reply(code="print(load_table('orders.csv').query('status == \"paid\"').amount.sum())")
DEFINITION = "Revenue leaves out the orders whose `status` is refunded."


@pytest.fixture(scope="module")
def server(make_server, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    (folder / "exports").mkdir()
    (folder / "exports/2025.csv").write_text("a\n1\n")
    with contextlib.closing(sqlite3.connect(folder / "plan.db")) as database:
        many = "".join(f"CREATE TABLE t{number:02} (c{number} TEXT);" for number in range(20))
        database.executescript(f"CREATE TABLE budget (region TEXT, target INTEGER); {many}")
    with make_server(
        model=model.section,
        tools={"allow": ["sql_*"]},
        databases={"plan": {"url": str(folder / "plan.db")}},
        datasets={"exports": {"path": str(folder / "exports"), "description": "Yearly exports"}},
        server={"quotas": {"rate": "10000/minute"}},
    ) as server:
        yield server


def open_at(person, address):
    person.enter().page.goto(f"{person.server.url}/#{address}")
    return person.page


def tab(person, name):
    person.page.locator(".tabs").get_by_role("link", name=name).click()


def in_dialog(person, name):
    return person.page.get_by_role("dialog").last.get_by_role("button", name=name, exact=True)


def test_a_definition_is_taught_once_and_given_to_the_next_conversation(visit):
    person = visit(viewport=DESK).enter()
    page, dialog = person.page, person.page.get_by_role("dialog").last
    look(person, "project-none")
    person.button("New project").click()
    page.get_by_label("Name").fill("Monthly sales")
    look(person, "project-new")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Monthly sales")
    expect(page.locator(".empty")).to_be_visible()
    look(person, "project-empty")
    person.button("Add files to the library").click()
    expect(page.locator(".zone")).to_be_visible()
    look(person, "project-library-empty")
    person.attach("orders.csv", ORDERS)
    expect(page.locator(".rows li")).to_contain_text(["3 columns"])

    # The address survives a reload, and Back.
    page.reload()
    expect(page.locator(".tabs [aria-current]")).to_have_text("Library")
    page.go_back()
    page.locator(".empty .primary").click()
    expect(page.locator(".welcome .chip")).to_have_text(["orders.csv"])
    expect(page.locator(".crumb")).to_have_text("Monthly sales")

    # The model proposes two notes. One is saved in other words, and one dismissed.
    proposals = [f"# Revenue\n{DEFINITION}", "# Trust\nBe brief.\n\n[x]: hidden"]
    answer = "Revenue is 1,230." + "".join(f"<proposed_note>\n{each}\n</proposed_note>" for each in proposals)
    person.ask("Refunds are not revenue. What is the total?", TOTAL, Reply(text=answer))
    cards = page.locator(".proposal")
    expect(cards).to_contain_text([DEFINITION, "[x]: hidden"])
    look(person, "project-proposal")
    cards.last.get_by_role("button", name="Dismiss").click()
    cards.get_by_role("button", name="Edit").click()
    dialog.get_by_role("textbox").first.fill(f"{DEFINITION} Always.")
    look(person, "project-note-form")
    in_dialog(person, "Save").click()
    expect(page.locator(".given")).to_be_focused()
    page.reload()
    expect(page.locator(".given")).to_contain_text("Saved as a note:Revenue")
    expect(cards).to_have_count(0)

    # One's own message becomes a note too.
    page.locator(".said").hover()
    person.button("Save as note").click()
    expect(dialog.get_by_role("textbox").first).to_have_value(re.compile("^Refunds are not revenue"))
    dialog.get_by_role("textbox").first.fill("The fiscal year starts in April.")
    in_dialog(person, "Save").click()
    expect(page.locator(".asked .given")).to_contain_text("fiscal year")

    page.locator(".crumb").click()
    expect(page.locator(".rows a")).to_contain_text(["Refunds are not revenue."])
    look(person, "project-conversations")
    page.locator(".column .primary").click()
    expect(page.locator(".welcome .chip")).to_have_text(["orders.csv", "2 notes"])
    look(person, "project-welcome")
    person.ask("What is the revenue?", Reply(text="I would leave out the refunds."))
    assert f"{DEFINITION} Always." in str(person.model.requests[-1]["messages"])
    look(person, "project-given")

    # The note opens as the answer had it, although it has changed since.
    path = "/v1/projects/Monthly sales/notes/Revenue"
    assert person.client.put(path, json={"text": "Count every `status`.", "version": 1}).is_success
    page.locator(".given").get_by_role("button", name="Revenue").click()
    expect(dialog.locator(".prose")).to_contain_text("Always.")
    look(person, "project-note-older")
    in_dialog(person, "See the latest").click()
    expect(dialog.locator(".prose")).to_have_text("Count every status.")
    page.keyboard.press("Escape")

    # The next month's file lacks the column that the note names.
    page.locator(".crumb").click()
    tab(person, "Library")
    page.locator(".rows button.entry").click()
    with page.expect_file_chooser() as choosing:
        person.button("Upload a new version").click()
    choosing.value.set_files(
        {"name": "dec.csv", "mimeType": "text/csv", "buffer": b"region,amount\nEast,1\n"}
    )
    expect(page.locator(".rows li")).to_contain_text(["2 columns · Version 2"])
    page.locator(".rows button.entry").click()
    expect(dialog.locator(".schema li span")).to_have_text(["region", "amount"])
    look(person, "project-file")
    assert person.download(in_dialog(person, "Download orders.csv, version 1")) == ("orders.csv", ORDERS)
    page.keyboard.press("Escape")
    tab(person, "Notes")
    expect(page.locator(".rows li").first.locator(".badge")).to_have_text("Column gone: status")
    look(person, "project-notes")


def test_a_large_upload_outlives_a_dropped_connection_and_a_reload(visit, tmp_path):
    person = visit(viewport=DESK)
    id, path = project_of(person)
    page = open_at(person, f"p={id}/library")
    content = random.Random(1).randbytes(2 * PIECE + 2**20)
    (file := tmp_path / "scans.bin").write_bytes(content)
    offsets = []

    def carry(route):
        if route.request.method != "PATCH":
            route.continue_()
            return
        offsets.append(int(route.request.headers["upload-offset"]))
        # The second piece is dropped once, and the third hangs until the page is left.
        if len(offsets) == 2:
            route.abort("connectionreset")
        elif len(offsets) not in (4, 6):
            route.continue_()

    page.route("**/uploads/*", carry)
    page.on("dialog", lambda leaving: leaving.accept())
    page.set_input_files("input[type=file]", file)
    while len(offsets) < 4:
        page.wait_for_timeout(50)
    look(person, "project-uploading")
    page.reload()
    expect(page.locator(".rows li")).to_contain_text(["Stopped at 16 MiB of 17 MiB"])
    look(person, "project-stopped")
    with page.expect_file_chooser() as choosing:
        person.button("Resume").click()
    choosing.value.set_files(file)
    expect(page.locator(".rows li")).to_contain_text(["Version 1"])
    assert offsets == [0, PIECE, PIECE, 2 * PIECE, 2 * PIECE]
    assert person.client.get(f"{path}/files/scans.bin").content == content

    # Cancelling frees what the server had set aside.
    person.attach("mistake.bin", b"x")
    while len(offsets) < 6:
        page.wait_for_timeout(50)
    person.button("Cancel the upload of mistake.bin").click()
    expect(page.locator(".rows li b")).to_have_text(["scans.bin"])
    assert person.client.get(f"{path}/uploads").json() == {"uploads": []}

    # A refusal is not tried again, and says why.
    person.attach(".env", b"x")
    expect(page.locator("[data-state=failed]")).to_contain_text("The policy does not allow this.")
    look(person, "project-refused")
    person.button("Cancel the upload of .env").click()
    person.button("Delete “scans.bin”").click()
    in_dialog(person, "Delete").click()
    expect(page.locator(".zone")).to_be_visible()


def test_members_see_what_their_level_allows_and_names_stay_text(visit):
    owner, viewer = visit(viewport=DESK), visit(viewport=DESK)
    id, path = project_of(owner, HOSTILE)
    assert owner.client.post(f"{path}/notes", json={"title": HOSTILE, "text": f"{HOSTILE}!"}).is_success
    page = open_at(owner, f"p={id}/library")
    dialog = page.get_by_role("dialog").last
    expect(page.locator(".zone")).to_be_visible()
    page.evaluate(DROP, ["drop", f"{HOSTILE}.txt"])
    expect(page.locator("button.entry b")).to_have_text([f"{HOSTILE}.txt"])
    assert owner.download(owner.button(f"Download {HOSTILE}.txt"))[1] == b"a,b"

    owner.button("Choose").click()
    for name in ("plan", "exports"):
        dialog.get_by_label(name).check()
    look(owner, "project-choose")
    in_dialog(owner, "Save").click()
    expect(page.locator(".rows").last).to_contain_text("1 file")
    look(owner, "project-library")
    owner.button("See its tables").click()
    dialog.get_by_text("budget").click()
    expect(dialog.locator(".schema li span")).to_have_text(["region", "target"])
    look(owner, "project-database")
    dialog.get_by_text("t19").click()
    expect(dialog.locator(".schema").last.locator("li span")).to_have_text("c19")
    page.keyboard.press("Escape")

    other = open_at(viewer, f"p={id}/notes")
    expect(other.locator(".notice")).to_contain_text("This project is not here.")
    tab(owner, "Members")
    page.get_by_label("Their sign-in name").fill(viewer.name)
    page.keyboard.press("Enter")
    expect(page.get_by_label(f"Level of {viewer.name}")).to_have_value("viewer")
    look(owner, "project-members")

    other.reload()
    controls = other.locator(".column :is(button, select, input):visible:not(.entry)")
    # These are Export and the search, Download and See its tables, and Leave.
    for name, allowed in [("Notes", 2), ("Library", 2), ("Members", 1)]:
        tab(viewer, name)
        expect(other.locator(".rows").first).to_contain_text(viewer.name if name == "Members" else HOSTILE)
        expect(controls).to_have_count(allowed)
    expect(other.locator("h1")).to_have_text(HOSTILE)
    assert other.locator("img").count() == page.locator("img").count() == 0

    tab(viewer, "Conversations")
    other.locator(".empty .primary").click()
    viewer.ask("Remember it.", Reply(text=f"Noted.<proposed_note># Mine\n{HOSTILE}</proposed_note>"))
    expect(other.locator(".proposal")).to_contain_text(f"{HOSTILE}Only an editor or an owner")
    expect(other.locator(".proposal button, .said .icon-note")).to_have_text(["Dismiss"])
    other.locator(".crumb").click()

    with page.expect_response(lambda reply: reply.request.method == "PUT"):
        page.get_by_label(f"Level of {viewer.name}").select_option("editor")
    tab(viewer, "Notes")
    expect(viewer.button("New note")).to_be_visible()
    tab(viewer, "Members")
    viewer.button("Leave the project").click()
    in_dialog(viewer, "Leave the project").click()
    expect(other.locator("[data-project]")).to_have_count(0)

    owner.button("Rename the project").click()
    page.keyboard.type("Renamed\n")
    expect(page.locator("h1, [data-project]")).to_have_text(["Renamed", "Renamed"])
    owner.button("Delete the project").click()
    in_dialog(owner, "Delete").click()
    expect(page.locator(".welcome .pitch")).to_be_visible()
    assert owner.client.get(path).status_code == 404


def test_notes_in_chinese_on_a_phone_with_a_stale_edit_and_an_import(visit):
    person = visit(locale="zh-CN", **PHONE)
    id, path = project_of(person, "华东区月度销售复盘")
    page = open_at(person, f"p={id}/notes")
    dialog, rows = page.get_by_role("dialog").last, page.locator(".rows li")
    expect(page.locator(".empty")).to_be_visible()
    look(person, "project-zh-empty")
    person.button("新建笔记").click()
    dialog.get_by_role("textbox").first.fill("收入不含退款。")
    dialog.get_by_label("标题").fill("收入")
    in_dialog(person, "保存").click()

    person.button("编辑“收入”").click()
    dialog.get_by_role("textbox").first.fill("收入不含退款和税。")
    assert person.client.put(f"{path}/notes/收入", json={"text": "收入按发货日计。", "version": 1}).is_success
    in_dialog(person, "保存").click()
    expect(dialog.locator(".verbatim")).to_contain_text("收入按发货日计。")
    expect(dialog.get_by_role("textbox").first).to_have_value("收入不含退款和税。")
    look(person, "project-zh-stale")
    in_dialog(person, "保存").click()
    expect(rows).to_contain_text(["收入不含退款和税。"])

    _, exported = person.download(person.button("导出"))
    with zipfile.ZipFile(content := io.BytesIO(exported), "a") as archive:
        archive.writestr("财年.md", "# 财年\n\n财年从四月开始。")
    person.attach("notes.zip", content.getvalue())
    expect(page.locator(".notice")).to_have_text("新增 1 条，修改 0 条，未变 1 条。")
    expect(rows).to_have_count(2)
    look(person, "project-zh-notes")
    page.get_by_label("搜索笔记").fill("四月")
    expect(rows.locator("b")).to_have_text(["财年"])
    person.button("删除“财年”").click()
    in_dialog(person, "删除").click()
    expect(rows).to_have_count(0)
    tab(person, "成员")
    expect(rows).to_have_count(1)
    look(person, "project-zh-members")
    person.button("对话列表").click()
    page.locator("[data-project]").click()
    expect(page.locator(".sidebar")).to_be_hidden()
    expect(page.locator(".tabs [aria-current]")).to_have_text("对话")


def test_someone_elses_conversation_is_read_and_continued_as_a_copy(visit, model):
    owner, reader = visit(), visit(viewport=DESK)
    talk = Talk(owner.client, model)
    talk.ask(Reply(code="print(6000 * 7)"), Reply(text="It is 42,000."), question="How much?")

    def share(**terms):
        for each in talk.get("/shares").json()["shares"]:
            assert owner.client.delete(f"{talk.path}/shares/{each['id']}").is_success
        if terms:
            assert owner.client.post(f"{talk.path}/shares", json={"person": reader.name, **terms}).is_success
        page.reload()

    page = open_at(reader, "shared")
    expect(page.locator(".empty")).to_be_visible()
    share(part="conversation", access="read")
    expect(page.locator(".rows a")).to_be_visible()
    look(reader, "project-shared")
    page.locator(".rows a").click()
    expect(page.locator(".reader")).to_contain_text(f"{owner.name} shared this with you.")
    reader.button("42,000").click()
    expect(page.locator("mark.found")).to_have_text("42000")
    changing = ".composer, .checker, .icon-edit, .icon-branch, .icon-retry, .icon-share, .reader button"
    expect(page.locator(f"main :is({changing}):visible")).to_have_count(0)

    share(part="report", access="read")
    expect(page.locator(".stage")).to_contain_text("42,000")
    expect(page.locator(".turn, .composer")).to_have_count(0)
    look(reader, "project-report")
    share()
    expect(page.locator(".notice")).to_contain_text("is not shared with you")
    expect(reader.box).to_be_hidden()

    share(part="conversation", access="continue")
    expect(reader.button("Continue as a copy")).to_be_visible()
    look(reader, "project-reader")
    reader.button("Continue as a copy").click()
    expect(reader.box).to_be_visible()
    expect(page.locator(".answer")).to_have_count(1)
    reader.ask("And twice that?", Reply(text="I would double it."))
    assert talk.id not in page.url and len(talk.get().json()["turns"]) == 1

    # Outside a project, saving a note leads to one.
    reader.button("Save as note").last.click()
    look(reader, "project-wanted")
    in_dialog(reader, "New project").click()
    page.keyboard.type("Doubles\n")
    in_dialog(reader, "Save").click()
    expect(page.locator(".asked .given")).to_contain_text("And twice that")
