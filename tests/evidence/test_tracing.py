import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evidence.answers import ANSWERS
from fumehood.evidence import Source, trace, unsupported


def origins(answer, *outputs, questions=(), code="print(result)"):
    sources = [Source(f"c{number}", code, output) for number, output in enumerate(outputs, 1)]
    return [claim.source for claim in trace(answer, questions, sources)]


@pytest.mark.parametrize(("output", "labelled"), ANSWERS, ids=range(len(ANSWERS)))
def test_labelled_answers(output, labelled):
    text = re.sub("[⟦⟧⟪⟫]", "", labelled)
    for claim in reversed(trace(text, [], [Source("cell", "print(result)", output)])):
        opening, closing = "⟦⟧" if claim.source else "⟪⟫"
        text = f"{text[: claim.start]}{opening}{claim.text}{closing}{text[claim.end :]}"
    assert text == labelled


@pytest.mark.parametrize(
    ("answer", "output", "is_found"),
    [
        ("12.35", "12.345", True),
        ("12.34", "12.345", True),
        ("12.34", "12.349", False),
        ("12.30", "12.34", False),
        ("12.34", "12.3", False),
        ("120 orders", "123", False),
        ("about 120 orders", "123", True),
        ("about 100 orders", "140", False),
        ("200%", "2", False),
        ("200%", "2.0", True),
        ("12%", "1200", False),
        ("1.2 million", "1.2", False),
        ("1.2 million", "revenue in millions: 1.23", True),
        ("35,000", "3.5万", True),
        ("1.2 billion", "1234567", False),
        ("-5", "5", False),
        ("a loss of $5", "-5", True),
        ("(1,200)", "-1200", True),
        ("234", "1,234,567", False),
        ("64", "dtype: int64", False),
        ("640", "<Figure size 640x480 with 1 Axes>", False),
        ("123456789012345678901234567890123", "123456789012345678901234567890124", False),
        ("It took 5m", "5.2", True),
        ("It cost $5m", "5.2", False),
        ("with 2 children", "kids\n0    608\n1    209\n2    28", True),
    ],
)
def test_which_outputs_support_a_number(answer, output, is_found):
    assert origins(answer, output) == ["c1" if is_found else None]


def test_the_likeliest_origin_is_named():
    sources = [
        Source("profile", "", "1,846 rows, 7 columns"),
        Source("a", "x", "7 50"),
        Source("b", "y", "50.2 7"),
    ]
    claims = trace("7, 50, 50.2, 1846, 15% and 9, or 9", ["Add 15% tax."], sources)
    assert [claim.source for claim in claims] == ["b", "a", "b", "profile", "question", None, None]
    assert unsupported(claims) == ["9"]


def test_a_large_output_and_a_long_answer():
    output = "\n".join(f"item {number * 7}.25" for number in range(20_000))
    answer = " or ".join(f"{number * 7}.3" for number in range(10_000, 11_000)) + " or 8.3"
    assert origins(answer, output) == ["c1"] * 1000 + [None]


@given(st.floats(1e-6, 1e12), st.sampled_from([",.2f", ".0f", ".1%", ".3e", ",.0f", ".4g"]), st.booleans())
def test_any_format_of_a_printed_value_is_found(size, spec, is_negative):
    value = -size if is_negative else size
    assert origins(f"It is {value:{spec}} now.", repr(value)) == ["c1"]


@given(st.text("0123456789.,-e% 万亿多|\n`()$x１#"), st.text("0123456789.,-e%'\" \n()[]*x=!"))
def test_any_text_gives_ordered_claims_without_crashing(answer, code):
    claims = trace(answer, [code], [Source("c", code, answer)])
    assert all(answer[claim.start : claim.end] == claim.text for claim in claims)
    assert all(first.end <= second.start for first, second in pairwise(claims))
