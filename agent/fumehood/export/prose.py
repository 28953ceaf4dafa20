"""Parses a model's Markdown into tokens that hold no URL, with the origin of each number marked.

The inline tokens are text, code, emphasis and breaks, and three kinds of our own: `number` (with a `mark` in
its `meta`), and `file` and `picture` (with an `attachment`). From these tokens an answer's key figures and
sections are selected, so that every word of them is the answer's own.
"""

import itertools
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.token import Token

from fumehood.store.conversation import StoredAnswer

from .attachments import Attachment
from .text import visible

_MAX_NESTING = 20
_MARKUP = re.compile(r"[*_`~|\[\]\\\n]")
_TIMES = re.compile(r"(?<=[\d)])\*(?=[\d(])")
_BOLD_IN_CHINESE = re.compile(r"(?<=[^\w\s*])(?=\*\*\w)|(?<=\w\*\*)(?=[^\w\s*])")
_SANDBOX_FOLDER = re.compile(r"^(?:sandbox:|file:|attachment:)?/*(?:mnt/data/|\./)?")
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


class _MarkdownParser(MarkdownIt):
    """A Markdown parser that leaves the checking of links to this module."""

    def validateLink(self, url: str) -> bool:
        """Accept every URL, since none is rendered as a link."""
        return True


_PARSER = _MarkdownParser("commonmark", {"html": False, "maxNesting": _MAX_NESTING})
# As the definition of a link, a footnote such as `[1]: estimated` would vanish.
_PARSER.enable(["table", "strikethrough"]).disable("reference")


@dataclass(frozen=True)
class Mark:
    """The position of a number in an answer, and where the number came from."""

    start: int
    end: int
    origin: str
    """One of `step`, `question`, `profile` and `unsupported`."""
    step: int | None = None


def claim_marks(answer: StoredAnswer, steps: Mapping[str, int]) -> list[Mark]:
    """Return a mark for each of an answer's claims. `steps` maps a step's id to its number."""
    marks = []
    for claim in answer.claims:
        step = steps.get(claim.source or "")
        origin = "step" if step else claim.source or "unsupported"
        is_known = step or origin in ("question", "profile", "unsupported")
        if is_known and claim.start >= 0 and answer.text[claim.start : claim.end] == claim.text:
            marks.append(Mark(claim.start, claim.end, origin, step))
    return marks


def parse(
    text: str, marks: Sequence[Mark] = (), find: Callable[[str], Attachment | None] = lambda name: None
) -> list[Token]:
    """Parse Markdown into safe tokens. `find` returns the attachment that a link's target names."""
    return _ProseReader(find).read(text, marks)


def plain(tokens: Sequence[Token]) -> str:
    """Return the text of inline tokens, without formatting."""
    return "".join(" " if token.type == "hardbreak" else token.content for token in tokens)


class _ProseReader:
    """Parses one text. The parser keeps no offsets, so each number is swapped for an unguessable word."""

    def __init__(self, find: Callable[[str], Attachment | None]) -> None:
        self._find = find
        self._key = f"0x{secrets.token_hex(8)}x"
        self._word = re.compile(rf"{self._key}(\d+)x0")
        self._hidden: list[tuple[str, Mark | None]] = []

    def read(self, text: str, marks: Sequence[Mark]) -> list[Token]:
        pieces, at = [], 0
        for mark in sorted(marks, key=lambda mark: mark.start):
            number = _MARKUP.split(text[mark.start : mark.end], maxsplit=1)[0]
            if mark.start >= at and number:
                # The backslash of \$5 would have nothing left to escape.
                pieces += [text[at : mark.start].removesuffix("\\"), self._hide(number, mark)]
                at = mark.start + len(number)
        source = visible("".join([*pieces, text[at:]]))
        # As CommonMark, 2*3*4 would read 234, and **显示器（Monitor）**和 would not be bold.
        source = _TIMES.sub(self._hide("*"), source)
        source = _BOLD_IN_CHINESE.sub(self._hide(""), source)
        tokens = _PARSER.parse(source)
        if any(token.nesting > 0 and token.level >= _MAX_NESTING - 1 for token in tokens):
            tokens = [Token("fence", "code", 0, content=source)]  # The parser drops what is deeper.
        for token in tokens:
            if token.type in ("fence", "code_block"):
                token.type, token.children = "fence", list(self._split(token.content))
            elif token.type == "inline":
                token.children = list(self._inline(iter(token.children or ())))
        return tokens

    def _hide(self, text: str, mark: Mark | None = None) -> str:
        self._hidden.append((text, mark))
        return f"{self._key}{len(self._hidden) - 1}x0"

    def _restore(self, text: str) -> str:
        return self._word.sub(lambda word: self._hidden[int(word[1])][0], text)

    def _split(self, text: str, kind: str = "text") -> Iterator[Token]:
        at = 0
        for word in self._word.finditer(text):
            number, mark = self._hidden[int(word[1])]
            if mark:
                yield from _text_tokens(self._restore(text[at : word.start()]), kind)
                yield Token("number", "", 0, content=visible(number), meta={"mark": mark})
                at = word.end()
        yield from _text_tokens(self._restore(text[at:]), kind)

    def _inline(self, tokens: Iterator[Token]) -> Iterator[Token]:
        for token in tokens:
            match token.type:
                case "link_close":
                    return
                case "link_open":
                    yield from self._link(list(self._inline(tokens)), str(token.attrs["href"]))
                case "image":
                    label = list(self._inline(iter(token.children or ())))
                    yield from self._link(label, str(token.attrs["src"]), is_image=True)
                case "text" | "text_special":
                    yield from self._split(token.content)
                case "code_inline":
                    yield from self._split(token.content, "code_inline")
                case "softbreak":
                    yield Token("hardbreak", "br", 0)
                case _:
                    yield token

    def _link(self, label: list[Token], target: str, *, is_image: bool = False) -> Iterator[Token]:
        target = self._restore(unquote(target))
        attachment = self._find(_SANDBOX_FOLDER.sub("", target))
        words = plain(label)
        if attachment and is_image and attachment.is_picture and not attachment.is_placed:
            attachment.is_placed = True
            yield Token("picture", "", 0, content=words, meta={"attachment": attachment})
        elif attachment and not any(token.type in ("number", "picture") for token in label):
            yield Token("file", "", 0, content=words or attachment.name, meta={"attachment": attachment})
        elif words == target or not words:
            yield from _text_tokens(target, "code_inline")
        else:
            yield from [*label, *_text_tokens(" (")]
            if attachment:
                yield Token("file", "", 0, content=attachment.name, meta={"attachment": attachment})
            else:
                yield from _text_tokens(target, "code_inline")
            yield from _text_tokens(")")


def _text_tokens(text: str, kind: str = "text") -> Iterator[Token]:
    if text:
        yield Token(kind, "", 0, content=visible(text))  # The parser decodes entities like `&#8238;`.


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
