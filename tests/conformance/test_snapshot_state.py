"""What a snapshot keeps of each kind of state, and what it names instead.

A case is a cell and a check. The check must pass in the sandbox that was saved, which shows that saving changed
nothing, and in a fork of a fork of it, which shows that what came back can be saved again.
"""

import contextlib
import textwrap
from pathlib import Path

import pytest

from fumehood import Policy, Sandbox
from support import sandbox_on

SAMPLE = Path(__file__).parent / "version-1.state.gz"
KEPT = {
    "aliases": (
        "xs = [1]; same = xs; holder = {'xs': xs}; loop = []; loop.append(loop); names = globals(); keys = holder.keys()",
        "assert same is xs is holder['xs'] and loop[0] is loop and names is globals()\nholder['b'] = 1; assert 'b' in keys",
    ),
    "a predefined name": ("list_tables = [1]; open_ = open", "assert list_tables == [1] and open_ is open"),
    "predefined objects": (
        "t, d, lt, denied = tools, tools.double, load_table, ToolDenied('no'); import sys; out = sys.stdout",
        "assert t is tools and d(2) == 4 and lt is load_table and type(denied) is ToolDenied and out is sys.stdout",
    ),
    "submodules": ("import xml.dom.minidom", "xml.dom.minidom.parseString('<a/>')"),
    "a module of a cell": (
        """
        import os, sys
        os.mkdir('lib'); open('lib/helper.py', 'w').write('class Thing: pass\\ndef f(): return 7')
        sys.path.insert(0, '/mnt/data/lib')
        import helper
        thing = helper.Thing()
        """,
        "assert helper.f() == 7 and type(thing) is helper.Thing and sys.path[0] == '/mnt/data/lib'",
    ),
    "functions": (
        """
        import functools, inspect, traceback
        rate = 2
        def price(n: int, *, extra=1):
            "The price."
            return n * rate + extra
        price.calls = 3
        scaled = [lambda n: n * rate]
        def counter():
            count = 0
            def up():
                nonlocal count
                count += 1
            return up, lambda: count
        up, count = counter(); up()
        def twice(f):
            @functools.wraps(f)
            def wrapper(n): return 2 * f(n)
            return wrapper
        @twice
        def fee(n): return n * rate
        @functools.lru_cache(5)
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        @functools.singledispatch
        def show(x): return 'any'
        show.register(int, lambda x: 'int'); show(1)
        """,
        """
        rate = 10; up()
        assert (price(1), scaled[0](1), fee(1), count(), fib(20), show(1), show('')) == (11, 10, 20, 2, 6765, 'int', 'any')
        assert (price.calls, price.__doc__, fee.__name__, fib.cache_info().maxsize) == (3, 'The price.', 'fee', 5)
        assert 'n * rate + extra' in inspect.getsource(price)
        try: price(None)
        except TypeError: assert 'return n * rate + extra' in traceback.format_exc()
        """,
    ),
    "classes": (
        """
        import abc, collections, dataclasses, functools, typing
        T = typing.TypeVar('T'); Id = typing.NewType('Id', int)
        plugins = []
        class Base(abc.ABC, typing.Generic[T]):
            def __init_subclass__(cls, *, key): plugins.append(key)
            @abc.abstractmethod
            def area(self): ...
            def name(self): return 'base'
        class Square(Base[int], key='square'):
            def area(self): return 4
            def name(self): return super().name() + '!'
            @functools.cached_property
            def slow(self): return 5
        @dataclasses.dataclass(frozen=True, slots=True)
        class Point:
            x: int
            tags: tuple = dataclasses.field(default_factory=tuple)
        Pair = collections.namedtuple('Pair', 'a b', defaults=[2])
        class Row(typing.NamedTuple):
            n: int
        class Shape(typing.TypedDict):
            n: int
        square, points, pair = Square(), {Point(1)}, Pair(1)
        groups = collections.defaultdict(lambda: [0])
        """,
        """
        assert (square.name(), square.slow, plugins, inspect.isabstract(Base)) == ('base!', 5, ['square'], True)
        assert Point(1) in points and not hasattr(Point(1), '__dict__') and dataclasses.fields(Point)[0].default is dataclasses.MISSING
        assert isinstance(pair, Pair) and pair._replace(a=5) == Pair(5) and Row(1).n == Shape(n=1)['n'] == Id(1) and groups[1] == [0]
        class Circle(Base, key='circle'): pass
        assert plugins == ['square', 'circle']
        """,
    ),
    "enums": (
        """
        import enum
        class Planet(enum.Enum):
            EARTH = HOME = (6, 1)
            def __init__(self, mass, radius): self.mass = mass
        class Tone(str, enum.Enum):
            LOW = 'low'
        Access = enum.IntFlag('Access', 'R W')
        chosen = {Planet.EARTH: Access.R | Access.W, Tone.LOW: 1}
        """,
        """
        assert Planet.HOME is Planet((6, 1)) and Planet.EARTH.mass == 6 and list(Planet) == [Planet['EARTH']]
        assert chosen[Planet.EARTH] is Access(3) and chosen['low'] == 1 and Tone('low').value == 'low'
        """,
    ),
    "leftovers": (
        """
        import io, re, threading
        with open('note.txt', 'w') as f, open('note.txt', 'rb') as raw, io.StringIO() as text: pass
        class Late(Exception):
            def __init__(self, days, who):
                super().__init__(f'{who} is {days} days late'); self.days = days
        try: raise Late(3, 'Ann')
        except Late as e: late = e
        try: open('absent')
        except OSError as e: absent = e
        match, lock, rest = re.search(r'(\\d+)', 'a 12'), threading.Lock(), iter([1, 2]); next(rest)
        """,
        """
        assert f.closed and raw.closed and text.closed and (f.name, f.mode) == ('note.txt', 'w')
        assert (str(late), late.days, absent.filename, match[1], next(rest)) == ('Ann is 3 days late', 3, 'absent', '12', 2)
        assert lock.acquire(False)
        """,
    ),
    "random state": (
        """
        import random, numpy as np
        from random import randrange
        from numpy.random import rand
        def draw(): return random.random(), randrange(10**9), np.random.randn(), rand(), np.random.rand(), rng.random()
        def seed():
            global rng
            random.seed(1); np.random.seed(1); rng = np.random.default_rng(1); draw()
        seed(); expected = draw(); seed()
        """,
        "assert draw() == expected",
    ),
    "arrays": (
        """
        grid = np.arange(60_000.).reshape(300, 200); corner = grid[::-2, 5:9]; turned = np.asfortranarray(grid)
        days = np.arange(9000).astype('M8[D]'); windows = np.lib.stride_tricks.sliding_window_view(grid[0], 3)
        odd = [np.array(3), np.zeros((0, 2)), np.array([{}, None]), np.ma.array([1, 2], mask=[0, 1]), np.zeros(2, 'i1,M8[s]'), np.array(['ab']), np.ones((2, 3, 4)).transpose(1, 0, 2).copy('K')]
        odd_text = repr(odd)
        mapped = np.memmap('/tmp/mapped', 'u1', 'w+', shape=8); tail = mapped[4:]
        """,
        """
        assert (turned == grid).all() and turned.flags.f_contiguous and str(days[-1]) == '1994-08-22' and repr(odd) == odd_text
        corner[0, 0] = grid[0, 1] = -1; days[0] = days[1]; tail[0] = 7; tail.flush()
        assert grid[-1, 5] == windows[1, 0] == -1 and not windows.flags.writeable and open('/tmp/mapped', 'rb').read()[4] == 7
        """,
    ),
    "frames": (
        """
        import pandas as pd
        def table():
            return pd.DataFrame({'n': np.arange(3000), 'x': np.arange(3000.), 's': ['a', 'b', None] * 1000, 'c': pd.Categorical(['u', 'v'] * 1500),
                't': pd.date_range('2025', periods=3000, tz='Asia/Tokyo'), 'i': pd.array([1, None] * 1500), 'o': [[1], 'a'] * 1500, 'p': pd.period_range('2025', periods=3000)})
        df = table(); lazy, column, indexed, thin, by = df.copy(deep=False), df['n'], df.set_index('x'), df[::7], df.groupby('s')
        nested = df.set_index(['s', 't'])
        """,
        """
        pd.testing.assert_frame_equal(df, table()); pd.testing.assert_frame_equal(nested, table().set_index(['s', 't']))
        assert by['n'].count().tolist() == [1000, 1000] and np.shares_memory(column.values, lazy['n'].values)
        del by, nested
        column.iloc[0] = lazy.loc[0, 'n'] = 5
        pd.testing.assert_frame_equal(thin, table()[::7])
        del lazy, thin
        df.loc[0, 'x'] = 9
        assert (df.n[0], df.x[0], indexed.index[0]) == (0, 9, 0)
        """,
    ),
    "polars": (
        """
        import polars as pl
        def wide(): return pl.select(n=pl.int_range(1_200_000)).with_columns(s=pl.col('n').cast(str), c=(pl.col('n') % 3).cast(str).cast(pl.Categorical))
        frame = wide(); series, query = frame['n'], frame.head(3).lazy().select(pl.col('n').sum())
        pl.Config.set_tbl_rows(3)
        """,
        "assert frame.equals(wide()) and series.name == 'n' and query.collect().item() == 3 and repr(frame).count('\\n') < 13",
    ),
    "options": (
        """
        import decimal, warnings
        decimal.getcontext().prec = 5; np.set_printoptions(precision=2); sys.setrecursionlimit(4321)
        pd.set_option('display.float_format', lambda x: f'<{x}>'); os.environ['REGION'] = 'east'; del os.environ['USER']
        warnings.filterwarnings('error', 'mine')
        """,
        """
        assert (str(decimal.Decimal(1) / 3), str(np.array([1 / 3])), sys.getrecursionlimit()) == ('0.33333', '[0.33]', 4321)
        assert '<1.5>' in repr(pd.Series([1.5])) and os.environ['REGION'] == 'east' and 'USER' not in os.environ
        try: warnings.warn('mine'); assert False
        except UserWarning: pass
        """,
    ),
    "duckdb": (
        """
        import duckdb
        from duckdb import connect
        con = connect(); alias, sibling, apart, people = con, con.cursor(), connect(), pd.DataFrame({'age': [30, 40]})
        con.register('registered', people); con.create_function('shout', lambda s: s.upper(), [duckdb.sqltypes.VARCHAR], str)
        con.execute('''
            CREATE TYPE mood AS ENUM ('ok', 'sad'); CREATE SEQUENCE ids START 5; CREATE SCHEMA more; CREATE MACRO inc(x) AS x + 1;
            CREATE TABLE parent (id INT PRIMARY KEY DEFAULT nextval('ids'), m mood); CREATE TABLE child (id INT REFERENCES parent (id));
            INSERT INTO parent (m) VALUES ('sad'); INSERT INTO child VALUES (5); CREATE VIEW more.ages AS FROM registered;
            CREATE MACRO loud(x) AS shout(x); CREATE VIEW by_name AS FROM people;
            CREATE TEMP TABLE draft AS SELECT 1 AS n; CREATE TEMP VIEW drafts AS FROM draft; SET VARIABLE top = [1, 2]; SET TimeZone = 'Asia/Tokyo';
            ATTACH ':memory:' AS side; CREATE TABLE side.t AS SELECT 8''')
        duckdb.sql('CREATE TABLE plain AS SELECT 42'); duckdb.register('everyone', people)
        stored = connect('store.duckdb'); stored.sql('CREATE TABLE t AS FROM range(3)')
        with connect() as done: pass
        """,
        """
        sibling.sql("INSERT INTO parent (m) VALUES ('ok')")
        assert alias is con and con.sql('FROM parent').fetchall() == [(5, 'sad'), (6, 'ok')] and not apart.sql('SHOW ALL TABLES').fetchall()
        assert con.sql('''SELECT inc(1), loud('a'), (FROM child), (SELECT sum(age) FROM more.ages), (SELECT sum(age) FROM by_name), (FROM drafts), (FROM side.t),
            getvariable('top'), current_setting('TimeZone'), 'ok'::mood''').fetchone() == (2, 'A', 5, 70, 70, 1, 8, [1, 2], 'Asia/Tokyo', 'ok')
        assert duckdb.sql('FROM plain, everyone').fetchone() == (42, 30) and len(stored.sql('FROM t')) == 3 and connect is duckdb.connect
        assert con.sql('SHOW DATABASES').fetchall() == [('memory',), ('side',)]
        try: done.sql('SELECT 1'); assert False
        except duckdb.ConnectionException: pass
        """,
    ),
    "sqlite": (
        """
        import sqlite3
        sqlite3.register_converter('words', lambda data: data.decode().split())
        db = sqlite3.connect(':memory:', detect_types=sqlite3.PARSE_DECLTYPES); db.row_factory = sqlite3.Row; cur = db.cursor()
        cur.executescript("PRAGMA foreign_keys = ON; CREATE TABLE t (w words); CREATE TEMP TABLE u AS SELECT 2 AS n; ATTACH ':memory:' AS side; CREATE TABLE side.v AS SELECT 3 AS n")
        cur.execute("INSERT INTO t VALUES ('a b')"); row = cur.execute('SELECT n FROM u').fetchall()[0]
        on_disk = sqlite3.connect('shop.db'); on_disk.executescript('PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 4')
        empty, shut = sqlite3.connect(':memory:'), sqlite3.connect(':memory:'); shut_cursor = shut.cursor(); shut.close()
        """,
        """
        assert cur.connection is db and cur.execute('SELECT * FROM t').fetchone()['w'] == ['a', 'b'] and row['n'] == 2
        assert tuple(db.execute('SELECT * FROM temp.u, side.v, pragma_foreign_keys').fetchone()) == (2, 3, 1)
        assert on_disk.execute('SELECT * FROM t').fetchall() == [(4,)] and empty.execute('SELECT 1').fetchone()
        """,
    ),
    "files": (
        """
        os.makedirs('empty/inner'); os.symlink('note.txt', 'link'); os.chmod('note.txt', 0o750); os.utime('note.txt', (1, 1))
        os.mkdir('/tmp/work'); open('/tmp/work/big', 'wb').write(b'x' * 3_000_000); os.chmod('/tmp/work', 0o500)
        os.rename('moved.txt', 'renamed.txt'); os.remove('gone.txt'); os.chdir('empty')
        """,
        """
        assert os.getcwd() == '/mnt/data/empty' and os.listdir() == ['inner'] and os.readlink('../link') == 'note.txt'
        assert (os.stat('../link').st_mode & 0o777, os.stat('../link').st_mtime, os.stat('/tmp/work').st_mode & 0o777) == (0o750, 1, 0o500)
        assert open('/tmp/work/big', 'rb').read() == b'x' * 3_000_000 and open('../renamed.txt').read() == 'moved'
        assert not {'moved.txt', 'gone.txt'} & set(os.listdir('..'))
        """,
    ),
}


