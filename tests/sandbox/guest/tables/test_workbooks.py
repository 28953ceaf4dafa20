import re
import zipfile
from datetime import datetime

import openpyxl
import pytest
import xlsxwriter

from fumehood_sandbox.guest.tables.loading import load
from fumehood_sandbox.guest.tables.report import TableError

ROWS = [["name", "n"], ["Ann", 1], ["Bo", 2]]
TABLE = {"name": ["Ann", "Bo"], "n": [1, 2]}


def test_the_first_sheet_with_a_table_is_read_and_the_others_named(workbook):
    path = workbook(Empty=[], Notes=[["by", "Ann"], ["for", "Bo"]], Data=ROWS, More=[["x"], [5]])
    loaded = load(path)
    assert (loaded.sheet, loaded.frame.to_dict("list")) == ("Data", TABLE)
    assert loaded.notes[0].is_warning
    assert loaded.notes[0].fix == [{"sheet": "Notes"}, {"sheet": "More"}]
    assert load(path, sheet="more").frame.equals(load(path, sheet=3).frame)
    assert load(path.rename(path.with_suffix(".csv"))).sheet == "Data"
    with pytest.raises(TableError, match="'Data', 'More'"):
        load(path.with_suffix(".csv"), sheet="Sheet1")


def test_a_report_with_merged_cells(workbook):
    rows = [
        ["销售报表"],
        ["地区", "城市", "上半年", None, "运费"],
        [None, None, "数量", "金额"],
        ["华东", "上海", 1, 10, 5],
        [None, "南京", 2, 20],
        [None, "小计", 3, 30, 5],
        ["华北", "北京", 4, 40, 6],
        ["合计", None, "=C6+C7", "=D6+D7"],
    ]
    path = workbook("A1:E1", "A2:A3", "B2:B3", "C2:D2", "E2:E3", "A4:A6", "E4:E5", "A8:B8", data=rows)
    loaded = load(path)
    assert loaded.frame.fillna(0).to_dict("list") == {
        "地区": ["华东", "华东", "华北"],
        "城市": ["上海", "南京", "北京"],
        "上半年 数量": [1, 2, 4],
        "上半年 金额": [10, 20, 40],
        "运费": [5, 0, 6],
    }
    assert loaded.set_aside["row"].tolist() == [1, 6, 8]
    assert load(path, fill_merged=True).frame["运费"].tolist() == [5, 5, 6]
    assert load(path, fill_merged=False).frame["地区"].isna().sum() == 1


def test_formulas_that_were_never_calculated(workbook):
    path = workbook(data=[["n", "twice"], [1, "=A2*2"], [2, 4]])
    with pytest.raises(TableError, match=r"row 2.*=A2\*2.*formulas='missing'"):
        load(path)
    assert load(path, formulas="missing").frame["twice"].isna().tolist() == [True, False]
    assert load(path, formulas="text").frame["twice"][0] == "=A2*2"


def test_a_writers_placeholder_is_not_a_result(tmp_path):
    def save(*result):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_column(0, 0, ["n", 1])
            sheet.write_formula(2, 0, "=A2*2", None, *result)
        return tmp_path / "book.xlsx"

    assert load(save(2)).frame["n"].tolist() == [1, 2]
    assert "#DIV/0!" in load(save("#DIV/0!")).notes[0].message
    with pytest.raises(TableError, match="no saved result"):
        load(save())


def rewrite(path, change):
    """Save a workbook again, with a change to the XML of each of its parts."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, xml in parts.items():
            archive.writestr(name, change(xml))
    return path


def test_a_text_formula_with_no_result_differs_from_an_empty_result(workbook):
    def save(result):
        cell = b'<c r="B2" t="str"><f>A2</f>%b</c>' % result
        path = workbook(data=[["n", "copy"], [1, "=A2"], [2, 2]])
        return rewrite(path, lambda xml: re.sub(rb'<c r="B2".*?</c>', cell, xml))

    assert load(save(b"<v></v>")).frame["copy"].isna().tolist() == [True, False]
    with pytest.raises(TableError, match="no saved result"):
        load(save(b""))


def test_a_zip_whose_headers_give_different_times(workbook):
    data = bytearray((path := workbook(data=ROWS)).read_bytes())
    for header in re.finditer(rb"PK\x03\x04", bytes(data)):
        data[header.start() + 10] ^= 1
    path.write_bytes(data)
    assert load(path).frame.to_dict("list") == TABLE


def test_day_numbers_count_from_1904_if_the_workbook_does(tmp_path):
    book = openpyxl.Workbook()
    book.epoch = openpyxl.utils.datetime.CALENDAR_MAC_1904
    book.active.append(["day", "serial"])
    book.active.append([datetime(2025, 3, 14), 44268])
    book.save(path := tmp_path / "book.xlsx")
    assert load(path, dtype={"serial": "date"}).frame.iloc[0].tolist() == [datetime(2025, 3, 14)] * 2


def test_ods(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in ROWS)
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="data">{rows}</table:table>')
    assert load(tmp_path / "book.ods").frame.to_dict("list") == TABLE
