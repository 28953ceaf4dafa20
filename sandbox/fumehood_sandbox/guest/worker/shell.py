"""Sets IPython up to run cells as a notebook's kernel does."""

import ast
import asyncio
import base64
import contextlib
import json
import os
import re
import sys
from collections.abc import Callable, Coroutine, Iterator
from subprocess import CalledProcessError
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.events import EventManager, available_events
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.text import LSString, SList
from traitlets.config import Config

from ..layout import HOME
from . import commands, tracebacks

_PLAIN_START = re.compile(r"\n*(?!In \[)(\w+|[#(\[{'\"])")
_IPYTHON_SYNTAX = re.compile(r"(?m)(?:^|=)[ \t]*[%!]|\?[ \t\r]*$|^[ \t]*[?,;/]|\bawait\b|\basync\b")


class _Compiler(CachingCompiler):  # type: ignore[misc]
    """Gives each cell a file name that tracebacks can recognise."""

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        return f"{tracebacks.CELL_PREFIX}{number}>"


class _Publisher(DisplayPublisher):  # type: ignore[misc]
    """Sends what a cell passes to `display()` to the host."""

    def publish(self, data: dict[str, Any], *_args: Any, **_kwargs: Any) -> None:
        self.shell.show(_jsonable(data), False)

    def clear_output(self, wait: bool = False) -> None:
        """Do nothing, since output that was sent cannot be taken back."""

    def _setup_execution_tracking(self) -> None:
        """Register no hooks. They would slow every cell, and only IPython's own `publish` needs them."""


class _LastExpression(DisplayHook):  # type: ignore[misc]
    """Records the value of a cell's last expression, and sends its rich forms to the host."""

    def __call__(self, value: object = None) -> None:
        if value is None or self.shell.is_quiet:
            return
        self.shell.remember_result(value)
        if type(value) in (bool, int, str):  # Not worth asking a dozen formatters.
            with contextlib.suppress(ValueError):  # Python refuses to write out a huge integer.
                self.shell.text = repr(value)
                return
        bundle = _jsonable(self.shell.display_formatter.format(value)[0])
        self.shell.text = bundle.get("text/plain")
        if bundle.keys() - {"text/plain"}:
            self.shell.show(bundle, True)


