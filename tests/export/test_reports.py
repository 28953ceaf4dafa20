import base64
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from export.made import PNG, Page, answer, cell, conversation, hostile, stored
from fumehood.events import Usage
from fumehood.evidence.comparison import Check, Figure
from fumehood.export import attachments, export, prose
from fumehood.export.formats.markdown import MarkdownWriter
from fumehood.export.labels import labels_for
from fumehood.export.report import build_report
from fumehood.store.conversation import CodeCall, DirectCall, StoredFile, StoredInput, Turn
from fumehood.store.reader import read_conversation

VIEWER = MarkdownIt("commonmark", {"html": True}).enable(["table", "strikethrough"])
PROSE_TAGS = {
    *("p", "br", "hr", "em", "strong", "s", "code", "pre", "blockquote", "ul", "ol", "li"),
    *("h1", "h2", "h3", "h4", "table", "thead", "tbody", "tr", "th", "td"),
}


@pytest.fixture
def ask(tmp_path):
    def make(text, sources=(), *, question="Why?", steps=None, files=(), **fields):
        steps = (cell("print(1)"),) if steps is None else steps
        turn = Turn(question=question, steps=steps, answer=answer(text, sources, **fields), files=files)
        return conversation(tmp_path, turn)

    return make


def html(made):
    return export(made).content.decode().partition("</style>")[2]


def test_numbers_lead_to_their_steps_or_are_flagged(ask):
    steps = (cell("1"), DirectCall(id="b", tool="calculate", arguments="{}", ok=True, output="7.5"))
    text = "In 2024: **$1,200**, `7.5%` and 99.\n\n| a |\n|--:|\n| \\$31 |\n\n```\nn = 88\n```"
    sources = {"2024": "question", "$1,200": "a", "7.5%": "b", "99": None, "$31": "a", "88": None}
    page = html(ask(text, sources, steps=steps))
    links = re.findall(r'class="number" href="#(step-\d)"[^>]*>([^<]*)', page)
    assert links == [("step-1", "$1,200"), ("step-2", "7.5%"), ("step-1", "$31")]
    assert {"step-1", "step-2"} <= set(Page(page).values("id"))
    assert re.findall(r"<mark>(\d+)<small> unverified", page) == ["99", "88"]
    assert "No output holds 99, 88." in page and "\\" not in page
    markdown = export(ask(text, sources, steps=steps), "markdown").content.decode()
    assert "[7.5%](#step-2)" in markdown and "### Step 2" in markdown
    assert "99 (⚠ unverified)" in markdown and "88 (⚠ unverified)" in markdown


def test_a_reused_id_means_the_latest_step_so_far(tmp_path):
    turn = Turn(question="?", steps=(cell("1"),), answer=answer("It is 5.", {"5": "a"}))
    assert Page(html(conversation(tmp_path, turn, turn))).values("data-step") == ["1", "2"]


def test_a_bare_answer_has_no_empty_sections(ask):
    page = html(ask("Hello.", steps=()))
    assert re.findall(r'class="section">([^<]*)', page) == ["Answer"]


def test_sections_and_key_figures_are_the_answers_own(ask):
    text = (
        "Sales rose 4.5% to **1,200** in 2024. Costs were 300. Maybe 777 more. Not ~~555~~.\n\n"
        "**Findings**\n\n- East leads.\n\n## Recommendations:\n\nHire."
    )
    made = ask(text, {"4.5%": "a", "1,200": "a", "2024": "a", "300": "a", "777": None, "555": "a"})
    figures = [(each.text, prose.plain(each.caption).strip()) for each in build_report(made).parts[0].figures]
    assert figures == [("1,200", "Sales rose 4.5% to 1,200 in 2024."), ("300", "Costs were 300.")]
    sections = re.findall(r'class="section">([^<]*)', html(made))
    assert sections == ["Answer", "Key figures", "Findings", "Recommendations", "Method"]


@pytest.mark.parametrize(
    ("question", "heading"),
    [
        ("按 region 和 unit_price 汇总", "结论"),
        ("What is the total of the column 销售额?", "Answer"),
        ("売上の合計は？", "Answer"),
    ],
)
def test_labels_follow_the_question(ask, question, heading):
    assert f'class="section">{heading}<' in html(ask("x", question=question))


