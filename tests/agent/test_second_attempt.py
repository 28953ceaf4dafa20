"""`Agent.check` compares an answer with a second attempt, and has the model say what differs."""

import json
import threading
import time

import pytest

from fumehood.models.scripted import Reply

LOAD = "df = load_table('sales.csv')\n"
ALL_ROWS = [Reply(code=LOAD + "print(df.amount.sum())"), Reply(text="The total is 205.")]
OTHER_ROUTE = [Reply(code=LOAD + "print(sum(df.amount))"), Reply(text="It comes to 205.")]
LARGE_ROWS = [Reply(code=LOAD + "print(df[df.amount > 9].amount.sum())"), Reply(text="The total is 200.")]
WHY = "The first attempt counts every row. The second leaves out small amounts."


@pytest.fixture
def checked(start, sales):
    """Asks a question, and returns its check with the requests that the model got."""

    def run(*replies, question="What is the total amount?", output=None, **arguments):
        agent, server = start(*replies, files=[sales], **arguments)
        agent.ask(question, output=output)
        return agent.check(), [json.dumps(each, ensure_ascii=False) for each in server.requests]

    return run


def test_the_second_attempt_sees_nothing_of_the_first_and_is_asked_for_another_route(checked):
    check, requests = checked(*ALL_ROWS, *OTHER_ROUTE)
    assert (check.agrees, check.differences, check.answer) == (True, [], "It comes to 205.")
    assert [(each.first, each.second) for each in check.figures] == [("205", "205")]
    assert check.code == [OTHER_ROUTE[0].code]
    assert len(requests) == 4 and check.usage.steps == 2
    assert "another route" in requests[2] and "another route" not in requests[0]
    assert "amount.sum()" not in requests[3] and "The total is" not in requests[3]


def test_a_disagreement_is_explained_from_both_attempts(checked):
    explained = Reply(text=f"## Difference\n- {WHY}\n```python\nx = 1\n```", usage=(700, 30))
    check, requests = checked(*ALL_ROWS, *LARGE_ROWS, explained)
    assert check.agrees is False
    assert check.differences == [
        "The first attempt counts every row.",
        "The second leaves out small amounts.",
    ]
    for part in ("print(df.amount.sum())", "df.amount > 9", "205 against 200"):
        assert part in requests[-1]
    assert "run_code" not in requests[-1]
    assert check.usage.steps == 3 and check.usage.input_tokens > 700


def test_a_chinese_question_is_checked_in_chinese_and_outlasts_a_failing_model(checked):
    first, second = Reply(text="总金额是 205。"), Reply(text="金额合计 200。")
    check, requests = checked(
        ALL_ROWS[0], first, LARGE_ROWS[0], second, Reply(status=400), question="总金额是多少？"
    )
    assert "重新计算" in requests[2] and "一两句中文" in requests[-1]
    assert (check.agrees, check.figures[0].second) == (False, "200")
    assert check.differences[0].startswith("模型未能指出")


@pytest.mark.parametrize(("second", "agrees"), [(LARGE_ROWS, False), (OTHER_ROUTE, True)])
def test_with_values_withheld_the_model_learns_neither_them_nor_the_verdict(checked, second, agrees):
    done = Reply(text="I added up the amounts.")
    sections = {"privacy": {"share": "schema"}}
    check, requests = checked(ALL_ROWS[0], done, second[0], done, Reply(text=WHY), sections=sections)
    assert (check.agrees, check.figures[0].first, bool(check.differences)) == (agrees, "205", not agrees)
    assert len(requests) == 5 and "print(df.amount.sum())" in requests[-1]
    assert "205" not in requests[-1] and "200" not in requests[-1] and "华东" not in requests[-1]


def test_the_explanation_is_redacted(checked):
    sections = {"privacy": {"redact": ["PIN-\\d+"]}}
    first = Reply(text="The total is 205, says PIN-4711.")
    _, requests = checked(ALL_ROWS[0], first, *LARGE_ROWS, Reply(text=WHY), sections=sections)
    assert "says [redacted]" in requests[-1] and "PIN-4711" not in requests[-1]


def test_a_typed_answer_is_compared_by_field(checked):
    schema = {"type": "object", "properties": {"total": {"type": "number"}}}
    replies = ALL_ROWS[0], Reply(text='{"total": 205}'), LARGE_ROWS[0], Reply(text='{"total": 200}')
    check, _ = checked(*replies, Reply(text=WHY), output=schema)
    assert [(each.label, each.first, each.second, each.agrees) for each in check.figures] == [
        ("total", "205", "200", False)
    ]


def test_the_same_code_twice_is_pointed_out(checked):
    check, _ = checked(*ALL_ROWS, *ALL_ROWS)
    assert check.agrees and "same code" in check.differences[0]


def test_a_guess_casts_no_doubt(checked):
    check, _ = checked(*ALL_ROWS, *[Reply(text="The total is 999.")] * 3)
    assert (check.agrees, check.figures) == (None, [])
    assert "did not compute" in check.differences[0]


def test_a_figure_that_the_second_attempt_made_up_is_pointed_out(checked):
    slip = Reply(text="The total is 777.")
    check, _ = checked(*ALL_ROWS, OTHER_ROUTE[0], slip, slip, Reply(text=WHY))
    assert check.agrees is False
    assert check.differences[-1] == "The second attempt's own outputs do not support 777."


def test_an_attempt_that_runs_out_of_steps_is_not_compared(checked):
    replies = Reply(code="1"), Reply(code="2"), Reply(text="Perhaps 2.")
    check, _ = checked(*ALL_ROWS, *replies, sections={"agent": {"max_steps": 2}})
    assert (check.agrees, check.limit, check.answer) == (None, "steps", "Perhaps 2.")


def test_no_explanation_is_asked_for_once_the_tokens_are_spent(checked):
    costly = Reply(text="The total is 200.", usage=(60_000, 10))
    check, requests = checked(*ALL_ROWS, LARGE_ROWS[0], costly, sections={"agent": {"max_tokens": 50_000}})
    assert check.agrees is False and len(requests) == 4
    assert "could not say" in check.differences[0]


def test_a_call_needs_its_approval_again(checked):
    sent, verdicts = [], [True, False]

    def send(text: str) -> str:
        """Send a message."""
        sent.append(text)
        return "sent"

    replies = [Reply(code="tools.send('hello')"), Reply(text="That is done.")] * 2
    sections = {"tools": {"require_approval": ["send"]}}
    checked(
        *replies, question="Greet them.", tools=[send], sections=sections, approve=lambda _: verdicts.pop(0)
    )
    assert (sent, verdicts) == (["hello"], [])


def test_the_explanation_can_be_interrupted(start, sales):
    agent, server = start(*ALL_ROWS, *LARGE_ROWS, Reply(text="The first", breaks="stalls"), files=[sales])
    agent.ask("What is the total amount?")

    def interrupt():
        while len(server.requests) < 5:
            time.sleep(0.02)
        agent.interrupt()

    threading.Thread(target=interrupt, daemon=True).start()
    check = agent.check()
    assert (check.agrees, check.limit) == (None, "cancelled")
