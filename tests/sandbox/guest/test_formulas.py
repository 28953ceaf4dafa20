"""Tests that a saved workbook holds the values of its formulas, and never a wrong one."""

import json
import re
from pathlib import Path

import pytest

from fumehood import Sandbox
from fumehood_sandbox.guest.formulas.review import FUNCTIONS

# Each formula, with the value that LibreOffice 7.4 gave it in the workbook of `build`.
EXPECTED = json.loads(Path(__file__).with_name("formula_values.json").read_text("utf-8"))

SETUP = """
import datetime, io, json, zipfile, openpyxl, pandas as pd, xlsxwriter

def build(formulas, path="book.xlsx"):
    book = xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"})
    sheet, data = book.add_worksheet("F"), book.add_worksheet("Data")
    rows = [("East", 120.5, 1), ("West", 80, None), ("East", 99.99, 4), ("华东", 310, None), ("West", -20, 2),
            ("East", 150, 2)]
    data.add_table("A1:J7", {"name": "Sales", "columns": [
        *({"header": name} for name in "Region Item Amount Units Day Gap Month Code Cash".split()),
        {"header": "Double", "formula": "=Sales[@[Amount]]*2"}]})
    for at, (region, amount, gap) in enumerate(rows):
        day = datetime.date(2025, 1, 31) + datetime.timedelta(20 * at)
        month, code, cash = f"2025-0{at // 2 + 1}", f"00{at % 2}", 90 if at else -300
        data.write_row(at + 1, 0, [region, f"i{at}", amount, at + 1, day, gap, month, code, cash])
    book.add_worksheet("My Data").write("A1", 4)
    book.add_worksheet("汇总").write("A1", 5)
    book.define_name("Rate", "='My Data'!$A$1")
    book.define_name("Amounts", "=Data!$C$2:$C$7")
    for cell, formula in formulas.items():
        sheet.write(cell, formula)
    book.close()

def values(cells, path="book.xlsx"):
    sheet = openpyxl.load_workbook(path, data_only=True).worksheets[0]
    print(json.dumps([sheet[cell].value for cell in cells]))
"""


@pytest.fixture(scope="module")
def box(make_policy):
    with Sandbox(make_policy()) as box:
        assert box.run(SETUP).ok
        yield box


def run(box, code):
    result = box.run(code)
    assert result.ok, result.for_model()
    return json.loads(result.stdout or "null"), " ".join(result.notes)


def calculate(box, **formulas):
    return run(box, f"formulas = {formulas!r}\nbuild(formulas)\nvalues(formulas)")


def test_ordinary_formulas_have_the_values_that_libreoffice_gives(box):
    found, note = calculate(box, **{f"A{row}": formula for row, formula in enumerate(EXPECTED, 1)})
    close = {key: pytest.approx(v, rel=1e-7) if type(v) is float else v for key, v in EXPECTED.items()}
    assert dict(zip(EXPECTED, found, strict=True)) == close
    assert note == ""


def test_every_function_that_is_calculated_was_compared():
    assert FUNCTIONS.keys() - set(re.findall(r"([A-Z][A-Z\d.]*)\(", " ".join(EXPECTED))) == {"XLOOKUP"}