def test_arithmetic_and_chinese_bold_survive(ask):
    made = ask("2*3*4 是**显示器（Monitor）**和**35%**的 **(a)** <NA>", {"3": "profile", "35%": "a"})
    page = html(made)
    assert VIEWER.render(export(made, "markdown").content.decode()).count("<strong>") == 3
    assert "2*3*4 是显示器（Monitor）和35%的 (a) <NA>" in Page(page).text
    assert page.count("<strong>") == 3


@pytest.mark.parametrize("text", ["[1]: kept", "> " * 500 + "kept", "- " * 10 + "kept", "![" * 500 + "kept"])
def test_no_words_are_lost(ask, text):
    assert "kept" in html(ask(text)) and b"kept" in export(ask(text), "markdown").content


def test_unfinished_answers_are_marked(ask, tmp_path):
    assert "ran out of steps" in html(ask("Perhaps.", limit="steps"))
    drawn = cell("plot()", displays=({"image/png": base64.b64encode(PNG).decode()},))
    page = html(conversation(tmp_path, Turn(question="?", steps=(drawn, cell("x", status="unfinished")))))
    assert "cut off" in page and "<mark>unfinished</mark>" in page and page.count("<img") == 1


def test_links_resolve_to_embedded_files(ask, tmp_path):
    files = (
        stored(tmp_path, "销售 图.png", PNG),
        stored(tmp_path, "other.png", PNG + b"2"),
        stored(tmp_path, "out.csv", b"a,b"),
        stored(tmp_path, "unnamed.csv", b"private"),
        StoredFile(name="huge.png", size=9, sha256="0" * 64, kept=False),
    )
    text = (
        "![c](<sandbox:/mnt/data/销售 图.png>) ![again](<销售 图.png>) [o](/mnt/data/other.png) "
        "[data](sandbox:/mnt/data/out.csv) [gone](sandbox:/mnt/data/gone.png) ![h](huge.png)"
    )
    page = Page(html(ask(text, files=files)))
    assert len(page.values("src")) == 2 and page.values("download") == ["out.csv"]
    assert {href[1:] for href in page.values("href") if href[0] == "#"} <= set(page.values("id"))
    assert page.text.count("not included") == 2 and "gone (sandbox:/mnt/data/gone.png)" in page.text

    made = export(ask(text, files=files), "markdown", folder="my (1)_files")
    assert made.files == {"1-销售-图.png": PNG, "2-other.png": PNG + b"2", "3-out.csv": b"a,b"}
    assert "[o](my%20%281%29_files/2-other.png)" in made.content.decode()


def test_files_past_the_cap_are_only_named(ask, tmp_path, monkeypatch):
    monkeypatch.setattr(attachments, "MAX_BYTES", len(PNG) + 1)
    page = Page(html(ask("x", files=(stored(tmp_path, "a.png", PNG), stored(tmp_path, "b.png", PNG)))))
    assert len(page.values("src")) == 1 and "not included" in page.text


def test_sources_name_no_local_folder_or_secret(tmp_path):
    passages = json.dumps([{"source": "/private/terms.pdf", "page": 3}]).encode()
    calls = (
        CodeCall(tool="sql_query", arguments='{"sql": "SELECT 1", "database": "shop"}'),
        CodeCall(tool="sql_query", arguments='{"sql": "SELECT 2", "database": "hr"}', error="denied"),
        CodeCall(tool="knowledge_search", arguments="{}", reply=stored(tmp_path, "", passages).sha256),
        CodeCall(tool="http_get", arguments='{"url": "https://me:private@rates.test/a?key=private"}'),
    )
    inputs = (StoredInput(name="sales.csv", size=5, sha256="ab" * 32, path="/private/sales.csv"),)
    made = conversation(tmp_path, Turn(question="?", steps=(cell("x", calls=calls),)), inputs=inputs)
    assert [(each.kind, each.name, each.details) for each in build_report(made).sources] == [
        ("file", "sales.csv", [f"SHA-256 {'ab' * 32}"]),
        ("database", "shop", ["SELECT 1"]),
        ("document", "terms.pdf", ["p. 3"]),
        ("web", "https://rates.test/a", []),
    ]
    assert "/private/" not in html(made)


