"""Draws Plotly charts, which are untrusted data, in an isolated frame. The page and the report share it.

`frame.js` runs inside the frame, with the plotly.js of the installed wheel. `embed.js` runs outside it.
"""

import base64
import functools
import hashlib
import importlib.util
import re
from collections.abc import Iterable
from importlib import resources
from pathlib import Path

from markupsafe import Markup

from fumehood.session.figures import plotly_file
from fumehood.store.conversation import Cell
from fumehood_sandbox.errors import FileError
from fumehood_sandbox.guest.layout import MAX_PLOTLY_BYTES, PLOTLY_TYPE
from fumehood_sandbox.guest.plotly_figures import Outline, outline

from ..text import one_line

__all__ = ["Outline", "asset", "content_policy", "element", "frame", "outlines", "page", "scripts"]

_MAX_ROWS = 24
# Of a larger figure only the title is read. Its arrays would take many times their size in memory.
_MAX_TABULATED = 2 * 2**20
_ENDS_SCRIPT = re.compile(r"<(?=/script|!--)", re.IGNORECASE)


def element(content: bytes, name: str, fallback: Markup | str = "") -> Markup:
    """Return a chart's place in a document that has `scripts`. `fallback` shows until the chart is drawn."""
    return Markup('<div class="interactive" data-name="{}" data-figure="{}"><div>{}</div></div>').format(
        name, base64.b64encode(content).decode(), fallback
    )


def scripts() -> Markup:
    """Return what draws a document's charts, with plotly.js. It goes once at the end of the body."""
    markup = Markup(
        '<style>{}</style><template id="chart-frame">{}</template><script type="module">{}</script>'
    )
    return markup.format(*map(Markup, (asset("embed.css"), frame(), _document_script())))


@functools.cache
def content_policy() -> str:
    """Return the content security policy for a document with charts. Its frames inherit it."""
    return _policy([*_frame_scripts(), _document_script()])


def page(content: bytes, name: str) -> bytes:
    """Return a web page that shows one chart, offline."""
    markup = Markup(
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta http-equiv="Content-Security-Policy" content="{}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta name="color-scheme" content="light dark"><title>{}</title>'
        "<style>:root {{ color-scheme: light dark }} body > .interactive {{ min-height: 95vh }}</style>"
        "<body>{}{}</body></html>"
    )
    name = one_line(name)
    return markup.format(content_policy(), name, element(content, name), scripts()).encode()


def outlines(cells: Iterable[Cell]) -> dict[bytes, Outline]:
    """Return the title and the first rows of each chart that the cells showed, by its file's content."""
    found = {}
    for bundle in (bundle for cell in cells for bundle in cell.displays):
        if content := plotly_file(bundle):
            figure = bundle[PLOTLY_TYPE] | ({"data": []} if len(content) > _MAX_TABULATED else {})
            title, columns, rows, total = outline(figure, _MAX_ROWS)
            columns, *rows = (list(map(one_line, row)) for row in (columns, *rows))
            found[content] = Outline(one_line(title), columns, rows, total)
    return found


@functools.cache
def frame() -> str:
    """Return the frame's markup. It holds all that it needs, so its policy allows no address at all."""
    code = "".join(f"<script>{script}</script>" for script in _frame_scripts())
    return (
        '<meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_policy(_frame_scripts())}">'
        f'<style>{asset("frame.css")}</style><div id="chart"></div><p id="note" role="status"></p>{code}'
    )


def asset(name: str) -> str:
    """Return one of the scripts or style sheets beside this module."""
    return (resources.files(__package__) / name).read_text("utf-8")


def _document_script() -> str:
    return asset("embed.js") + "embedAll();\n"


@functools.cache
def _frame_scripts() -> tuple[str, ...]:
    # The package is only located, since importing it is slow.
    if not (spec := importlib.util.find_spec("plotly")) or not spec.origin:
        raise FileError("Drawing an interactive chart needs the plotly package. Install fumehood again.")
    data = Path(spec.origin).parent / "package_data"
    library, light, dark = (
        (data / name).read_text("utf-8")
        for name in ("plotly.min.js", "templates/plotly_white.json", "templates/plotly_dark.json")
    )
    settings = f"const TEMPLATES = {{light: {light}, dark: {dark}}}, MAX_BYTES = {MAX_PLOTLY_BYTES};\n"
    return tuple(_ENDS_SCRIPT.sub(r"\\x3C", code) for code in (library, settings + asset("frame.js")))


def _policy(allowed: Iterable[str]) -> str:
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in allowed)
    hashes = " ".join(f"'sha256-{digest}'" for digest in digests)
    # plotly.js sets styles inline, and compiles its WebGL drawing with `Function`.
    return (
        f"default-src 'none'; script-src {hashes} 'unsafe-eval'; style-src 'unsafe-inline'; "
        "img-src data: blob:; base-uri 'none'; form-action 'none'"
    )
