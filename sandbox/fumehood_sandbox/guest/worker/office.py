"""Marks Chinese text as Chinese in the Word documents and slides that cells save.

The viewer chooses the font by the text's language. Unmarked, it takes a Japanese font, and a second one for
the characters which that lacks.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_DRAWING = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
_HAN, _KANA_OR_HANGUL = re.compile("[\u4e00-\u9fff]"), re.compile("[\u3041-\u30fa\uac00-\ud7a3]")


def adapt_documents(module: Any) -> None:
    """Mark what python-docx saves."""
    _before_saving(module.Document, _mark_document)


def adapt_slides(module: Any) -> None:
    """Mark what python-pptx saves."""
    _before_saving(module.Presentation, _mark_slides)


def _before_saving(kind: Any, mark: Callable[[Any], None]) -> None:
    save = kind.save

    @functools.wraps(save)
    def mark_and_save(self: Any, *args: Any, **kwargs: Any) -> None:
        mark(self)
        save(self, *args, **kwargs)

    kind.save = mark_and_save


def _is_chinese(text: str) -> bool:
    return bool(_HAN.search(text)) and not _KANA_OR_HANGUL.search(text)


def _mark_document(document: Any) -> None:
    if not _is_chinese("".join(each.text or "" for each in document.element.iter(f"{_WORD}t"))):
        return
    # Only these, which python-docx's template has. A user's own document keeps its language.
    for language in document.styles.element.iterfind(f"{_WORD}docDefaults//{_WORD}lang"):
        if language.get(f"{_WORD}eastAsia") == "en-US":
            for each in (language, *document.settings.element.iter(f"{_WORD}themeFontLang")):
                each.set(f"{_WORD}eastAsia", "zh-CN")


def _mark_slides(deck: Any) -> None:
    runs = [run for slide in deck.slides for run in slide.element.iter(f"{_DRAWING}r")]
    if _is_chinese("".join(run.text for run in runs)):
        for run in runs:
            if _HAN.search(run.text) and not run.get_or_add_rPr().get("lang"):
                run.get_or_add_rPr().set("lang", "zh-CN")
