"""The profile of many files, and the search for the rest."""

import io
import itertools
import re
import string
import threading
import zlib

import openpyxl
import pytest

from fumehood import Sandbox
from fumehood.agent.profiles.folders import describe_folders
from fumehood.models.context import estimate_tokens
from fumehood.models.scripted import Reply
from fumehood_sandbox.guest.catalog import relevance
from profiled import calls, profile, sent_profile, value_of, write
from support import eventually, ok

WORDS = ["".join(letters) + "q" for letters in itertools.product(string.ascii_lowercase, repeat=2)]


@pytest.fixture(scope="module")
def big(tmp_path_factory):
    """3,000 files: two long series, and 98 others with a folder and a shape each."""
    files = {f"sales/{2000 + n // 100}/day_{n % 100}.csv": f"shop,revenue\nA,{n}\n" for n in range(2400)}
    files |= {f"客户/{word}.csv": f"客户,欠款\n{word},5\n" for word in WORDS[:500]}
    files |= {f"misc/{word}/t.csv": f"id,{word}_level\n1,{n}\n" for n, word in enumerate(WORDS[:98])}
    files |= {"仓库/q.csv": "仓库,库存周转天数\n上海,12\n", "README.md": "# Notes\nRevenue is net of tax.\n"}
    return write(tmp_path_factory.mktemp("big") / "data", files)


@pytest.fixture(scope="module")
def box(make_policy):
    with Sandbox(make_policy()) as box:
        yield box


def test_3000_files_fit_the_budget_and_later_questions_get_their_detail(start, big):
    agent, server = start(*[Reply(text="Yes.")] * 9, files=[big])
    agent.ask("Describe the revenue in 2007.")
    text = sent_profile(server)
    assert estimate_tokens(text) <= 3000 and "3,000 files in 125 folders" in text
    overview = text.split("\n\n")[1]
    assert all(name in overview for name in [*WORDS[:98], "客户", "仓库", "2000", "2023"])
    assert text.split("\n\n")[2].startswith('load_table("data/sales/2007/day_0.csv"): 1 rows, 2 columns')
    assert "2,399 more files with the same columns" in text and 'load_table("data/sales/*/day_*.csv")' in text
    assert '> "Revenue is net of tax."' in text and "find_files(" in text
    assert '- "库存周转天数"' not in text

    agent.ask("介绍一下库存周转的情况")
    assert calls(sent_profile(server)) == ['load_table("data/仓库/q.csv")']
    assert '- "库存周转天数": int64; 12 to 12' in sent_profile(server)
    agent.ask(f"Describe {WORDS[400]}.csv")
    assert f'- "客户": str; "{WORDS[400]}"' in sent_profile(server)
    for question in ("再介绍一下库存周转", "Thanks!"):
        agent.ask(question)
        assert sent_profile(server) == ""


def test_a_resumed_conversation_gets_only_the_detail_that_it_lacks(start, tmp_path):
    files = {f"{word}.csv": f"id,{word}_level\n1,2\n" for word in WORDS[:70]}
    first, _ = start(Reply(text="Yes."), files=[write(tmp_path / "data", files)])
    first.ask(f"Describe the {WORDS[3]} level.")
    first.close()
    agent, server = start(Reply(text="Yes."), Reply(text="Yes."), resume="last")
    agent.ask(f"Describe {WORDS[3]} again.")
    assert sent_profile(server) == ""
    agent.ask(f"Describe {WORDS[69]}.")
    assert f'- "{WORDS[69]}_level": int64; 2 to 2' in sent_profile(server)


def test_code_searches_names_columns_values_and_text(make_policy, big):
    with Sandbox(make_policy(), files=[big]) as box:

        def found(arguments):
            return value_of(box, f"find_files({arguments})", "list(it)")

        assert found('"库存周转"') == found('"上海"') == ["data/仓库/q.csv"]
        assert found('"net of tax"') == ["data/README.md"]
        assert found('"2013 day 7"')[0] == "data/sales/2013/day_7.csv"
        assert len(found('"revenue"')) == 20 and len(found('"欠款", limit=999')) == 500
        assert len(found('like="data/sales/2000/day_0.csv"')) == 2400 and len(found("")) == 3000
        assert ok(box, 'find_files("周转")').text == "'data/仓库/q.csv': columns '仓库', '库存周转天数'"
        assert "No file matches" in ok(box, 'find_files("zebra")').text
        assert "is not an attached file" in box.run('find_files(like="gone.csv")').error.message


def test_136_small_files_are_all_read_whatever_the_limit_on_a_cell(make_policy):
    files = {f"d/{WORDS[n % 8]}/{n}.csv": f"id,{WORDS[n % 8]}\n{n},1\n" for n in range(136)}
    files["d/manual.md"] = "".join(
        f"Rule {word} holds for every order that was paid.\n" for word in WORDS[:40]
    )
    files["d/aaq/128.csv"] = "id,aaq\n03/04/2025,1\n05/06/2025,1\n"
    with Sandbox(make_policy(limits={"cell_timeout": 0.05})) as box:
        text = profile(box, files, "What is the largest id?")
    assert text.count("16 more files with the same columns") == 8 and "Not described" not in text
    assert text.count('\n> "Rule ') == 40
    assert re.search(r'(?m)^Warning: in "d/aaq/128.csv": .*dayfirst', text)


