"""Hides secrets and the policy's patterns in text that goes to a model, a log or a record."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import quote, quote_plus

from fumehood.policy import Policy
from fumehood.policy.sections.gate import compile_pattern
from fumehood_sandbox.items import map_texts, printed_text
from fumehood_sandbox.result import CellError, Result

MARK = "[redacted]"
_TOO_SLOW = "[redacted: privacy.redact took too long on this text]"
# A shorter secret, such as "root", would also match ordinary data. It is hidden only as a URL's password.
_MIN_SECRET_CHARS = 6
_SECONDS_PER_PATTERN = 2.0
_CHARS_PER_SECOND = 1_000_000
_READ_BY_MODELS = ("text/plain", "text/markdown")


class Redactor:
    """Replaces the policy's secrets, and the matches of `privacy.redact`, with a mark."""

    def __init__(self, policy: Policy, extra_secrets: Iterable[str] = ()) -> None:
        secrets = filter(None, {*policy.secrets(), *extra_secrets})
        self.secrets = sorted({form for secret in secrets for form in _forms(secret)})
        self._patterns = [compile_pattern(pattern) for pattern in policy.privacy.redact]
        self.has_patterns = bool(self._patterns)
        self.active = bool(self.secrets or self._patterns)

    def text(self, text: str) -> str:
        """Return the text with each secret and each match replaced."""
        try:
            # All are sought in the original, so that hiding one cannot break up another that overlaps it.
            spans = sorted(self._spans(text))
        except TimeoutError:
            return _TOO_SLOW
        if not spans:
            return text
        parts, reached = [], -1
        for start, end in spans:
            if start > reached:
                parts += [text[max(reached, 0) : start], MARK]
            reached = max(reached, end)
        return "".join([*parts, text[reached:]])

    def value(self, data: Any) -> Any:
        """Return JSON data with every text redacted, including the keys."""
        if not self.active:
            return data
        if isinstance(data, str):
            return self.text(data)
        if isinstance(data, list | tuple):
            return [self.value(item) for item in data]
        if not isinstance(data, dict):
            return data
        hidden: dict[Any, Any] = {}
        for key, item in data.items():
            name = self.value(key)
            hidden[f"{name} {len(hidden) + 1}" if name in hidden else name] = self.value(item)
        return hidden

    def result(self, result: Result) -> Result:
        """Return a cell's result with all that a model reads of it redacted."""
        error = result.error
        outputs = [map_texts(item, self.text) for item in result.outputs]
        hidden: dict[str, Any] = {
            "stdout": self.text(result.stdout),
            "stderr": self.text(result.stderr),
            "text": result.text and self.text(result.text),
            "error": error and CellError(*map(self.text, (error.name, error.message, error.traceback))),
            "notes": self.value(result.notes),
            "displays": [
                each | {kind: self.value(each[kind]) for kind in _READ_BY_MODELS if kind in each}
                for each in map(dict, result.displays)
            ],
        }
        # A secret may lie across two items. Then their order is given up, and they come from the fields.
        is_whole = all(printed_text(outputs, stream) == hidden[stream] for stream in ("stdout", "stderr"))
        return replace(result, **hidden, outputs=outputs if is_whole else [])

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        for secret in self.secrets:
            end = 0
            while (start := text.find(secret, end)) >= 0:
                yield start, (end := start + len(secret))
        for pattern in self._patterns:
            # Sandboxed code chooses the text, and an everyday pattern such as \S+@\S+ is quadratic.
            seconds = _SECONDS_PER_PATTERN + len(text) / _CHARS_PER_SECOND
            yield from (match.span() for match in pattern.finditer(text, timeout=seconds) if match[0])


def _forms(secret: str) -> set[str]:
    """Return the secret as it is, and as a URL, JSON or a `repr` would write it."""
    raw = secret.encode(errors="replace")
    forms = {secret, quote(raw, safe=""), quote_plus(raw), json.dumps(secret)[1:-1], repr(secret)[1:-1]}
    return forms if len(secret) >= _MIN_SECRET_CHARS else {f":{form}@" for form in forms}