def double(n: int) -> int:
    """Double a number."""
    return 2 * n


def run(box, code):
    result = box.run(textwrap.dedent(code))
    assert result.ok, result.for_model()
    return result


@pytest.fixture(scope="module")
def generations(backend):
    """A sandbox that ran every case, and a fork of its fork."""
    with contextlib.ExitStack() as stack:
        box = stack.enter_context(Sandbox(Policy(sandbox=sandbox_on(backend)), tools=[double]))
        box.upload(b"moved", name="moved.txt")
        box.upload(b"gone", name="gone.txt")
        for cell, _ in KEPT.values():
            run(box, cell)
        run(box, "[6 * 7]")
        with box.fork() as child:
            grandchild = stack.enter_context(child.fork())
            assert not (notes := run(child, "pass").notes), notes[0]
        first = run(grandchild, "_")
        assert (first.text, first.notes, first.files, first.stderr) == ("[42]", [], [], "")
        yield box, grandchild


@pytest.mark.parametrize("case", KEPT)
def test_it_comes_back_and_is_unchanged_by_saving(generations, case):
    for box in generations:
        run(box, KEPT[case][1])


def test_a_stream_of_the_first_format_still_loads(open_box):
    box = open_box([SAMPLE])
    if run(box, "import sys; sys.version_info[:2]").text != "(3, 11)":
        pytest.skip("The sample holds functions that Python 3.11 compiled.")
    load = (
        "from _fumehood.snapshots import load; import gzip, io; data = gzip.open('version-1.state.gz').read()"
    )
    run(box, load)
    for bad, problem in (("data[:-100]", "ends too soon"), ("data.replace(b'1', b'2', 1)", "later version")):
        assert problem in box.run(f"load(get_ipython(), io.BytesIO({bad}))").error.message
        assert run(box, "'price' in globals()").text == "False"
    assert run(box, "load(get_ipython(), io.BytesIO(data))").text == "{}"
    for case in ("aliases", "functions", "classes", "enums", "leftovers"):
        run(box, KEPT[case][1])


