"""What the loop does for a weak model, and what that costs a strong one."""

import json

import pytest

from fumehood import Agent, Policy
from fumehood.models.scripted import Reply

TOTAL = Reply(code="int(load_table('sales.csv').amount.sum())")
ANSWER = Reply(text="The total is 205.")


def choices(server):
    return [request.get("tool_choice") for request in server.requests]


def test_a_guess_is_sent_back_and_that_model_must_run_code_from_then_on(start, sales):
    agent, server = start(
        Reply(text="华北 sold the most."), TOTAL, Reply(text="华东."), TOTAL, ANSWER, files=[sales]
    )
    events = list(agent.stream("Which region sold the most?"))
    assert events[-1].answer.text == "华东."
    assert [event.reason for event in events if event.type == "retry"] == ["No code was run for this answer"]
    with Agent(
        model="tiny", base_url=server.base_url, policy=agent._conversation.session.policy, files=[sales]
    ) as later:
        assert later.ask("What is the total amount?").text == ANSWER.text
    assert choices(server) == [None, "required", None, "required", None]


def test_a_model_that_has_guessed_is_led_from_cell_to_cell(start, sales):
    cells = ["1 / 0", "total = 205", "float('nan')", "print('{total}')", TOTAL.code]
    agent, server = start(
        Reply(text="It is 7,321."), *(Reply(code=code) for code in cells), ANSWER, files=[sales]
    )
    assert agent.ask("What is the total amount?").text == ANSWER.text
    assert choices(server) == [None, *["required"] * 3, None, None, None]
    told = [request["messages"][-1]["content"] for request in server.requests[3:]]
    advice = ["Nothing was printed", "dropna", "put f before", "What is the total amount?"]
    assert [words in text for words, text in zip(advice, told, strict=True)] == [True] * 4


def test_a_model_that_has_guessed_is_not_told_to_answer_from_a_spoilt_result(start, sales):
    spoilt = "import pandas as pd\nt = pd.DataFrame({'a': [1, None]})\nz = t['a'] - t['a'].values.mean()\n0"
    agent, server = start(Reply(text="It is 7,321."), Reply(code=spoilt), TOTAL, ANSWER, files=[sales])
    agent.ask("What is the total amount?")
    told = server.requests[2]["messages"][-1]["content"]
    assert "t.dropna(subset=['a'])" in told and told.endswith("Change the code as the note says.")


def test_a_run_that_goes_well_has_no_added_request_and_keeps_its_prefix(start, sales):
    talk = {
        "Hello!": "Hello. What would you like to know?",
        "How many rows does the file have?": "It has 3 rows.",
        "有哪些列？": "region 和 amount。",
        "What is the average margin of the data?": "The file has no column for the margin.",
    }
    agent, server = start(*(Reply(text=text) for text in talk.values()), TOTAL, ANSWER, files=[sales])
    assert {question: agent.ask(question).text for question in talk} == talk
    assert agent.ask("What is the total amount?").text == ANSWER.text
    assert choices(server) == [None] * 6
    last = server.requests[-1]["messages"]
    assert last[-1]["content"] == "205" and "sales.csv" not in last[0]["content"]
    assert all(last[: len(each["messages"])] == each["messages"] for each in server.requests)


def test_a_repeated_cell_is_not_run_and_the_model_must_answer(start):
    cells = ["n = globals().get('n', 0) + 1; n", "n = globals().get('n', 0)+1  # again\nn"]
    agent, server = start(*(Reply(code=code) for code in [*cells, cells[0]]), Reply(text="It is 1."))
    events = list(agent.stream("Count."))
    assert [event.result.text for event in events if event.type == "result"] == ["1"]
    assert "Answer the question" in server.requests[2]["messages"][-1]["content"]
    assert choices(server)[-1] == "none" and events[-1].answer.text == "It is 1."


def test_a_cell_runs_again_once_another_has_changed_something(start):
    agent, server = start(Reply(code="x + 1"), Reply(code="x = 1"), Reply(code="x + 1"), Reply(text="2."))
    agent.ask("Add.")
    assert server.requests[-1]["messages"][-1]["content"] == "2"


def test_an_error_reaches_the_model_with_its_fix_and_without_library_frames(start, sales):
    agent, server = start(
        Reply(code="df = load_table('sales.csv')\ndf['Amounts']"), TOTAL, ANSWER, files=[sales]
    )
    agent.ask("What is the total amount?")
    told = server.requests[1]["messages"][-1]["content"]
    assert "Did you mean 'amount'?" in told and "df['Amounts']" in told and "site-packages" not in told


def test_a_hint_that_quotes_the_data_is_withheld_with_it(start, sales):
    code = "wide = load_table('sales.csv').pivot_table(columns='region', values='amount')\nwide['south']"
    told = {}
    for share in ("schema", Policy().privacy.share):
        replies = Reply(code=code), Reply(text="It failed.")
        agent, server = start(*replies, files=[sales], sections={"privacy": {"share": share}})
        agent.ask("Pivot it.")
        told[share] = json.dumps(server.requests[1]["messages"][-1], ensure_ascii=False)
    assert ["华东" in text for text in told.values()] == [False, True]


@pytest.mark.parametrize(("window", "is_brief"), [(8192, True), (128_000, False)])
def test_a_small_window_gets_a_short_prompt_that_details_the_columns_asked_about(
    start, tmp_path, window, is_brief
):
    names = [f"score_{letter}" for letter in "abcdefghij"]
    (table := tmp_path / "wide.csv").write_text(f"city,{','.join(names)}\nOslo{',1' * 10}\nRome{',2' * 10}\n")
    agent, server = start(
        Reply(code="1"), Reply(text="1."), files=[table], sections={"model": {"context_window": window}}
    )
    agent.ask("What is Score C in Oslo?")
    system, question = (message["content"] for message in server.requests[0]["messages"])
    assert all(name in question for name in names) and '- "score_c": ' in question and "Rome" in question
    assert ('- "score_d": ' not in question) == ("Limits:" not in system) == is_brief
