"""Numbers that the model typed are no evidence. The cells really run, so that each output is the true one."""

import ast
import contextlib
import io
import traceback

import pytest

from fumehood.evidence import Source, trace

DATA = "rows = [40, 2]; years = {2024: 42}; ratio = 0.42"


def is_evidence(*cells, answer="It is 42."):
    variables, sources = {}, []
    exec(DATA, variables)
    for code in cells:
        body = ast.parse(code).body
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            shown = (
                body.pop().value
                if isinstance(body[-1], ast.Expr)
                else ast.Constant(None, lineno=1, col_offset=0)
            )
            try:
                exec(compile(ast.Module(body, []), "cell", "exec"), variables)
                print(eval(compile(ast.Expression(shown), "cell", "eval"), variables) or "")
            except ValueError as error:
                print(*traceback.format_exception_only(error))
        sources.append(Source("cell", code, printed.getvalue()))
    # The control: without the code, the output alone would pass.
    assert trace(answer, [], [Source("cell", "", each.output) for each in sources])[0].source
    return trace(answer, [], sources)[0].source is not None


@pytest.mark.parametrize(
    "code",
    [
        "print(42)",
        "42",
        "print('The total is 42.')",
        "print(f'Total: {42}')",
        "print(f'Total: 42 in {len(rows)} rows')",
        "x = 42\nprint(x)",
        "x = 41.96\nprint(f'{x:.1f}')",
        "x = 41.96\nround(x)",
        "a, b = 42, sum(rows) + 1\nprint(a, b)",
        "print('Total: %d' % 42)",
        "print('Total: {n}'.format(n=42))",
        "print('Total: ' + str(42))",
        "print(42 * 1, 0 + 42)",
        "d = {'total': 42}\nfor k, v in d.items():\n    print(k, v)",
        "d = {}\nd['total'] = 42\nd",
        "out = []\nout.append(42)\nprint(out[0])",
        "for row in rows:\n    print(row, 'of 42')",
        "print('\\n'.join(f'{row} of 42' for row in rows))",
        "text = 'Total'\ntext += ': 42'\nprint(text)",
        "def total():\n    return 42\nprint(total())",
        "def show(label, value):\n    print(label, value)\nshow('Total', value=42)",
        "x = 42\nif not rows:\n    x = sum(rows)\nx",
        "print(42 if rows else 0)",
        "raise ValueError('total 42')",
        "import json\nprint(json.dumps({'total': 42}))",
    ],
)
def test_typed_numbers_are_no_evidence(code):
    assert not is_evidence(code)


@pytest.mark.parametrize(
    "code",
    [
        "print(sum(rows))",
        "6 * 7",
        "print(sum(rows[:42]))",
        "print(sum(row for row in rows if row < 42))",
        "print(years.get(2024, 42))",
        "print(f'{sum(rows):42d}')",
        "print(round(sum(rows), 42))",
        "print('Expected 42, and found', sum(rows))",
        "limit = 42\nprint(sum(row for row in rows if row < limit))",
        "x = 42\nx = sum(rows)\nprint(x)",
        "x = 42\nx -= 2\nx += rows[1]\nprint(x)",
        "def total(limit):\n    return sum(rows[:limit])\nprint(total(42))",
        "print('=' * 42)\nprint(sum(rows))",
        "print((84 - 42) / 100 * 100)",
    ],
)
def test_computed_numbers_are_evidence_beside_an_equal_literal(code):
    assert is_evidence(code)


def test_literals_are_followed_from_cell_to_cell():
    assert not is_evidence("x = 42", "y = [x]", "print(y)")
    assert is_evidence("print(42)", "print(sum(rows))")


def test_a_literal_stays_typed_in_another_form():
    assert not is_evidence("x = 0.4234\nprint(f'{x:.1%}')", answer="42.3%")
    assert not is_evidence("print(f'{1234567:,}')", answer="1.2 million")
    assert not is_evidence("print('共3.5万')", answer="35000")
    assert is_evidence("print(f'{ratio:.1%}')", answer="42%")


@pytest.mark.parametrize(
    ("source", "counts"),
    [
        (Source.from_call("c", "calculate", '{"expression": "42"}', "42"), False),
        (Source.from_call("c", "calculate", '{"expression": "round(42.0, 2)"}', "42.0"), False),
        (Source.from_call("c", "calculate", '{"expression": "84 / 2"}', "42"), True),
        (Source.from_call("c", "sql_query", '{"sql": "SELECT 42 AS n"}', '{"rows": [[42]]}'), False),
        (Source.from_call("c", "sql_query", '{"sql": "SELECT count(*) FROM t LIMIT 42"}', "[[42]]"), True),
        (Source.from_call("c", "run_shell", '{"command": "echo 42"}', "42"), False),
        (Source("c", "!echo 42", "42"), False),
        (Source("c", "%matplotlib inline\nlen(df.head(42))", "42"), True),
        (Source("c", "df.a.str.count('\\d').head(42).sum()", "42"), True),
        (Source("c", "df.a.round(42)", "42"), True),
        (Source("c", "pd.DataFrame({'total': [42]}).round(1).to_string()", "42"), False),
        (Source("c", "tools.sql_query('select 42')", "42"), False),
        (
            Source("c", "f(42)", 'Traceback:\n  File "<cell 1>", line 42, in <module>\n    f(42)\nOSError'),
            False,
        ),
        (Source("c", "f(42)", "<cell 1>:42: FutureWarning: old\n  f(42)"), False),
        (Source("c", "(" * 500 + "42" + ")" * 500, "42"), False),
    ],
    ids=lambda each: each.code[:40] if isinstance(each, Source) else "",
)
def test_other_kinds_of_source(source, counts):
    assert [claim.source for claim in trace("42", [], [source])] == ["c" if counts else None]
