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