def test_models_and_figures_come_back(open_box):
    box = open_box()
    cell = """
        import numpy as np, pandas as pd, scipy.stats, matplotlib.pyplot as plt, statsmodels.formula.api as smf
        from scipy.stats import norm
        from sklearn.ensemble import RandomForestRegressor
        df = pd.DataFrame({'x': np.arange(1., 30), 'y': np.random.rand(29)})
        fit, forest = smf.ols('y ~ np.log(x)', df).fit(), RandomForestRegressor(3).fit(df[['x']], df.y)
        plt.rcParams['font.size'] = 7
        figure, axes = plt.subplots(); axes.plot(df.x, df.y)
        """
    check = "fit.predict(df).sum(), forest.predict(df[['x']]).sum(), norm.rvs(), scipy.stats.t.rvs(3), plt.rcParams['font.size']"
    run(box, cell)
    with box.fork() as other:
        result = run(other, check)
        assert (result.text, result.notes, result.displays) == (run(box, check).text, [], [])
        assert len(run(other, "axes.set_title('Later');").displays) == 1


def test_what_cannot_be_saved_is_named_and_left_as_it_was(open_box, policy_for, tmp_path):
    box = open_box()
    cell = """
        import concurrent.futures, duckdb, multiprocessing, os, socket, sqlite3, threading
        shared = [1]
        numbers = (n for n in range(3)); mixed = [shared, numbers]; file = open('log', 'w'); ends = socket.socketpair()
        thread = threading.Thread(target=int); pool = concurrent.futures.ThreadPoolExecutor(); pipe = multiprocessing.Pipe()
        class Refuses:
            def __reduce__(self): raise SystemExit('no')
        class Fickle:
            calls = []
            def __reduce__(self):
                os.mkdir('/tmp/once')
                return list, ()
        refuses, fickle, deep = Refuses(), [shared, Fickle()], []
        for n in range(100_000): deep = [deep]
        relation = duckdb.sql('SELECT 1'); relation.create_view('of_relation')
        pending = duckdb.connect().execute('FROM range(100000)')
        db = sqlite3.connect('shop.db'); db.create_function('mine', 0, int); db.executescript('CREATE TABLE t AS SELECT 1')
        db.execute('INSERT INTO t VALUES (2)'); cursor = db.execute('SELECT * FROM t')
        os.mkfifo('/tmp/fifo'); open('/mnt/scratch/sorted', 'w').close(); last = {'shared': shared}
        (n for n in shared)
        """
    run(box, cell)
    saved = box.snapshot(tmp_path / "state")
    names = [
        "numbers",
        "mixed",
        "file",
        "ends",
        "thread",
        "pool",
        "pipe",
        "refuses",
        "fickle",
        "deep",
        "relation",
        "cursor",
    ]
    parts = [
        "db (mine)",
        "db (uncommitted changes)",
        "DuckDB's default connection (of_relation)",
        "/tmp/fifo",
        "/mnt/scratch/sorted",
    ]
    assert sorted(saved.skipped) == sorted(names + parts)
    live = run(box, "next(numbers), db.in_transaction, len(cursor.fetchall()), len(pending.fetchall())")
    assert live.text == "(0, True, 2, 100000)"
    # Temporary tables can be read only through their own connection, which ends its result, but not silently.
    run(box, "pending.execute('CREATE TEMP TABLE t AS SELECT 1; FROM range(5)')")
    assert "pending (rows not yet fetched)" in box.snapshot(tmp_path / "later").skipped
    assert "No open result set" in box.run("pending.fetchall()").error.message
    with Sandbox(policy_for(), snapshot=saved) as other:
        check = f"set({[*names, '_']}) & set(globals()), last['shared'] is shared, db.execute('SELECT * FROM t').fetchall()"
        assert run(other, check).text == "(set(), True, [(1,)])"


