"""Reading under the `files` rules, and writing into the conversation's outputs."""

import codecs
import fnmatch
import mimetypes
import os
from typing import Annotated, Any, Literal

from pydantic import Field

from fumehood.tools.context import BuiltinContext, ToolError, is_for_model
from fumehood.tools.decorator import tool
from fumehood.tools.definition import Traits
from fumehood.tools.values import Table
from fumehood_sandbox.guest.layout import WORK, is_safe_name

from ..in_sandbox import perform, require_sandbox
from .places import Places

_MAX_PAGE = 4 * 2**20
_MAX_TEXT = 4 * 2**20
_READS = Traits(reads_sandbox=True, is_local=True, sections=("files",))
_MODES = {"create": "x", "replace": "w", "append": "a"}


@_READS
@tool(idempotent=True)
def read_file(
    path: str,
    context: BuiltinContext,
    offset: Annotated[int, Field(ge=0)] = 0,
    limit: Annotated[int, Field(ge=16, le=_MAX_PAGE)] | None = None,
    encoding: str = "utf-8-sig",
) -> dict[str, Any]:
    """Read a text file, a page of whole lines at a time.

    Args:
        path: An attached file, an output, or a file in the allowed folders.
        offset: In bytes: the last page's next_offset.
        limit: The page's size in bytes.
        encoding: Such as gbk or utf-16.

    Returns:
        text, size, and next_offset, which is null after the last page.
    """
    decoder = codecs.getincrementaldecoder(_text_encoding(encoding))()
    is_model = is_for_model(context)
    # The gate would cut the middle out of a longer page, and JSON's escapes take room too.
    page = min(limit or _MAX_PAGE, context.policy.agent.max_output_chars // 2 if is_model else _MAX_PAGE)
    with Places(context).open(path) as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(4)
        file.seek(min(offset, size))
        data = file.read(page)
    is_last = offset + len(data) >= size
    if not (is_last or limit or is_model):
        raise ToolError(f"{path} has {size:,} bytes, more than one page. Pass limit, and follow next_offset.")
    if not is_last:
        data = data[: data.rfind(b"\n", 4) + 1 or None]
    try:
        if offset:  # The byte order mark is only at the start.
            decoder.decode(start)
            decoder.setstate((b"", decoder.getstate()[1]))
        text = decoder.decode(data, is_last)
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ToolError(
            f"{path} is not {encoding.removesuffix('-sig')} text at offset {offset}. Pass its encoding, "
            "such as gbk, utf-16 or cp1252; read a workbook or other binary file with code."
        )
    following = None if is_last else offset + len(data) - len(decoder.getstate()[0])
    return {"text": text, "size": size, "next_offset": following}


@_READS
@tool(idempotent=True)
def list_files(
    context: BuiltinContext, folder: str = "", pattern: str = "*", recursive: bool = False
) -> Table:
    """List files and folders.

    Args:
        folder: Default: the attached files, the outputs and the allowed folders.
        pattern: For names, such as *.csv.
        recursive: Also list what the folders hold.

    Returns:
        path, kind, size and modified.
    """
    rows = [
        (entry.path, entry.kind, entry.size, entry.modified)
        for entry in Places(context).entries(folder, recursive)
        if fnmatch.fnmatchcase(os.path.basename(entry.path).lower(), pattern.lower())
    ]
    return Table(["path", "kind", "size", "modified"], rows, ["text", "text", "int", "zoned"])


@_READS
@tool(idempotent=True)
def file_info(path: str, context: BuiltinContext) -> dict[str, Any]:
    """A file's kind, size in bytes, time of change and media type."""
    entry = Places(context).find(path)
    return {
        "path": entry.path,
        "kind": entry.kind,
        "size": entry.size,
        "modified": entry.modified,
        "media_type": mimetypes.guess_type(f"/{entry.path}")[0] if entry.kind == "file" else None,
    }


@Traits(runs_in_sandbox=True, is_local=True)
@tool
def write_file(
    name: str,
    text: Annotated[str, Field(max_length=_MAX_TEXT)],
    context: BuiltinContext,
    mode: Literal["create", "replace", "append"] = "create",
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Write a text file among the outputs that the user receives.

    Args:
        name: A relative name, such as notes/summary.md.
    """
    require_sandbox(context, "write_file")
    name = name.removeprefix(f"{WORK}/").removeprefix("./")
    if not is_safe_name(name):
        raise ToolError(f"{name!r:.200} cannot name an output. Use a relative name, without '..'.")
    task = {"name": name, "text": text, "encoding": _text_encoding(encoding), "mode": _MODES[mode]}
    return {"name": name, "size": perform(context, context.session.runner, int, "write_file", **task)}


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ToolError(f"There is no text encoding {name!r:.60}. Try utf-8, gbk or utf-16.") from None
    return name