def test_hostile_html_names_no_address(tmp_path):
    page = Page(export(hostile(tmp_path, "http://listener.test")).content)
    assert not page.names & {"script", "iframe", "link", "svg"} and not page.values("style")
    assert all(each.startswith(("#", "data:image/")) for each in page.values("href") + page.values("src"))
    assert "<script>window.ran" in page.text and "{{ 7 * 7 }}" in page.text and "kept" in page.text


def test_hostile_markdown_stays_text(tmp_path):
    made = export(hostile(tmp_path, "http://listener.test"), "markdown")
    page = Page(VIEWER.render(made.content.decode()))
    assert page.names <= PROSE_TAGS | {"a", "img"} and "<script>window.ran" in page.text
    assert all(each.startswith(("#", "files/")) for each in page.values("href") + page.values("src"))
    assert all(re.fullmatch(r"[\w-]+\.(png|svg)", name) for name in made.files)
    assert b"onload" not in made.files["1-drawing.svg"]


PIECES = [
    *(
        "`",
        "```",
        "~~~",
        "\n",
        "\n\n",
        "> ",
        "- ",
        "1. ",
        "# ",
        "    ",
        "\t",
        "|",
        "\n|-|-|\n",
        "*",
        "**",
        "_",
    ),
    *("\\", "!", "[", "]", "(", ")", "](u)", "]: u", "<b>", "<i ", ">", "&lt;", "&#10;", "&#96;", "a", " "),
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_no_markdown_becomes_html_or_a_link(text):
    written = MarkdownWriter(labels_for([]), place=lambda attachment: None).blocks(prose.parse(text))
    assert Page(VIEWER.render(written)).names <= PROSE_TAGS


def test_ordinary_markdown_keeps_its_meaning():
    text = (
        "A **b** *c* `d_e` R&D 5 < 6 a_b\n\n3. x\n   - y\n4. z\n\n> q\n\n| a | b |\n|---|--:|\n| 1 | c\\|d |"
    )
    written = MarkdownWriter(labels_for([]), place=lambda attachment: None).blocks(prose.parse(text))
    loose = re.compile(r"</?p>|\n")
    assert loose.sub("", VIEWER.render(written)) == loose.sub("", VIEWER.render(text))


def test_a_stored_answers_flags_open_and_reach_the_report():
    record = read_conversation(Path(__file__).parents[1] / "records" / "flags")
    assert [str(flag) for flag in record.turns[0].answer.flags] == [
        "41,876 is the figure for South, not for North",
        "No output holds 37% (note.md)",
    ]
    text = export(record, "markdown").content.decode()
    assert "41,876 is the figure for South, not for North." in text and "(note.md)" in text


@pytest.mark.parametrize("format", ["html", "markdown", "notebook", "script"])
def test_the_transcript_tells_of_titles_stops_checks_and_the_users_own_cells(tmp_path, format):
    first = cell("print(total)", stdout="1234")
    figures = [Figure("total", "1,234", "1,100", agrees=False)]
    disputed = Check(agrees=False, figures=figures, differences=["It left out refunds."], usage=Usage())
    agreed = Check(agrees=True, figures=[Figure("count", "77", "77", agrees=True)], usage=Usage())
    turns = [
        Turn(question="Total?", steps=(first,), answer=answer("It is 1,234."), check=disputed),
        Turn(question="", author="user", edits=first.number, steps=(cell("print(net)", id="b"),)),
        Turn(question="", author="user", steps=(cell("print(mine)", id="c"),)),
        Turn(question="Count?", answer=answer("77"), check=agreed),
        Turn(question="More?", answer=answer("", limit="cancelled", stopped_by="shutdown")),
    ]
    content = export(conversation(tmp_path, *turns, title="March review"), format).content.decode()
    text = Page(content).text if format == "html" else content
    for expected in (
        "March review",
        "It gave 1,100 in place of 1,234. It left out refunds.",
        "Step 2, the user's edit of step 1",
        "Step 3, which the user wrote",
        "print(net)",
        "Both gave 77.",
        "The server shut down",
    ):
        assert expected in text
    assert "No answer" not in text and "Question 4" not in text and "ran out" not in text