def test_a_variable_that_fails_to_load_costs_only_what_holds_it(open_box):
    box = open_box()
    cell = """
        import numpy as np, os
        open('gone.py', 'w').write('class Gone: pass'); import gone; os.remove('gone.py')
        class Bad:
            def __setstate__(self, state): raise ValueError('cannot')
        class Node:
            def __hash__(self): return hash(self.name)
        class Plain: pass
        before = np.arange(5000)
        first = [np.ones(5000), Bad(), {'text': 'new', 'array': np.arange(7000)}, Plain()]
        first[1].child = child = Plain(); child.parent = first[1]
        inner, in_array, orphan = first[2], np.array([None, first[1]]), gone.Gone()
        node = Node(); node.name = 'a'; node.near = {node}
        def make(bad): return lambda: bad
        closure, fine, after = make(first[1]), make(inner), [before, first[3], 'new', np.arange(9000)]
        """
    run(box, cell)
    lost = ["gone", "first", "child", "in_array", "orphan", "node", "closure"]
    with box.fork() as other:
        result = run(
            other,
            f"set({lost}) & set(globals()), fine() is inner, after[0] is before, int(inner['array'][-1] + after[3][-1])",
        )
        assert result.text == "(set(), True, True, 15998)"
        assert all(name in result.notes[0] for name in lost) and "ValueError: cannot" in result.notes[0]