def test_each_call_stacks_its_own_files_and_no_other(box):
    files = {f"days [a]/{n}.csv": "a,b\n1,2\n" for n in range(9)} | {"days [a]/9.csv": "a,c\n1,2\n"}
    files |= {f"months [b]/{n}.csv": f"m,n\n{n},2\n" for n in range(7)}
    files |= {"train.csv": "x,y\n1,2\n3,4\n", "test.csv": "x,y\n5,6\n", "tart.csv": "z,w\n1,2\n"}
    text = profile(box, files)
    assert sorted(value_of(box, call, "len(it)") for call in calls(text)) == [1, 1, 1, 1, 1, 3, 7, 9]
    assert re.search(r'(?m)^Warning: named alike, .*"days \[a\]/9.csv"', text)
    assert '1 more file with the same columns: "train.csv" (2 rows)' in text


def endless_pdf():
    """A small PDF whose pages have millions of drawing commands, and no text."""
    stream = zlib.compress(b"q Q\n" * 20_000)
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [%s] /Count 5000 >>" % b" ".join(b"%d 0 R" % (4 + n) for n in range(5000)),
        b"<< /Length %d /Filter /FlateDecode >>\nstream\n%s\nendstream" % (len(stream), stream),
        *[b"<< /Type /Page /Parent 2 0 R /Resources << /Font << /F << >> >> >> /Contents 3 0 R >>"] * 5000,
    ]
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % each for each in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer\n<< /Root 1 0 R >>\nstartxref\n0\n%%EOF\n"


def test_a_file_that_exhausts_its_reader_costs_only_its_own_entry(box):
    ok(box, "kept = 7")
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "corner"
    book.save(vast := io.BytesIO())
    hostile = {"endless.pdf": endless_pdf(), "vast.xlsx": vast.getvalue()}
    text = profile(box, {"before.csv": "a,b\n1,2\n", **hostile, "after.csv": "c,d\n3,4\n"})
    assert re.search(r'"vast.xlsx".* (is not described|fails): ', text)
    assert re.search(r'(?m)^"endless.pdf" \(.*\) is not described: .*too much work', text)
    assert '- "a": int64; 1 to 1' in text and '- "c": int64; 3 to 3' in text
    assert ok(box, "kept").text == "7"


def test_a_question_can_be_stopped_while_files_are_read(start, tmp_path):
    agent, server = start(files=[write(tmp_path / "data", {f"{n}.pdf": endless_pdf() for n in range(3)})])
    runner = agent._conversation.session.runner
    stopper = threading.Thread(target=lambda: (eventually(lambda: runner._cell), agent.interrupt()))
    stopper.start()
    assert agent.ask("What is there?").limit == "cancelled" and not server.requests
    stopper.join()


@pytest.mark.parametrize("tokens", [150, 400, 1300])
def test_the_overview_of_very_many_folders_keeps_every_top_folder(tokens):
    names = [f"data/{top}/{word}/x.csv" for top in WORDS[:20] for word in WORDS[:150]]
    text = describe_folders(names, tokens)
    assert estimate_tokens(text) <= tokens and all(top in text for top in WORDS[:20])


@pytest.mark.parametrize(
    ("question", "best"),
    [
        ("Sales in March 2024?", "sales_2024-03.csv"),
        ("2024年4月的销售额", "sales_202404.csv"),
        ("十二月的情况", "sales_2023_12.csv"),
        ("the top 3 products of store 17", "store_17.csv"),
        ("各部门的员工工资是多少？", "员工工资表.xlsx"),
        ("Which categories have refund requests?", "RefundRequestByCategory.csv"),
    ],
)
def test_relevance(question, best):
    names = ["sales_2024-03.csv", "sales_202404.csv", "sales_2023_12.csv", "sales_2023_03.csv", "store_3.csv"]
    names += ["store_17.csv", "员工工资表.xlsx", "员工考勤.xlsx", "RefundRequestByCategory.csv"]
    scores = relevance.scores(question, [[(1, name)] for name in names])
    assert [name for name, score in zip(names, scores, strict=True) if score == max(scores)] == [best]


def test_a_table_that_got_only_its_types_gets_its_values_when_it_is_asked_about(start, tmp_path):
    header = ",".join(f"measure_{word}" for word in WORDS[:18])
    files = {f"{word}.csv": f"{header},{word}_level\n{'1,' * 18}2\n" for word in WORDS[100:111]}
    agent, server = start(*[Reply(text="Yes.")] * 3, files=[write(tmp_path / "data", files)])
    agent.ask("Hello?")
    word = next(word for word in WORDS[100:111] if f'"{word}_level" int64' in sent_profile(server))
    agent.ask(f"Describe {word}.csv")
    assert f'- "{word}_level": int64; 2 to 2' in sent_profile(server)
