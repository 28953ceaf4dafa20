import base64
import json

import pytest

from cells import EVERY_LIBRARY
from support import ok, run


def test_variables_persist_and_the_last_expression_is_shown(box):
    assert ok(box, "get_ipython().predefine(_=None); kept = 20").text is None
    result = ok(box, "print('销售'); kept + 22")
    assert (result.stdout, result.text, result.state, result.displays) == ("销售\n", "42", "kept", [])
    assert ok(box, "_ + 1").text == "43"
    assert ok(box, "kept;").text is None


@pytest.mark.parametrize("code", ["", "   \n", "# only a comment"])
def test_an_empty_cell_is_fine(box, code):
    assert ok(box, code).for_model() == "[ok, no output]"


def test_output_of_c_code_and_children_comes_back_in_order(box):
    result = ok(
        box,
        """
        import ctypes, os, subprocess, sys
        print("python")
        ctypes.CDLL(None).printf(b"c\\n")
        subprocess.run([sys.executable, "-c", "print('child')"])
        !echo shell
        os.write(2, b"raw \\xff\\n");
        """,
    )
    assert (result.stdout, result.stderr) == ("python\nc\nchild\nshell\n", "raw \ufffd\n")


def test_output_streams_while_the_cell_runs(box):
    events = box.stream("import time\nprint('early', end='')\ntime.sleep(50)")
    assert next(events).text == "early"
    box.interrupt()
    assert list(events)[-1].result.status == "cancelled"


def test_prints_and_displays_keep_their_order(box):
    code = "from IPython.display import HTML\nfor i in range(20): print(i, end=''); display(HTML(str(i)))"
    events = list(box.stream(code))[:-1]
    assert [event.type for event in events] == ["stdout", "display"] * 20


def test_a_traceback_shows_the_cells_lines_and_none_of_ours(box):
    ok(box, "def ratio(a):\n    return a / 0")
    error = run(box, "try:\n    ratio(1)\nexcept Exception as e:\n    raise ValueError('bad') from e").error
    assert (error.name, error.message) == ("ValueError", "bad")
    assert "return a / 0" in error.traceback and "ratio(1)" in error.traceback
    assert not any(word in error.traceback for word in ("fumehood", "IPython", "\x1b"))


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("def f(:", "SyntaxError"),
        ("if 1:\nx", "IndentationError"),
        ("return 1", "SyntaxError"),
        ("%no_such_magic", "UsageError"),
        ("def f(): f()\nf()", "RecursionError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("raise ValueError('\\ud800')", "ValueError"),
        ("class E(Exception):\n    def __str__(self): 1/0\nraise E", "E"),
        ("raise ExceptionGroup('many', [KeyError(1)])", "ExceptionGroup"),
        ("input()", "EOFError"),
    ],
)
def test_errors_are_results(box, code, name):
    result = run(box, code)
    assert (result.status, result.state, result.error.name) == ("error", "kept", name)
    assert "/IPython/" not in result.error.traceback and "Traceback" not in result.stderr
    json.dumps(result.to_dict(), ensure_ascii=False).encode()


@pytest.mark.parametrize("code", ["import sys; sys.exit()", "import sys; sys.exit(0)", "exit()"])
def test_a_clean_exit_ends_only_the_cell(box, code):
    ok(box, "before = 1")
    assert ok(box, code).stderr == ""
    assert ok(box, "before").text == "1"


def test_stdin_is_empty(box):
    assert ok(box, "import sys; sys.stdin.read()").text == "''"


def test_an_awkward_dataframe_is_strict_json(box):
    result = ok(
        box,
        """
        import decimal, pandas as pd
        pd.DataFrame(
            [[pd.Timestamp("2025-01-01", tz="Asia/Shanghai"), pd.NaT, float("inf"), decimal.Decimal("1.10"), b"\\xff"]],
            columns=["a", "a", "b", "c", "d"],
        )
        """,
    )
    assert "<table" in result.displays[0]["text/html"] and "+08:00" in result.text
    assert result.for_model().count("1.10") == 1
    json.dumps(result.to_dict(), allow_nan=False)


def test_display_never_fails_the_cell(box):
    result = ok(
        box,
        """
        class Odd:
            def _repr_html_(self): raise RuntimeError("no html")
            def _repr_json_(self): return {"x": float("nan"), "y": {1}}
        Odd()
        """,
    )
    assert result.displays[0]["application/json"] == {"x": None, "y": "{1}"}
    assert "no html" in result.stderr


def test_two_figures_and_then_none(box):
    result = ok(box, "import matplotlib.pyplot as plt\nfor i in range(2): plt.figure(); plt.plot([i])")
    assert [base64.b64decode(each["image/png"])[1:4] for each in result.displays] == [b"PNG"] * 2
    assert result.displays[0]["image/png"][:40] not in result.for_model()
    assert ok(box, "print(1)").displays == []


@pytest.mark.parametrize(
    "choice",
    [
        "",
        "%matplotlib inline",
        "plt.rcParams['font.sans-serif'] = ['SimHei']",
        "plt.rcParams['font.family'] = 'Microsoft YaHei'",
        "import seaborn as sns; sns.set_theme()",
    ],
)
def test_chinese_is_drawn_without_a_warning(box, choice):
    draw = "plt.title({!r}, fontweight='bold'); plt.plot([-1, 1]); plt.show()"
    prepare = f"import matplotlib.pyplot as plt\nplt.rcdefaults()\n{choice}\n"
    first, second = ok(box, prepare + draw.format("销售额")), ok(box, draw.format("利润率"))
    assert first.stderr == second.stderr == ""
    # Missing glyphs would all be the same box.
    assert first.displays[0]["image/png"] != second.displays[0]["image/png"]


def test_multiprocessing_and_asyncio(box):
    ok(box, "import asyncio, multiprocessing\ndef square(x): return x * x")
    assert ok(box, "with multiprocessing.Pool(2) as p: r = p.map(square, [2, 3])\nr").text == "[4, 9]"
    assert ok(box, "asyncio.run(asyncio.sleep(0, 'run'))").text == "'run'"
    assert ok(box, "task = await asyncio.sleep(0, asyncio.ensure_future(asyncio.sleep(0.01, 7)))").ok
    assert ok(box, "await task").text == "7"


def test_a_forked_child_does_not_become_a_second_worker(box):
    assert ok(box, "import os\npid = os.fork()\nif pid: print(os.waitpid(pid, 0)[1])").stdout == "0\n"
    assert ok(box, "print('once')").stdout == "once\n"


def test_magics_and_help(box):
    assert "Wall time" in ok(box, "%time 1").stdout
    assert "number of items" in ok(box, "len?").for_model()
    assert ok(box, "lines = !echo a\nlines").text == "['a']"


def test_every_bundled_library_works_and_follows_the_cpu_limit(open_box):
    box = open_box(limits={"cpus": 1})
    assert ok(box, EVERY_LIBRARY).stderr == ""
    threads = ok(
        box,
        """
        import os, threadpoolctl
        duck = duckdb.sql("select current_setting('threads')").fetchone()[0]
        {duck, pyarrow.cpu_count(), os.cpu_count(), *(p["num_threads"] for p in threadpoolctl.threadpool_info())}
        """,
    )
    assert threads.text == "{1}"


def test_duckdb_has_no_progress_bar_on_any_connection(box):
    code = """
        import duckdb
        connections = duckdb, duckdb.connect(), duckdb.connect("/tmp/a.db").cursor()
        {each.sql("select current_setting('enable_progress_bar')").fetchone()[0] for each in connections}
    """
    assert ok(box, code).text == "{False}"
