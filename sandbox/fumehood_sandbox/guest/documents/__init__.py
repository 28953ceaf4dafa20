"""Turns one document into text for the knowledge index. The host runs this in a sandbox of its own."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..layout import INPUTS, WORK
from .parsers import Block, DocumentError, parse_html, parse_markdown, parse_pdf, parse_plain, parse_word

RESULT = "parsed.json"
_MAX_CAUSE_CHARS = 200


def parse(name: str, kind: str, encoding: str | None, max_characters: int) -> None:
    """Parse an input file, and write its sections, or why it cannot be read, to `RESULT`."""
    os.unlink(f"{WORK}/{name}")  # The working folder is scanned after each cell, so it must stay small.
    warnings: list[str] = []
    result: dict[str, Any]
    try:
        blocks = _parse_blocks(Path(INPUTS, name).read_bytes(), kind, encoding, warnings)
        result = {"sections": _group_sections(blocks, max_characters), "warnings": warnings}
    except DocumentError as error:
        result = {"problem": str(error)}
    except ImportError as error:
        result = {"problem": f"The sandbox's image lacks {error.name}. Add pypdf and python-docx to it."}
    except MemoryError:
        result = {"problem": "Reading it takes more memory than limits.memory allows. Split it."}
    except Exception as error:  # The libraries raise all kinds on damaged files.
        cause = f"{type(error).__name__}: {error}"[:_MAX_CAUSE_CHARS]
        result = {"problem": f"It is damaged, or is not the {kind} file that its name says ({cause})."}
    Path(WORK, RESULT).write_bytes(json.dumps(result, ensure_ascii=False).encode(errors="replace"))


def _parse_blocks(data: bytes, kind: str, encoding: str | None, warnings: list[str]) -> Iterator[Block]:
    if kind == "PDF":
        return parse_pdf(data, warnings)
    if kind == "Word":
        return parse_word(data)
    readers = {"text": parse_plain, "Markdown": parse_markdown, "HTML": parse_html}
    return readers[kind](data, encoding)


def _group_sections(blocks: Iterable[Block], max_characters: int) -> list[dict[str, Any]]:
    """Start a section at each page and heading. A heading with no text of its own joins the next."""
    sections: list[dict[str, Any]] = []
    headings: list[Block] = []
    has_body, size = False, 0
    for block in blocks:
        if (size := size + len(block.text)) > max_characters:
            raise DocumentError(f"Its text passes knowledge.max_characters ({max_characters:,}). Split it.")
        if not sections or (block.level and has_body) or block.page != sections[-1]["page"]:
            sections.append({"text": [], "page": block.page, "heading": None})
            has_body = False
        if block.level:
            headings = [*(above for above in headings if above.level < block.level), block]
            sections[-1]["heading"] = " > ".join(above.title for above in headings)
        else:
            has_body = has_body or bool(block.text.strip("=- \t\n"))
        sections[-1]["text"].append(block.text)
    return [section | {"text": "".join(section["text"])} for section in sections]
