"""Stands in for the sandbox in an exported notebook or script.

fumehood never imports this. It is packed into the export, beside the guest's modules that it names.
"""

import ast
import contextlib
import importlib
import itertools
import json
import sys
from collections.abc import Callable
from importlib import resources
from typing import Any

_CHINESE_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "SimHei")
_last_shown: list[Any] = []


class ToolError(Exception):
    """A tool failed."""


class ToolDenied(ToolError):
    """The policy or a person refused a call."""


def _from_sandbox(package: str, name: str) -> Callable[..., Any]:
    """Return a function that the sandbox predefines. Its package is imported at the first call."""

    def call(*positional: Any, **named: Any) -> Any:
        return getattr(importlib.import_module(package, __package__), name)(*positional, **named)

    return call


load_table = _from_sandbox(".tables", "load_table")
list_tables = _from_sandbox(".tables", "list_tables")
find_files = _from_sandbox(".catalog", "find_files")
read_document = _from_sandbox(".catalog", "read_document")


class _Tools:
    """Answers tool calls with the recorded results. No tool runs."""

    def __init__(self) -> None:
        self._folder = resources.files(__package__)
        self._calls: list[dict[str, Any]] = json.loads((self._folder / "calls.json").read_bytes())

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *positional, **named: self._reply(name, positional, named)

    def _reply(self, name: str, positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
        values = importlib.import_module(".tool_values", __package__)
        given = json.loads(values.encode([positional, named]))
        matches = [
            call
            for call in self._calls
            if call["tool"] == name and _arguments_match(call["arguments"], *given)
        ]
        if not matches:
            raise ToolError(
                f"No call of {name} with these arguments was recorded, and tools do not run here."
            )
        call = next((call for call in matches if not call.get("used")), matches[-1])
        call["used"] = True
        if call["error"] is not None:
            raise (ToolDenied if call["denied"] else ToolError)(call["error"])
        if not call["reply"]:
            raise ToolError(f"This result of {name} was too large to include.")
        return values.decode(call["format"], iter([(self._folder / call["reply"]).read_bytes()]))


def _arguments_match(recorded: dict[str, Any] | None, positional: list[Any], named: dict[str, Any]) -> bool:
    if recorded is None:  # The arguments were cut or redacted, so calls are matched by order alone.
        return True
    rest = [value for name, value in recorded.items() if name not in named]
    pairs = [*zip(positional, rest, strict=False), *((named[name], recorded.get(name)) for name in named)]
    # The record has the arguments as the tool took them: "5" as 5, say, or "a" as ["a"].
    return len(positional) == len(rest) and all(a == b or str(a) == str(b) or [a] == b for a, b in pairs)


def prepare_charts(*, as_files: bool) -> None:
    """Let charts show Chinese text. With `as_files`, save figures in place of showing them."""
    with contextlib.suppress(ImportError):
        matplotlib = importlib.import_module("matplotlib")
        if as_files:
            matplotlib.use("agg")
            pyplot = vars(importlib.import_module("matplotlib.pyplot"))
            pyplot.update(show=lambda *_, **__: end_cell(), savefig=_save_figure)
        installed = importlib.import_module("matplotlib.font_manager").get_font_names()
        matplotlib.rcParams["font.family"] = ["sans-serif", *(f for f in _CHINESE_FONTS if f in installed)]


def save_plotly_charts() -> None:
    """Have Plotly save each chart as a web page, where it would open a browser and wait for that."""
    with contextlib.suppress(ImportError):
        vars(importlib.import_module("plotly.io")).update(show=_save_chart)


def _save_chart(chart: object, *_: object, **__: object) -> None:
    for number in itertools.count(1):
        with (
            contextlib.suppress(FileExistsError),
            open(f"figure-{number}.html", "x", encoding="utf-8") as file,
        ):
            file.write(importlib.import_module("plotly.io").to_html(chart))
            print(f"Saved {file.name}", file=sys.stderr)
            return


def _save_figure(*positional: Any, **named: Any) -> None:
    """Save the current figure or, if `plt.show()` has just closed it, the one that was shown."""
    pyplot = sys.modules["matplotlib.pyplot"]
    figure = pyplot.gcf()
    is_blank = not (figure.axes or figure.texts or figure.images or figure.artists)
    (_last_shown[0] if is_blank and _last_shown else figure).savefig(*positional, **named)
    if is_blank:
        pyplot.close(figure)


def guide(topic: str = "") -> None:
    """Do nothing. In the sandbox, this shows the model a guide."""


def display(*values: object, **_: object) -> None:
    """Print values, in place of IPython's `display`."""
    for value in values:
        if hasattr(value, "write_html"):
            _save_chart(value)
        elif not hasattr(value, "savefig"):  # Figures are saved when the cell ends.
            print(repr(value))


def end_cell(last_expression: object = None) -> None:
    """Print a cell's last value and save its open figures as new files, where a notebook would show them."""
    if last_expression is not None:
        display(last_expression)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        for figure in map(pyplot.figure, pyplot.get_fignums()):
            _last_shown[:] = [figure]
            for number in itertools.count(1):
                with contextlib.suppress(FileExistsError), open(f"figure-{number}.png", "xb") as file:
                    figure.savefig(file, format="png", bbox_inches="tight")
                    print(f"Saved {file.name}", file=sys.stderr)
                    break
        pyplot.close("all")


def run_until_exit(code: str) -> object:
    """Run a cell in which `exit()` ends only that cell, as in the sandbox. Return its last value."""
    variables = vars(sys.modules["__main__"])
    variables.update(exit=sys.exit, quit=sys.exit)
    cell = ast.parse(code)
    last = cell.body[-1].value if isinstance(cell.body[-1], ast.Expr) else None
    try:
        exec(compile(ast.Module(cell.body[:-1] if last else cell.body, []), "<cell>", "exec"), variables)
        return eval(compile(ast.Expression(last), "<cell>", "eval"), variables) if last else None
    except SystemExit as stop:
        if stop.code:
            raise
        return None


def run_with_ipython(code: str) -> None:
    """Run a cell that is not plain Python, such as one with a magic or a top-level `await`."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell = InteractiveShell.instance(
        user_module=sys.modules["__main__"],
        config=Config(HistoryManager={"enabled": False}),
        colors="nocolor",
    )
    shell.register_magic_function(lambda line: None, "line", "matplotlib")
    shell.displayhook.write_output_prompt = lambda: None
    if not shell.run_cell(code).success:
        sys.exit(1)
    end_cell()


tools = _Tools()