class Shell(InteractiveShell):  # type: ignore[misc]
    """The IPython shell that runs the cells. Plain Python takes a faster path around IPython."""

    show: Callable[[dict[str, Any], bool], None]
    events: Any
    ast_transformers: list[Any]
    input_transformers_post: list[Any]
    has_hooks = True
    loop: asyncio.AbstractEventLoop | None = None
    _add_guards: Callable[[ast.Module], ast.Module] | None = None

    @classmethod
    def create(cls, show: Callable[[dict[str, Any], bool], None], settings: dict[str, Any]) -> "Shell":
        """Create the shell. It calls `show` with each MIME bundle, and whether that is the cell's result."""
        shell: Shell = cls.instance(
            config=Config(HistoryManager={"enabled": False}),
            ipython_dir=f"{HOME}/.ipython",
            compiler_class=_Compiler,
            display_pub_class=_Publisher,
            displayhook_class=_LastExpression,
            display_page=True,
            colors="nocolor",
        )
        shell.show = show
        shell.builtin_trap.__enter__()  # Never exited: IPython defines `get_ipython` only in its own cells.
        shell._own_events = EventManager(shell, available_events)
        shell._own_events.callbacks = {name: list(hooks) for name, hooks in shell.events.callbacks.items()}
        shell.loop_runner = shell.run_async_cell
        shell.register_magic_function(lambda line: shell.system(f"python -m pip {line}"), "line", "pip")
        shell.register_magic_function(lambda line: shell.system(f"uv {line}"), "line", "uv")
        shell.predefine(exit=sys.exit, quit=sys.exit, _="")  # Else IPython's `_` would pass for the user's.
        if settings["python"]["restricted"]:
            shell._restrict(settings["python"]["imports"])
        return shell

    def _restrict(self, imports: list[str] | None) -> None:
        try:
            from ..restricted.compiler import make_guards, transform
        except ImportError as error:
            print(
                "The policy sets python.restricted, but the sandbox's image cannot import RestrictedPython "
                f"({error}). Install RestrictedPython 9 in it, or unset sandbox.image.",
                file=sys.stderr,
            )
            os._exit(os.EX_CONFIG)
        self.predefine(**make_guards(imports))
        self._add_guards = transform

    def predefine(self, **values: object) -> None:
        """Define variables that do not count as the user's."""
        self.user_ns.update(values)
        self.user_ns_hidden.update(values)

    def variables(self) -> dict[str, Any]:
        """Return the variables that the user's cells have defined."""
        return {
            name: value
            for name, value in self.user_ns.items()
            if isinstance(name, str) and name not in self.user_ns_hidden
        }

    def abandon_loop(self) -> None:
        """Discard the event loop, whose descriptors died in a rollback. The next `await` makes another."""
        if self.loop:
            with contextlib.suppress(OSError):
                self.loop.close()
        self.loop = None

    def execute(self, code: str, number: int) -> tuple[str | None, BaseException | None]:
        """Run a cell, and return its last expression as text and the exception that ended it."""
        self.text: str | None = None
        self.caught: list[BaseException | None] = []
        self.is_quiet = code.rstrip().endswith(";")
        run = self._run_plain if self._add_guards or self._is_plain(code) else self._run_with_ipython
        error = run(code, number)
        if error is None and self.caught:  # `%%capture` and `%run` swallow the failure of a command.
            error = next((each for each in self.caught if isinstance(each, CalledProcessError)), None)
        # A figure that cannot be drawn, or an object that cannot be shown, does not fail the cell.
        for other in self.caught:
            if other is not None and other is not error:
                print(tracebacks.describe(other)["traceback"], end="", file=sys.stderr)
        self.caught = []  # They would keep the failed cell's frames, and all their data, alive.
        return self.text, error

    def _is_plain(self, code: str) -> bool:
        """Return whether the cell can bypass IPython, whose overhead is greater than a small cell."""
        start, magics, callbacks = _PLAIN_START.match(code), self.magics_manager, self.events.callbacks
        return bool(
            start
            and not _IPYTHON_SYNTAX.search(code)
            and not any(start[1] in names for names in (*magics.magics.values(), magics.lazy_magics))
            and not (callbacks["pre_run_cell"] or callbacks["post_run_cell"])
            and not (self.input_transformers_post or self.ast_transformers)
            and self.ast_node_interactivity == "last_expr"
        )

    def _run_plain(self, code: str, number: int) -> BaseException | None:
        compiler, variables = self.compile, self.user_ns
        try:
            self.events.trigger("pre_execute")
            if self._add_guards and not self._is_plain(code):
                code = self.transform_cell(code)  # A magic becomes a call of `get_ipython`, which is refused.
            name = compiler.cache(code, number)
            cell = compiler.ast_parse(code, name)
            body: list[Any] = (self._add_guards(cell) if self._add_guards else cell).body
            last = body.pop() if body and isinstance(body[-1], ast.Expr) else None
            if body:
                exec(compiler(ast.Module(body, []), name, "exec"), variables)
            if last:
                self.displayhook(eval(compiler(ast.Expression(last.value), name, "eval"), variables))
        except BaseException as error:
            return error
        finally:
            self.events.trigger("post_execute")
        return None

    def _run_with_ipython(self, code: str, number: int) -> BaseException | None:
        self.execution_count = number
        outcome, self.last_execution_result = self.run_cell(code), None
        error = outcome.error_before_exec if outcome.error_in_exec is None else outcome.error_in_exec
        return error if isinstance(error, BaseException) else None

    @contextlib.contextmanager
    def without_hooks(self) -> Iterator[None]:
        """Run the cells in this block without the user's hooks, and without changing `_`."""
        hooks = self.events, self.ast_transformers, self.input_transformers_post
        self.events, self.ast_transformers, self.input_transformers_post = self._own_events, [], []
        self.has_hooks = False
        try:
            yield
        finally:
            self.events, self.ast_transformers, self.input_transformers_post = hooks
            self.has_hooks = True

    def remember_result(self, value: object) -> None:
        """Keep the last expression as `_`, unless the user has a variable of that name."""
        if self.has_hooks and self.user_ns.get("_") is self.user_ns_hidden.get("_"):
            self.predefine(_=value)

    def run_async_cell(self, cell: Coroutine[Any, Any, Any]) -> Any:
        """Run a cell with top-level `await`, on a loop that lasts from cell to cell."""
        self.loop = self.loop or asyncio.new_event_loop()
        task = self.loop.create_task(cell)
        try:
            return self.loop.run_until_complete(task)
        except KeyboardInterrupt:
            # Left pending, the cell would carry on during the next one.
            task.cancel()
            return self.loop.run_until_complete(task)

    def system(self, command: str) -> None:
        """Run a `!command`. IPython's own version needs a terminal, and swallows interrupts and failures."""
        commands.run(self.var_expand(command, depth=1), self.user_ns)

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        """Run the command of `x = !command` or `%sx`, and return what it printed."""
        output = commands.run(self.var_expand(cmd, depth=depth + 1), self.user_ns, capture=True)
        return SList(output.splitlines()) if split else LSString(output)

    def showtraceback(self, exc_tuple: Any = None, *_args: Any, **_kwargs: Any) -> None:
        self.caught.append(exc_tuple[1] if exc_tuple else sys.exception())

    def showsyntaxerror(self, *_args: Any, **_kwargs: Any) -> None:
        self.showtraceback()

    showindentationerror = showsyntaxerror

    def enable_gui(self, gui: object = None) -> None:
        """Do nothing, since there is no window system."""

    def enable_matplotlib(self, gui: object = None) -> tuple[None, str]:
        """Do nothing for `%matplotlib`, since figures are shown whatever backend it names."""
        return None, "agg"

    def init_virtualenv(self) -> None:
        """Do nothing, since the sandbox has only one environment."""

    def _tee(self, channel: str) -> contextlib.AbstractContextManager[None]:
        # IPython would keep a copy of everything printed, without bound.
        return contextlib.nullcontext()


def _jsonable(bundle: dict[str, Any]) -> dict[str, Any]:
    """Return the parts of a MIME bundle that strict JSON can carry, with bytes as base64 and NaN as null."""
    kept = {}
    for kind, content in bundle.items():
        if isinstance(content, bytes):
            content = base64.b64encode(content).decode()
        if not isinstance(content, str):
            try:
                content = json.loads(json.dumps(content, default=str), parse_constant=lambda _: None)
            except (TypeError, ValueError, RecursionError):
                continue
        kept[str(kind)] = content
    return kept
