"""The first cell of a notebook or script: all that the sandbox predefined, so that it needs no fumehood."""

import base64
import contextlib
import io
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import fumehood_sandbox
from fumehood.privacy.redaction import MARK
from fumehood.store.conversation import Cell, CodeCall, Conversation
from fumehood_sandbox.errors import FileError

from .attachments import MAX_BYTES
from .runnable import relocated, runnable

_GUEST = Path(fumehood_sandbox.__file__).parent / "guest"
_DRAWS = re.compile(r"matplotlib|seaborn|plot|\.hist\(")
_SETUP = """\
# Written by fumehood, not by the model. The zip archive holds what the sandbox provided: the source of
# `load_table`, and the recorded results that `tools` gives back.
import base64 as _base64, pathlib as _pathlib, sys as _sys, tempfile as _tempfile

_fumehood_folder = _tempfile.TemporaryDirectory()
_archive = _pathlib.Path(_fumehood_folder.name, "support.zip")
_archive.write_bytes(_base64.b64decode("{archive}"))
_sys.path.insert(0, str(_archive))

from _fumehood import runtime as _runtime
from _fumehood.runtime import ToolDenied, ToolError, {names}"""


def setup_code(conversation: Conversation, *, for_script: bool) -> str:
    codes = [(cell, runnable(cell).code) for cell in conversation.cells]
    code = "\n".join(code for _, code in codes)
    files = {"__init__.py": b"", "runtime.py": Path(__file__).with_name("runtime.py").read_bytes()}
    modules = [_GUEST / "frames.py", _GUEST / "tool_values.py"]
    if "load_table" in code:
        modules += sorted((_GUEST / "tables").rglob("*.py"))
    files |= {module.relative_to(_GUEST).as_posix(): module.read_bytes() for module in modules}
    calls = list(_calls(conversation, [cell for cell, code in codes if code], files))
    files["calls.json"] = json.dumps(calls).encode()
    names = "display, load_table, tools" if for_script else "load_table, tools"
    setup = _SETUP.format(archive=base64.b64encode(_zipped(files)).decode(), names=names)
    return f"{setup}\n\n_runtime.prepare_charts(as_files={for_script})" if _DRAWS.search(code) else setup


def _calls(conversation: Conversation, cells: Sequence[Cell], files: dict[str, bytes]) -> Iterator[Any]:
    """Adds their replies to `files`."""
    room = MAX_BYTES
    for call in (call for cell in cells for call in cell.calls):
        if call.reply and call.reply not in files:
            with contextlib.suppress(FileError), conversation.open_content(call.reply, call.tool) as stored:
                if stored.seek(0, io.SEEK_END) <= room:
                    room -= stored.tell()
                    stored.seek(0)
                    files[call.reply] = stored.read()
        reply = call.reply if call.reply in files else None
        kept = {name: getattr(call, name) for name in ("tool", "error", "denied", "format")}
        yield kept | {"arguments": _arguments(call), "reply": reply}


def _arguments(call: CodeCall) -> Any:
    try:
        return None if MARK in call.arguments else dict(json.loads(relocated(call.arguments)))
    except (ValueError, TypeError, RecursionError):
        return None


def _zipped(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            # With no date, so that the same conversation gives the same bytes.
            archive.writestr(zipfile.ZipInfo(f"_fumehood/{name}"), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()
