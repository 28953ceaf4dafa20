import contextlib
import sqlite3

from fumehood import Sandbox
from support import ok


def test_load_table_is_predefined_under_restrictions_and_after_a_rollback(make_policy, workbook):
    policy = make_policy(python={"restricted": True, "imports": ["signal", "sys"]})
    with Sandbox(policy, files=[workbook(data=[["a", "b"], [1, 2]])]) as box:
        box.upload("报表\n地区,金额\n华东,1\n华北,2\n合计,3\n".encode("gbk"), name="报表.csv")
        box.upload(b"a,b\n1,2\n", name="clean.csv")
        assert (
            ok(box, "import sys; [m for m in sys.modules if '.tables.' in m or m == 'chardet']").text == "[]"
        )
        assert ok(box, "load_table('clean.csv'); load_table('book0.xlsx')").stdout == ""
        assert box.run("import signal; signal.raise_signal(signal.SIGKILL)").state == "rolled_back"
        result = ok(box, "int(load_table('报表.csv')['金额'].sum()), load_table.set_aside['row'].tolist()")
        assert result.text == "(3, [1, 5])"
        [line] = result.stdout.splitlines()
        assert line.startswith("load_table: 报表.csv: ") and "Set aside row 5 as totals" in line
        assert (
            "load_table('报表.csv')  # '报表', 2 rows: '地区', '金额'"
            in ok(box, "list_tables('报表.csv')").text
        )
        assert ok(box, "load_table(['clean.csv', 'book0.xlsx']).shape").text == "(2, 3)"
        error = box.run("load_table('claen.csv')").error
        assert error.name == "TableError"
        assert "clean.csv" in error.message


MAKE_FILES = """
import pandas as pd, pyreadstat, matplotlib.pyplot as plt
frame = pd.DataFrame({"city": ["Rome", "Oslo"], "n": [1, 2]})
pyreadstat.write_sav(frame, "a.sav")
frame.to_html("a.xls", index=False)
plt.axis("off")
plt.table(frame.to_numpy(), colLabels=frame.columns, loc="center")
plt.savefig("a.pdf")
plt.close()
"""


def test_every_library_works_in_the_sandbox_and_a_loop_stays_short(make_policy, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 3 AS n")
    with Sandbox(make_policy(), files=[tmp_path / "a.db"]) as box:
        ok(box, MAKE_FILES)
        result = ok(box, "[int(load_table(f'a.{end}').n.sum()) for end in ('sav', 'xls', 'pdf', 'db')]")
        assert (result.text, result.stdout, result.stderr) == ("[3, 3, 3, 3]", "", "")
        box.upload(b"Title\nk,n\na,1\n", name="b.csv")
        for _ in range(2):
            assert len(ok(box, "for _ in range(52):\n    load_table('b.csv')").stdout.splitlines()) == 4
