"""Finds an answer's key figures and sections. It only selects: every word is the answer's own."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markdown_it.token import Token

from .prose import plain

_MAX_FIGURES = 4
_MAX_CAPTION_CHARS = 170
_MAX_FIGURE_CHARS = 18
_SENTENCE_END = re.compile(r"(?<=[。！？；])|(?<=[.!?;])(?=\s+[^a-z\s])|(?<=;)(?=\s)")
_UNIT = re.compile(r" ?(?:美?元|[件台人笔天倍]|个百分点)")
# Alone, these are more often a year, a month or a rank than a result.
_MINOR = re.compile(r"\d{1,2}|(?:19|20)\d\d")
_SECTION = re.compile(
    r"(?i)(?:\d[.、] ?)?(?:(?:key |main )?(?:findings|insights|observations|takeaways)|recommendations?"
    r"|next steps|caveats|assumptions|notes|\w{0,4}(?:发现|洞察|建议)|下一步|假设|说明|注意事项)"
    r"(?: and \w+|[与和及]\w{1,4})?[:：]?"
)


@dataclass(frozen=True)
class KeyFigure:
    """A number from the answer that the report displays prominently."""

    text: str
    step: int
    caption: list[Token]
    """The sentence that states the figure."""
    is_bold: bool


def key_figures(tokens: Sequence[Token]) -> list[KeyFigure]:
    """Pick up to four numbers that a step's output supports: one for each sentence, and bold ones first."""
    found: dict[str, KeyFigure] = {}
    for opening, token in itertools.pairwise(tokens):
        if opening.type == "paragraph_open":
            for sentence in _sentences(token.children or ()):
                fresh = [figure for figure in _figures_in(sentence) if figure.text not in found]
                if best := max(fresh, key=lambda figure: figure.is_bold, default=None):
                    found[best.text] = best
    chosen = sorted(found, key=lambda text: not found[text].is_bold)[:_MAX_FIGURES]
    # A single figure would only repeat the answer.
    return [figure for text, figure in found.items() if text in chosen] if len(chosen) > 1 else []


def split_sections(tokens: list[Token]) -> tuple[list[Token], list[Token]]:
    """Split an answer where its first section of findings or recommendations begins."""
    starts = []
    for at, token in enumerate(tokens):
        if token.type in ("heading_open", "paragraph_open") and token.level == 0:
            inline, closing = tokens[at + 1 : at + 3]
            if _SECTION.fullmatch(title := plain(inline.children or ()).strip()):
                token.type, closing.type = "heading_open", "heading_close"
                token.meta["is_section"] = True
                inline.children = [Token("text", "", 0, content=title.rstrip(":："))]
                starts.append(at)
    at = starts[0] if starts else len(tokens)
    return tokens[:at], tokens[at:]


def _sentences(tokens: Sequence[Token]) -> Iterator[list[tuple[Token, bool]]]:
    """Yield each sentence as (token, is bold) pairs, without emphasis tokens, which can span sentences."""
    sentence: list[tuple[Token, bool]] = []
    bold = 0
    for token in tokens:
        if token.type.startswith("s_"):
            return  # Text that is struck out holds no key figure.
        if token.tag == "strong":
            bold += token.nesting
        elif token.type == "hardbreak":
            yield sentence
            sentence = []
        elif token.type == "text":
            # What follows a full stop may be in the next token.
            *ended, rest = _SENTENCE_END.split(token.content + "X")
            for piece in ended:
                yield [*sentence, (token.copy(content=piece), bold > 0)]
                sentence = []
            sentence.append((token.copy(content=rest[:-1]), bold > 0))
        elif token.type in ("number", "code_inline", "file"):
            sentence.append((token, bold > 0))
    yield sentence


def _figures_in(sentence: list[tuple[Token, bool]]) -> Iterator[KeyFigure]:
    caption = [token for token, _ in sentence]
    if len(words := plain(caption).strip()) > _MAX_CAPTION_CHARS:
        return
    for at, (token, is_bold) in enumerate(sentence):
        if token.type == "number" and token.meta["mark"].step:
            unit = _UNIT.match(plain(caption[at + 1 :]))
            text = token.content + (unit[0] if unit else "")
            if len(text) <= _MAX_FIGURE_CHARS and len(words) > len(text) + 1 and not _MINOR.fullmatch(text):
                yield KeyFigure(text, token.meta["mark"].step, caption, is_bold)
