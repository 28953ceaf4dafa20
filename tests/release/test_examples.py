"""The manual's examples work. blocks.py says how to mark one that cannot run here."""

import contextlib
import json
import re
import shutil
import sqlite3
import tomllib
from pathlib import Path

import openpyxl
import pytest
from blocks import BLOCKS, CHECKOUT, written_in

from fumehood import Chain, Policy, Sandbox
from fumehood.cli import main
from fumehood.cli.parser import parse
from fumehood.models.scripted import Reply, ScriptedServer
from support import ok

SHELL = written_in("sh", "console", "")
TESTED = {"python", "toml", "json", "sh", "console", ""}
NOT_OURS_TO_RUN = {"mermaid", "text", "sql", "yaml", "ini"}
CHART = "import pandas as pd; pd.read_csv('{}').groupby('region').revenue.sum().plot.bar();"
# A tour runs the named commands of some pages in order, in one folder.
TOURS = {
    "first steps": (["README.md", "docs/getting-started.md", "examples/README.md"], {"run"}),
    "asking": (["README.md", "docs/guide/asking.md"], {"ask", "profile", "calc"}),
    "data": (["docs/guide/data.md"], {"run", "knowledge"}),
    "reports": (["docs/guide/reports.md"], {"ask", "history", "replay", "export"}),
    "projects": (["docs/guide/projects.md"], {"project"}),
    "tools": (["docs/guide/tools.md"], {"tools", "chain"}),
    "operating": (["docs/operations/policy.md", "docs/operations/server.md"], {"policy", "keys", "audit"}),
}


def first_block(page, language):
    return next(block.text for block in BLOCKS if (block.page, block.language) == (page, language))


def as_pattern(shown):
    """Turn a command's shown output into a pattern, in which a line of `...` stands for any lines."""
    return "".join(r"(?:.*\n)*" if line == "...\n" else re.escape(line) for line in shown.splitlines(True))


def each(blocks):
    return pytest.mark.parametrize("block", blocks, ids=str)


@pytest.fixture
def desk(tmp_path, monkeypatch, make_policy):
    """Work in a folder with the files that the manual names, and a model that charts the attached file."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(CHECKOUT / "examples", "examples")
    for folder in ("exports", "handbook", "data/public", "data/hr"):
        Path(folder).mkdir(parents=True)
    for name in ("sales.csv", "november.csv", "december.csv", "exports/2025.csv", "data/hr/pay.csv"):
        shutil.copy("examples/sales.csv", name)
    Path("report.csv").write_text(first_block("docs/guide/data.md", "text"))
    Path("handbook/leave.md").write_text("# Leave\n\nEach employee has fifteen days of paid leave a year.\n")
    Path("order.toml").write_text(next(block.text for block in BLOCKS if "[[steps]]" in block.text))
    monkeypatch.syspath_prepend("examples")

    def replies():
        while True:
            name = "november.csv" if "november.csv" in json.dumps(model.requests[-1]) else "sales.csv"
            yield from (Reply(code=CHART.format(name)), Reply(text="The chart shows it."))

    with ScriptedServer(replies()) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
        monkeypatch.setenv("FUMEHOOD_MODEL", "scripted")
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-cluster"))  # No example may reach a real one.
        yield


def test_no_block_escapes_by_its_language_or_a_misspelt_mark():
    assert [str(block) for block in BLOCKS if block.language not in TESTED | NOT_OURS_TO_RUN] == []
    assert [str(block) for block in BLOCKS if not re.fullmatch("|cell|not tested: .+", block.mark)] == []


@each(written_in("python"))
def test_python_runs_and_prints_what_its_comments_say(block, desk, capsys):
    exec(compile(block.text, str(block), "exec"), {"__name__": "__main__"})
    printed = capsys.readouterr().out.splitlines()
    assert [said for said in re.findall(r"print\(.*\)  # (.*)", block.text) if said not in printed] == []
    assert "None" not in printed, "A cell failed, so it has no value."


def test_cells_run(desk, make_policy):
    book = openpyxl.Workbook()
    book.active.title = "Costs"
    for row in (["item", "cost"], ["rent", 900]):
        book.active.append(row)
    book.save("book.xlsx")
    with contextlib.closing(sqlite3.connect("shop.db")) as shop:
        shop.execute("CREATE TABLE orders AS SELECT '2024-05-01' AS placed, '华东' AS region")
    policy = make_policy(tools={"allow": ["sql_*"]}, databases={"shop": {"url": "shop.db"}})
    with Sandbox(policy, files=["book.xlsx", "exports"]) as box:
        for block in written_in("python", mark="cell"):
            ok(box, block.text)
        assert ok(box, "len(orders), len(costs), len(year)").text == "(1, 1, 1846)"


@each(written_in("toml"))
def test_toml_is_a_policy_or_a_chain(block, tmp_path, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", block.text):
        scheme = "postgresql" if name in ("SHOP_URL", "DATABASE_URL") else "https"
        is_address = name.endswith(("_URL", "_PROXY"))
        monkeypatch.setenv(name, f"{scheme}://example.com/" if is_address else "sample-secret")
    (path := tmp_path / "example.toml").write_text(block.text, "utf-8")
    kind = Chain if "steps" in tomllib.loads(block.text) else Policy
    assert isinstance(kind.load(path), kind)


@each(written_in("json"))
def test_json_is_valid(block):
    assert json.loads(block.text)


@each([block for block in SHELL if block.commands()])
def test_commands_parse(block):
    for arguments, _ in block.commands():
        assert parse(arguments).command


@pytest.mark.parametrize(("pages", "names"), TOURS.values(), ids=TOURS)
def test_the_main_commands_run(pages, names, desk, capsys):
    commands = [each for page in pages for block in SHELL if block.page == page for each in block.commands()]
    chosen = [(words, shown) for words, shown in commands if words[0] in names]
    assert {words[0] for words, _ in chosen} == names
    for words, shown in chosen:
        status, (out, err) = main(words), capsys.readouterr()
        printed = err + out  # Progress comes before the result.
        if shown is None:
            assert status == 0, f"{words}\n{printed}"
        else:
            assert re.fullmatch(as_pattern(shown), printed), printed


def test_every_console_block_is_in_a_tour():
    for block in written_in("console"):
        toured = {name for pages, names in TOURS.values() if block.page in pages for name in names}
        assert {words[0] for words, _ in block.commands()} <= toured, block