def test_libraries_that_no_cell_used_are_not_imported(open_box):
    box = open_box()
    run(box, "x = 1; __import__('pan' + 'das'), __import__('mat' + 'plotlib');")
    with box.fork() as other:
        assert (
            run(other, "import sys; x, {'numpy', 'pandas', 'matplotlib'} & set(sys.modules)").text
            == "(1, set())"
        )


def test_frames_that_fill_most_of_the_memory_come_back(open_box):
    box = open_box(limits={"memory": "600MiB"})
    cell = """
        import numpy as np, pandas as pd, pyarrow as pa
        n = 8_000_000
        text = pa.chunked_array([pa.repeat(pa.scalar('twelve bytes', pa.large_string()), n // 8) for _ in range(8)])
        df = pd.DataFrame({'x': np.arange(n), 't': np.arange(n).view('M8[s]'), 's': pd.array(text, 'str')}, copy=False)
        views = [df.rename(columns=str.upper), df[1:], df[2:], df.x[::2], df.x.values[::-1]]
        """
    run(box, cell)
    with box.fork() as other:
        assert (
            run(other, "len(views[2]), df.s.iloc[-1], int(views[4][0])").text
            == "(7999998, 'twelve bytes', 7999999)"
        )


def test_a_snapshot_is_no_way_around_restricted_python(open_box):
    cell = """
        import math, dataclasses
        def peek(item, name): return getattr(item, name)
        read = getattr
        @dataclasses.dataclass
        class Point: x: int
        def the_module(): return math
        class Patch:
            def __reduce__(self): return the_module, (), {'pi': 3}
        class Holder: pass
        patch, point, own = Patch(), Point(1), Holder()
        vars(own)['__reduce_ex__'] = lambda protocol: (the_module, (), {'e': 2})
        import warnings
        warnings.filterwarnings('ignore', category=type('getpid', (Warning,), {'__module__': 'os'}))
        load_table.__name__ = '__globals__'
        renamed = type(point.__repr__)(load_table, peek)
        """
    with open_box() as free:
        run(free, cell)
        with free.fork() as other:
            assert run(other, "math.pi, math.e").text == "(3, 2)"
    box = open_box(python={"restricted": True})
    run(box, cell)
    with box.fork() as other:
        result = run(other, "math.pi > 3, math.e > 2, peek(point, 'x'), point == Point(1)")
        assert result.text == "(True, True, 1, True)"
        assert "patch" in result.notes[0] and "own" in result.notes[0]
        assert (
            run(other, "any('getpid' in str(each) for each in warnings.filters), callable(renamed)").text
            == "(False, True)"
        )
        for code in ("peek(peek, '__globals__')", "read(peek, '__globals__')", "import os"):
            assert other.run(code).status == "denied"