def test_xlookup_which_that_libreoffice_lacks(box):
    found = calculate(
        box,
        A1='=_xlfn.XLOOKUP("west",Data!A:A,Data!C:C)',
        A2='=_xlfn.XLOOKUP("North",Data!A2:A7,Data!C2:C7,"none")',
        A3='=_xlfn.XLOOKUP("West",Data!A2:A7,Data!C2:C7,,0,-1)',
        A4="=_xlfn.XLOOKUP(3.5,Data!D2:D7,Data!C2:C7,,1)",
        A5='=_xlfn.XLOOKUP(1,(Data!A2:A7="East")*(Data!D2:D7>3),Data!C2:C7)',
    )
    assert found == ([80, "none", -20, 310, 150], "")


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        ("=1/0", "gives #DIV/0!"),
        ('=VLOOKUP("Zed",Data!A:C,3,FALSE)', "gives #N/A"),
        ("=IFERROR(#REF!,0)", "holds #REF!"),
        ("=Missing!A1", "gives #REF!"),
        ("=IFERROR(NOSUCH(1),0)", "uses NOSUCH"),
        ("=IFERROR(nothing,0)", "the name nothing"),
        ("=SUM(Data!C2:C7", "not a valid formula"),
        ("=MAXIFS(Data!C:C,Data!D:D,1)", "as _xlfn.MAXIFS"),
        ("=SUM('My Data:汇总'!A1)", "several sheets"),
        ("=IFERROR([1]Other!A1,0)", "another file"),
        ("=SUM(Data!C2:C7*Data!D2:D7)", "has a range"),
        ("=Amounts", "has a range"),
        # The engine alone gives each of these a plausible, wrong number.
        ('=SUMPRODUCT(--(LEFT(Data!A2:A7,1)="E"))', "has a range"),
        ('=SUM(SUMIF(Data!A:A,{"East","West"},Data!C:C))', "has a range"),
        ("=IFERROR(SUMPRODUCT((MONTH(Data!E2:E7)=1)*Data!C2:C7),0)", "has a range"),
        ('=LOOKUP(2,1/(Data!A2:A7="West"),Data!C2:C7)', "has a range"),
        ('=TEXT(12345,"0.00E+00")', "gives TEXT a format"),
        ('=IFERROR(YEAR("2025-03-04"),0)', "stored as text"),
    ],
)
def test_a_formula_that_fails_is_reported_and_the_others_have_values(box, formula, reason):
    found, note = calculate(box, A1=formula, B1="=SUM(Data!D:D)")
    assert found == [None, 21]
    assert note.startswith("In book.xlsx: F!A1: ") and reason in note


def test_what_depends_on_an_unknown_value_has_none(box):
    found, note = calculate(box, A1="=NOSUCH()", B1="=IFERROR(A1,0)", C1="=COUNT(B:B)+1", D1="=Data!J3")
    assert found == [None, None, None, 160]
    assert "F!B1, F!C1" in note


@pytest.mark.parametrize("total", ['=SUMIF(Units[n],">0")', "=COUNT(Named)", "=COUNT('It''s'!2:2)"])
def test_an_unknown_value_is_followed_through_tables_names_and_rows(box, total):
    code = f"""
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.table import Table
book = openpyxl.Workbook()
book.active.append([{total!r}, "=1+1"])
other = book.create_sheet("It's")
other["A1"], other["A2"] = "n", "=NOSUCH()"
other.add_table(Table(displayName="Units", ref="A1:A2"))
book.defined_names["Named"] = DefinedName("Named", attr_text="'It''s'!$A$2")
book.save("book.xlsx")
values(["A1", "B1"])"""
    assert run(box, code)[0] == [None, 2]


def test_a_circle_leaves_no_zeros(box):
    found, note = calculate(box, A1="=B1+1", B1="=A1")
    assert found == [None, None] and "in a circle" in note


def test_an_array_over_several_cells_leaves_no_zeros(box):
    code = """
with xlsxwriter.Workbook("book.xlsx") as book:
    sheet = book.add_worksheet()
    sheet.write_column("A1", [3, 0])
    sheet.write_array_formula("B1:C2", "{=A1:A2+1}")
    sheet.write_row("D1", ["=C2+1", "=A1+1"])
values(["A2", "B1", "C2", "D1", "E1"])"""
    found, note = run(box, code)
    assert found == [0, None, None, None, 4] and "fills several cells" in note


