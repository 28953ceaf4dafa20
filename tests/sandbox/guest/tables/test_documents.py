"""The tables of PDF and Word documents."""

import docx
import pypdf
import pytest
from matplotlib import rc_context
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from fumehood_sandbox.guest.tables import list_tables
from fumehood_sandbox.guest.tables.loading import load
from fumehood_sandbox.guest.tables.report import TableError

HEADER = ["City", "Units sold", "Amount"]
FIRST, SECOND = [["New York", "1", "1,200.50"], ["Reno", "", "3.25"]], [["San Jose", "4", "7.00"]] * 2
COSTS = [["Item", "Kind", "Cost"], ["Rent", "fixed", "5"], ["Tea", "other", "6"]]
PROSE = "Sales rose by 12 percent in 2024, as the table shows, and costs fell."


def save_pdf(path, pages, rules):
    """Save pages of paragraphs and tables. `rules` has "-" to rule the rows, and "|" the columns."""
    with rc_context({"pdf.fonttype": 42}), PdfPages(path) as document:
        for number, page in enumerate(pages, 1):
            figure, y = Figure((8, 10)), 0.9
            for block in page:
                rows = [[block]] if isinstance(block, str) else block
                edges = [y - 0.02 * row for row in range(len(rows) + 1)]
                for bottom, row in zip(edges[1:], rows, strict=True):
                    for x, side, cell in zip(
                        (0.11, 0.49, 0.69), ("left", "right", "right"), row, strict=False
                    ):
                        figure.text(x, bottom + 0.005, cell, ha=side)
                if rows is block:
                    for edge in edges if "-" in rules else [*edges[:2], edges[-1]]:
                        figure.add_artist(Line2D([0.1, 0.7], [edge, edge]))
                    for x in (0.1, 0.3, 0.5, 0.7) if "|" in rules else ():
                        figure.add_artist(Line2D([x, x], [y, edges[-1]]))
                y = edges[-1] - 0.015
            figure.text(0.1, 0.05, "Acme Ltd")
            figure.text(0.8, 0.05, f"Page {number}")
            document.savefig(figure)
    return path


@pytest.mark.parametrize("rules", ["-|", "|", ""])
@pytest.mark.parametrize("repeated", [[HEADER], []], ids=["header again", "no header"])
def test_a_pdf_table_runs_over_pages(tmp_path, rules, repeated):
    total = ["Total", "9", "1,217.75"]
    pages = [
        [PROSE, "Table 1: Sales", [HEADER, *FIRST]],
        [[*repeated, *SECOND, total], "Table 2: Costs", COSTS],
    ]
    path = save_pdf(tmp_path / "a.pdf", pages, rules)
    assert load(path).frame.fillna(0).to_dict("list") == {
        "City": ["New York", "Reno", "San Jose", "San Jose"],
        "Units sold": [1, 0, 4, 4],
        "Amount": [1200.5, 3.25, 7, 7],
    }
    assert [(each.title, each.rows) for each in list_tables(path)] == [
        ("Table 1: Sales", 4),
        ("Table 2: Costs", 2),
    ]
    assert load(path, table="costs").frame["Cost"].tolist() == [5, 6]


def test_a_striped_pdf_table_with_wrapped_cells_and_names_that_are_not_above_their_numbers(tmp_path):
    figure = Figure((8, 10))
    lines = [("City", "Note", "Units", "Amount"), ("Reno", "paid in", "1", "1,200.50"), ("", "three", "", "")]
    lines += [
        ("", "equal", "", ""),
        ("", "parts", "", ""),
        ("Oslo", "open", "22", "3.25"),
        ("Rome", "late", "4", "7"),
    ]
    for number, line in enumerate(lines):
        places = (0.1, 0.25, 0.53, 0.7) if number else (0.1, 0.25, 0.4, 0.55)
        for column, (x, cell) in enumerate(zip(places, line, strict=True)):
            figure.text(x, 0.9 - 0.02 * number, cell, ha="right" if number and column > 1 else "left")
            if number % 2:
                figure.add_artist(
                    Rectangle((0.09 + column * 0.155, 0.895 - 0.02 * number), 0.155, 0.02, lw=0)
                )
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(tmp_path / "a.pdf")
    assert load(tmp_path / "a.pdf").frame.to_dict("list") == {
        "City": ["Reno", "Oslo", "Rome"],
        "Note": ["paid in three equal parts", "open", "late"],
        "Units": [1, 22, 4],
        "Amount": [1200.5, 3.25, 7],
    }


def test_a_new_table_on_the_next_page_is_not_joined(tmp_path):
    pages = [[[HEADER, *FIRST]], [COSTS], ["Table 3: More costs", COSTS]]
    assert [each.rows for each in list_tables(save_pdf(tmp_path / "a.pdf", pages, "-|"))] == [2, 2, 2]


def test_a_pdf_that_gives_no_table_says_why(tmp_path, read):
    with pytest.raises(TableError, match="no table"):
        load(save_pdf(tmp_path / "a.pdf", [[PROSE, PROSE]], ""))
    blank = pypdf.PdfWriter()
    blank.add_blank_page(100, 100)
    blank.write(tmp_path / "blank.pdf")
    with pytest.raises(TableError, match="scan"):
        load(tmp_path / "blank.pdf")
    with pytest.raises(TableError, match="damaged"):
        read(b"%PDF-1.4 cut")


def test_a_pdf_with_a_password(tmp_path):
    def locked(password):
        writer = pypdf.PdfWriter(clone_from=save_pdf(tmp_path / "a.pdf", [[COSTS]], "-|"))
        writer.encrypt(password, "owner", algorithm="AES-256")
        writer.write(tmp_path / "locked.pdf")
        return tmp_path / "locked.pdf"

    assert len(load(locked("")).frame) == 2  # It only forbids changes.
    with pytest.raises(TableError, match="password"):
        load(locked("secret"))


def test_word_tables_with_merged_cells(tmp_path):
    document = docx.Document()
    sales = [["地区", "上半年", ""], ["", "数量", "金额"], ["华东", "1", "1,200.5"], ["", "2", "20"]]
    for title, rows in {"表1 销售": sales, "Costs": COSTS}.items():
        document.add_paragraph(title)
        table = document.add_table(len(rows), 3)
        for at, text in enumerate(cell for row in rows for cell in row):
            table.cell(*divmod(at, 3)).text = text
    for first, last in [((0, 0), (1, 0)), ((0, 1), (0, 2)), ((2, 0), (3, 0))]:
        document.tables[0].cell(*first).merge(document.tables[0].cell(*last))
    document.save(path := tmp_path / "a.docx")
    expected = {"地区": ["华东", "华东"], "上半年 数量": [1, 2], "上半年 金额": [1200.5, 20]}
    assert load(path).frame.to_dict("list") == expected
    assert [(each.title, each.arguments) for each in list_tables(path)] == [
        ("表1 销售", {"table": 1}),
        ("Costs", {"table": 2}),
    ]
    docx.Document().save(path)
    with pytest.raises(TableError, match="no table"):
        load(path)
