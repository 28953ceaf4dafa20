import itertools

import openpyxl
import pytest

from fumehood_sandbox.guest.tables.loading import load


@pytest.fixture
def read(tmp_path):
    """Return a function that saves text or bytes as a file and loads it."""

    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load(tmp_path / name, **options)

    return read


@pytest.fixture
def workbook(tmp_path):
    """Return a function that saves sheets, given as lists of rows. It merges ranges on the last sheet."""
    numbers = itertools.count()

    def workbook(*merged, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
        book.save(path := tmp_path / f"book{next(numbers)}.xlsx")
        return path

    return workbook