@pytest.mark.parametrize(
    "code",
    [
        "table.to_excel('book.xlsx', engine='openpyxl', index=False)",
        "table.to_excel('book.xlsx', engine='xlsxwriter', index=False)",
        "table.to_excel(held := io.BytesIO(), index=False); open('book.xlsx', 'wb').write(held.getvalue())",
        "b = openpyxl.Workbook(write_only=True); s = b.create_sheet()\n"
        "for row in [list(table), *table.values.tolist()]: s.append(row)\nb.save('book.xlsx')",
        "table.to_excel('book.xlsx', index=False)\n"
        "with pd.ExcelWriter('book.xlsx', mode='a', engine='openpyxl') as w:\n"
        "    table.to_excel(w, sheet_name='More')",
    ],
)
def test_each_way_of_writing_has_values_in_the_same_cell(box, code):
    table = """table = pd.DataFrame({'a': [2, 3], 'b': ['=A2*10', '=A3&"<件>"']})"""
    found, _ = run(box, f"{table}\n{code}\nprint(json.dumps(pd.read_excel('book.xlsx').b.tolist()))")
    assert found == [20, "3<件>"]


def test_a_table_has_its_calculated_column_and_its_totals(box):
    code = """
import polars
polars.DataFrame({"a": [1, 2]}).write_excel("book.xlsx", column_totals=True, formulas={"b": "=[@a]*2"})
values(["B2", "B3", "A4"])"""
    assert run(box, code) == ([2, 4, 3], "")


def test_only_the_values_change(box):
    code = """
import subprocess, sys
MAKE = '''
import datetime, xlsxwriter
with xlsxwriter.Workbook(path) as book:
    book.set_properties({"created": datetime.datetime(2025, 1, 1)})
    sheet = book.add_worksheet()
    sheet.write_column("A1", [1, 2, "=IF(A1<A2, A1 + A2, 0)"], book.add_format({"bold": True}))
    sheet.write_comment("A1", "A comment")
    sheet.conditional_format("A1:A3", {"type": "data_bar"})
    sheet.add_sparkline("B1", {"range": "A1:A3"})
    chart = book.add_chart({"type": "line"})
    chart.add_series({"values": "=Sheet1!A1:A2"})
    sheet.insert_chart("C1", chart)
'''
exec(MAKE, {"path": "ours.xlsx"})
subprocess.run([sys.executable, "-c", "path = 'plain.xlsx'" + MAKE], check=True)
archives = map(zipfile.ZipFile, ["ours.xlsx", "plain.xlsx"])
ours, plain = ({name: each.read(name) for name in each.namelist()} for each in archives)
part = "xl/worksheets/sheet1.xml"
assert ours.pop(part) == plain.pop(part).replace(b"</f><v>0</v>", b"</f><v>3</v>")
assert ours == plain and "xl/charts/chart1.xml" in ours"""
    run(box, code)


def test_a_chart_of_formulas_holds_no_zeros(box):
    code = """
with xlsxwriter.Workbook("book.xlsx") as book:
    sheet, chart = book.add_worksheet(), book.add_chart({"type": "column"})
    sheet.write_column("A1", [7, "=A1*6", "=1/0"])
    chart.add_series({"values": "=Sheet1!$A$1:$A$3"})
    sheet.insert_chart("C1", chart)
print(json.dumps(zipfile.ZipFile("book.xlsx").read("xl/charts/chart1.xml").decode()))"""
    assert re.findall("<c:v>(.*?)</c:v>", run(box, code)[0]) == ["7", "42"]


def test_a_formula_that_was_corrected_in_the_same_cell_is_not_reported(box):
    assert run(box, "build({'A1': '=1/0'}); build({'A1': '=1/2'}); values(['A1'])") == ([0.5], "")


def test_too_many_formulas_are_saved_without_values(box):
    code = """
with xlsxwriter.Workbook("book.xlsx") as book:
    book.add_worksheet().write_column("A1", ["=1+1"] * 100_001)
print(zipfile.ZipFile("book.xlsx").read("xl/worksheets/sheet1.xml").count(b"<v>"))"""
    found, note = run(box, code)
    assert found == 0 and "more than 100,000" in note
