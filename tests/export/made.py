"""Conversations built by hand, so that these tests need no model and no sandbox."""

import base64
import hashlib
import itertools
from html.parser import HTMLParser

from fumehood.store.conversation import (
    CONTENTS,
    Cell,
    CodeCall,
    Conversation,
    DirectCall,
    ModelText,
    StoredAnswer,
    StoredClaim,
    StoredFile,
    StoredInput,
    Turn,
)
from fumehood_sandbox.result import CellError

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
_numbers = itertools.count(1)


def cell(code, **fields):
    return Cell(**{"id": "a", "number": next(_numbers), "code": code, "status": "ok", **fields})


def failed(code, line, **fields):
    traceback = f'Traceback (most recent call last):\n  File "<cell 1>", line {line}, in <module>\nOSError'
    return cell(code, **{"status": "error", "error": CellError("OSError", "no", traceback), **fields})


def answer(text, sources=(), **fields):
    """Return an answer with claims. `sources` maps each number, in order, to where it came from."""
    claims, at = [], 0
    for number, source in dict(sources).items():
        start = text.index(number, at)
        at = start + len(number)
        claims.append(StoredClaim(text=number, start=start, end=at, source=source))
    unsupported = tuple(claim.text for claim in claims if claim.source is None)
    return StoredAnswer(text=text, claims=tuple(claims), unsupported=unsupported, **fields)


def stored(folder, name, content):
    digest = hashlib.sha256(content).hexdigest()
    (folder / CONTENTS).mkdir(exist_ok=True)
    (folder / CONTENTS / digest).write_bytes(content)
    return StoredFile(name=name, size=len(content), sha256=digest)


def conversation(folder, *turns, **fields):
    time = "2026-03-04T05:06:07Z"
    return Conversation(id="0123456789ab", created=time, updated=time, folder=folder, turns=turns, **fields)


def attack(address):
    """Return text that would run or fetch something if it were taken for HTML or Markdown."""
    return (
        f"</title></pre></table>\"'><script>window.ran = 1; fetch('{address}/script')</script>"
        f'<img src="{address}/img" onerror="window.ran = 1"><link rel="stylesheet" href="{address}/link">'
        f'<style>body {{ background: url({address}/style) }}</style><iframe src="{address}/frame"></iframe>'
        f"\n```\n![x]({address}/markdown) [y](javascript:alert(1)) <{address}/auto> {{{{ 7 * 7 }}}}\x1b\ud800"
    )


def hostile(folder, address):
    text = attack(address)
    drawing = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="top.ran = window.ran = 1">'
        f'<image href="{address}/svg" width="9" height="9"/></svg>'
    )
    table = f'<table style="background: url({address}/table)" background="{address}/old"><tr><td>kept{text}'
    displays = (
        {"text/html": table, "text/plain": text},
        {"text/html": text, "text/markdown": text, "application/javascript": "window.ran = 1"},
        {"image/svg+xml": drawing},
        {"image/png": text},
    )
    files = (
        stored(folder, "drawing.svg", drawing.encode()),
        stored(folder, f"../{text}.png", PNG),
        stored(folder, "page.html", b"<script>window.ran = 1</script>"),
    )
    calls = (CodeCall(tool="sql_query", arguments=text),)
    shown = {"stdout": text, "stderr": text, "text": text, "displays": displays, "calls": calls}
    steps = (
        ModelText(text=text),
        cell(f"x = {text!r}", files=files, **shown),
        cell(text, id="b", status=text, error=CellError(text, text, text)),
        DirectCall(id="c", tool=text, arguments=text, ok=True, output=text),
    )
    said = answer(f"It is 1,234. [Page](page.html) {text.replace('```', '')}", {"1,234": "a"}, limit=text)
    turn = Turn(question=text, steps=steps, answer=said, files=files)
    return conversation(folder, turn, inputs=(StoredInput(name=text, size=1),))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html if isinstance(html, str) else html.decode())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]

    @property
    def names(self):
        return {tag for tag, _ in self.tags}
