"""Translates the server's messages for a request that has the header `Fumehood-Language: zh`.

Messages are written, logged and stored in English. The files in `zh` have a template for each sentence, which
is matched against the finished text, so the code that words a message knows nothing of languages.
"""

import contextvars
import functools
import re
from importlib import resources

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

_IS_CHINESE = contextvars.ContextVar("fumehood_is_chinese", default=False)
_SLOT = re.compile(r"\{(~?)\}")
_SENTENCE_END = re.compile(r"(?<=\.) (?![^()]*\))")
# A message quotes names that a caller chose, so these bound the time that matching takes.
_MAX_CHARS, _MAX_SENTENCES = 2500, 12
_NO_ANSWER = re.compile(r"[^.\n]{,50} before the model gave an answer\.")


class LanguageMiddleware:
    """Notes each request's language, for `translate`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        language = Headers(scope=scope).get("fumehood-language", "") if scope["type"] == "http" else ""
        _IS_CHINESE.set(language.lower().partition("-")[0] == "zh")
        await self._app(scope, receive, send)


def translate(text: str) -> str:
    """Return a message in the language of the current request. A sentence with no template stays as it is."""
    return to_chinese(text) if _IS_CHINESE.get() else text


def translate_answer(text: str) -> str:
    """Translate the fixed words that stand in for an answer, and leave a model's own words alone."""
    return translate(text) if _NO_ANSWER.match(text) else text


def translation_of(text: str) -> dict[str, str]:
    """Return the field that goes beside an English message, if the current request asks for one."""
    return {"translation": to_chinese(text)} if _IS_CHINESE.get() else {}


def to_chinese(text: str) -> str:
    """Return a message in Chinese, sentence by sentence."""
    if len(text) > _MAX_CHARS:
        return text
    rest, done = _SENTENCE_END.split(text, _MAX_SENTENCES), []
    while rest:
        # A name or a provider's words may hold full stops, so a sentence may be several of these pieces.
        for count in range(1, len(rest) + 1):
            sentence = " ".join(rest[:count])
            if chinese := _clause(sentence.removesuffix(".")):
                done.append(chinese + "。" * sentence.endswith("."))
                rest = rest[count:]
                break
        else:
            done.append(f"{rest.pop(0)} ")
    return "".join(done).rstrip(" ")


def read_catalog() -> dict[str, str]:
    """Return the Chinese for each English template."""
    files = resources.files(__name__).joinpath("zh").iterdir()
    lines = (line for file in files for line in file.read_text("utf-8").splitlines())
    pairs = (line.partition(" => ") for line in lines if line and not line.startswith("#"))
    return {english: chinese for english, _, chinese in pairs}


def _clause(text: str, *, depth: int = 3) -> str | None:
    for pattern, slots, chinese in _templates():
        if (depth or "~" not in slots) and (match := pattern.fullmatch(text)):
            pairs = zip(slots, match.groups(), strict=True)
            values = [_clause(value, depth=depth - 1) if slot else value for slot, value in pairs]
            if None not in values:
                return chinese.format(*values)
    return None


@functools.cache
def _templates() -> list[tuple[re.Pattern[str], list[str], str]]:
    """Return each template's pattern, the kinds of its slots and its Chinese, the most specific first."""
    templates = []
    for english, chinese in sorted(read_catalog().items(), key=lambda pair: -len(pair[0])):
        parts = _SLOT.split(english)
        templates.append((re.compile("(.*?)".join(map(re.escape, parts[::2])), re.S), parts[1::2], chinese))
    return templates
