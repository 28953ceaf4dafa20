from datetime import date

import pytest
from pydantic import BaseModel

from fumehood import ModelError, UsageError
from fumehood.agent.output_type import OutputType
from fumehood.models.scripted import Reply

TOTAL = Reply(code="int(load_table('sales.csv').amount.sum())")
NUMBERS = {"type": "array", "items": {"type": "number"}}


class Summary(BaseModel):
    total: int
    day: date | None = None


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


def test_a_model_class_gives_an_instance_whose_numbers_are_traced(start, sales):
    agent, server = start(TOTAL, Reply(text='Here it is:\n```json\n{"total": 205}\n```'), files=[sales])
    answer = agent.ask("What is the total amount?", output=Summary)
    assert answer.value == Summary(total=205) and answer.to_dict()["value"] == {"total": 205, "day": None}
    assert [(claim.text, bool(claim.source)) for claim in answer.evidence] == [("205", True)]
    assert len(server.requests) == 2


def test_a_number_that_no_output_holds_is_sent_back_then_flagged(start, sales):
    agent, _ = start(TOTAL, *[Reply(text="[205,987]")] * 2, files=[sales])
    answer = agent.ask("What is the total amount?", output=NUMBERS)
    assert (answer.value, answer.unsupported) == ([205, 987], ["987"])


@pytest.mark.parametrize("refuses", [{}, {"response_format": "This response_format type is unavailable."}])
def test_a_misfit_is_asked_for_again_under_the_schema(start, sales, refuses):
    replies = TOTAL, Reply(text='{"total": "many"}'), Reply(text='{"total": 205}')
    agent, server = start(*replies, files=[sales], server={"refuses": refuses})
    assert agent.ask("What is the total amount?", output=Summary).value.total == 205
    again = server.requests[2]
    assert again["response_format"]["json_schema"]["schema"] == Summary.model_json_schema()
    assert "total: Input should be a valid integer" in again["messages"][-1]["content"]


def test_a_model_that_never_fits_is_an_error_and_the_conversation_goes_on(start):
    agent, _ = start(*[Reply(text="Some.")] * 3, Reply(text="Hello."))
    with pytest.raises(ModelError, match="does not fit"):
        agent.ask("Name the numbers.", output=NUMBERS)
    answer = agent.ask("Hello?")
    assert (answer.text, answer.value) == ("Hello.", None)


def test_an_answer_that_was_cut_short_has_no_value(start):
    agent, _ = start(Reply(text="[1, ", finish="length"))
    answer = agent.ask("Name the numbers.", output=NUMBERS)
    assert (answer.value, answer.limit) == (None, "length")


def test_a_policy_that_withholds_values_refuses(start):
    agent, _ = start(sections={"privacy": {"share": "schema"}})
    with pytest.raises(UsageError, match="sees no values"):
        agent.ask("How many?", output=NUMBERS)


@pytest.mark.parametrize(
    ("output", "problem"),
    [
        (int, "pydantic model's class"),
        ({"type": "sum"}, "cannot be used"),
        ({"description": "x" * 20_000}, "longer than 20,000"),
        (nested(40), "nested more than 32"),
        ({"const": float("nan")}, "as JSON"),
    ],
)
def test_a_bad_schema_is_refused(output, problem):
    with pytest.raises(UsageError, match=problem):
        OutputType(output)


def test_a_schema_fetches_nothing(listener):
    with pytest.raises(UsageError, match="leads outside"):
        OutputType({"items": {"$ref": f"{listener.url}/schema.json"}})
    assert not listener.asked


@pytest.mark.parametrize("reply", ["[NaN]", "[1e999]", '["1"]', "[" * 100_000])
def test_what_is_not_a_list_of_numbers_does_not_fit(reply):
    with pytest.raises(ValueError, match=r"JSON|number"):
        OutputType(NUMBERS).read(reply)
