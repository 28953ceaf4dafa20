"""Stores the values of formulas in each workbook that openpyxl or XlsxWriter saves.

Neither library calculates, so previews and pandas would show blanks or zeros. `values` does the work, in a
child process, and `review` decides which formulas the engine can be trusted with.
"""
# XlsxWriter has no public hook for saving.
# ruff: noqa: SLF001

import contextlib
import functools
import importlib.util
import io
import os
import re
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from ..catalog.isolation import describe_each
from ..worker import hints

_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
_CHUNK_BYTES = 2**20


def adapt_openpyxl(module: Any) -> None:
    """Calculate what `Workbook.save` writes."""
    save = module.save_workbook

    @functools.wraps(save)
    def save_calculated(workbook: Any, filename: Any) -> Any:
        result = save(workbook, saved := io.BytesIO())
        _write(saved, filename)
        return result

    module.save_workbook = save_calculated


def adapt_xlsxwriter(module: Any) -> None:
    """Calculate what `Workbook.close` writes."""
    store = module.Workbook._store_workbook

    def store_calculated(workbook: Any) -> None:
        target, saved = workbook.filename, io.BytesIO()
        if isinstance(target, str | os.PathLike):
            Path(target).write_bytes(b"")  # Fails while the workbook can still be closed again.
        workbook.filename = saved
        try:
            store(workbook)
        finally:
            workbook.filename = target
        _write(saved, target)

    module.Workbook._store_workbook = store_calculated


def _write(saved: io.BytesIO, target: Any) -> None:
    """Write a workbook, with its values, to a path or an open file. Report what has no value."""
    is_path = isinstance(target, str | os.PathLike)
    name = os.path.basename(str(target if is_path else getattr(target, "name", "the workbook")))
    data, problem = saved.getvalue(), ""
    # An image that the policy names may lack the engine.
    if _has_formulas(saved) and importlib.util.find_spec("formualizer"):
        try:
            data, problem = _calculate(data)
        except OSError as error:  # There is no room for a file or a process.
            problem = f"No formula has a value: {error.strerror}."
    hints.add(problem and f"In {name}: {problem}", about=name)
    with open(target, "wb") if is_path else contextlib.nullcontext(target) as file:
        file.write(data)
        file.flush()


def _has_formulas(saved: io.BytesIO) -> bool:
    with zipfile.ZipFile(saved) as archive:
        for name in filter(_SHEET.fullmatch, archive.namelist()):
            with archive.open(name) as sheet:
                chunk = b""
                while more := sheet.read(_CHUNK_BYTES):
                    if b"</f>" in (chunk := chunk[-3:] + more):
                        return True
    return False


def _calculate(data: bytes) -> tuple[bytes, str]:
    from .values import store_values

    # In a child, the engine can be stopped, and leaves no threads that a checkpoint would lose.
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "book.xlsx")).write_bytes(data)
        [outcome] = describe_each(store_values, [str(path)])
        return path.read_bytes(), outcome.get(
            "report", "No formula has a value: it is too large to calculate."
        )
