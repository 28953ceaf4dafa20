import json
from contextlib import ExitStack

import pytest

from fumehood import Agent
from fumehood.cli.terminal.events import show_question
from fumehood.cli.terminal.screen import Screen
from fumehood.models.scripted import Call, Reply, ScriptedServer

GUESS = Reply(text="It is **42**(at most).")
COMPUTE = Reply(code="6 * 7")


@pytest.fixture(scope="module")
def start(make_policy):
    """Return a function that starts an agent and returns `ask(question, *scripted_replies)`."""
    with ExitStack() as stack:

        def start(**sections):
            script = []
            server = stack.enter_context(ScriptedServer(iter(lambda: script.pop(0), None)))
            agent = Agent(model="tiny", base_url=server.base_url, policy=make_policy(**sections), store=False)
            stack.enter_context(agent)

            def ask(question, *replies):
                script[:] = replies
                server.requests.clear()
                events = list(agent.stream(question))
                assert not script
                return events, events[-1].answer, server.requests

            return ask

        yield start


@pytest.fixture(scope="module")
def ask(start):
    return start(agent={"max_steps": 4})


def retries(events):
    return [(event.reason, event.again) for event in events if event.type == "retry"]


def test_the_model_computes_a_missing_number_and_later_answers_can_cite_it(ask):
    events, answer, requests = ask(
        "Total?", Reply(text="It is 1,200."), Reply(code="617 * 2"), Reply(text="1,234")
    )
    assert retries(events) == [("No output holds 1,200", True)]
    assert "these numbers: 1,200." in requests[1]["messages"][-1]["content"]
    assert (answer.text, answer.unsupported, answer.usage.steps) == ("1,234", [], 3)
    cell = requests[2]["messages"][-1]["tool_call_id"]

    tax = Reply(calls=[Call("calculate", {"expression": "1234 * 0.13"})])
    events, answer, requests = ask("And 13% tax?", tax, Reply(text="13% of 1,234 is 160.4."))
    call = requests[1]["messages"][-1]["tool_call_id"]
    assert [claim.source for claim in answer.evidence] == ["question", cell, call] and not retries(events)


def test_there_is_one_chance_and_the_rest_is_flagged(ask, capsys):
    events, answer, _ = ask("Count?", GUESS, Reply(code="print(42)"), GUESS)
    stored = json.loads(json.dumps(answer.to_dict()))
    assert stored["unsupported"] == ["42"]
    assert stored["evidence"] == [{"text": "42", "start": 8, "end": 10, "source": None}]
    with Screen() as screen:
        show_question(screen, events)
    assert capsys.readouterr().out == "It is **42[?]**(at most).\n\n[?] Not found in any output: 42\n"


@pytest.mark.parametrize(
    ("rest", "why"),
    [
        ([Reply(status=400, error="No more.")], "No more"),
        ([Reply(code="pass")] * 3, "(steps)"),
        ([Reply(text="It", finish="length")], "(length)"),
    ],
)
def test_the_first_answer_stands_if_the_second_try_fails(ask, rest, why):
    events, answer, _ = ask("Count?", GUESS, *rest)
    assert (answer.text, answer.unsupported, answer.limit) == (GUESS.text, ["42"], None)
    assert why in retries(events)[-1][0] and events[-2].text == GUESS.text
    _, _, requests = ask("Sure?", Reply(text="No."))
    assert requests[0]["messages"][-2]["content"] == GUESS.text


def test_there_is_no_second_chance_beyond_the_budget(ask):
    for cells, limit in ((3, None), (4, "steps")):
        events, answer, _ = ask("Count?", *(Reply(code=f"x = {n}") for n in range(cells)), GUESS)
        assert (answer.unsupported, answer.limit, retries(events)) == (["42"], limit, [])


def test_a_model_that_may_not_read_outputs_gets_no_hint(start):
    ask = start(privacy={"share": "schema"})
    events, answer, _ = ask("Count?", COMPUTE, Reply(text="Either 42 or 43."))
    assert (answer.unsupported, retries(events)) == (["43"], [])
    _, _, requests = ask("Sure?", Reply(text="No."))
    assert [each["role"] for each in requests[0]["messages"][-3:]] == ["tool", "assistant", "user"]
    assert requests[0]["messages"][-1]["content"] == "Sure?"


REGIONS = Reply(code="import pandas as pd\npd.Series([24105, 20938], ['North', 'South'], name='revenue') * 2")
SWAPPED = Reply(text="North made 41,876.")


def test_a_misnamed_number_is_sent_back_with_its_own_label(ask, capsys):
    events, answer, requests = ask("Who sold what?", REGIONS, SWAPPED, SWAPPED)
    assert retries(events) == [("41,876 is the figure for South, not for North", True)]
    assert '41,876 is the figure for "South", not for "North".' in requests[2]["messages"][-1]["content"]
    assert answer.unsupported == ["41,876"] and answer.evidence[0].source is None
    assert answer.to_dict()["flags"] == [
        {"text": "41,876", "file": None, "given_to": "North", "belongs_to": "South"}
    ]
    with Screen() as screen:
        show_question(screen, events)
    assert capsys.readouterr().out.endswith("\n[?] 41,876 is the figure for South, not for North\n")


WORD = "import docx\nd = docx.Document()\nd.add_paragraph({})\nd.save('report.docx')"
SHEET = "import openpyxl\nw = openpyxl.Workbook()\nw.active.append({})\nw.save('report.xlsx')"
CHART = "import matplotlib.pyplot as plt\nplt.bar_label(plt.bar(['a'], [6 * 1371]))\n"


@pytest.mark.parametrize(
    ("code", "flagged"),
    [
        (WORD.format("f'The total is {6 * 1371:,}, up 37% on the year.'"), "37% (report.docx)"),
        ("growth = 0.372\n" + WORD.format("f'Sales grew {growth:.0%}.'"), "37% (report.docx)"),
        (WORD.format("'销售额为 3.7万元。'"), "3.7万 (report.docx)"),
        (SHEET.format("['Total', 6 * 1371, 'Forecast', 9150.5]"), "9150.5 (report.xlsx)"),
        ("open('r.html', 'w').write('<style>p {width: 80%}</style><p>Up <b>37%</b></p>');", "37% (r.html)"),
        (CHART + "plt.title('Up 37%')\nplt.savefig('up.png')\nplt.close()", "37% (up.png)"),
        (CHART + "plt.annotate('Peak: 9,150', (0, 1));", "9,150 (figure-1.png)"),
        (WORD.format("f'The total is {6 * 1371:,} in the top 5.'"), None),
        ("print('growth', 74 / 200)\n" + WORD.format("'Growth was 37%.'"), None),
        (CHART + "plt.title('Top 10, 2025')\nplt.ylabel('Score');", None),
        ("open('broken.docx', 'w').write('up 37%');", None),
    ],
    ids=range(11),
)
def test_numbers_typed_into_documents_and_charts_are_checked(start, code, flagged):
    done = [Reply(text="It is ready.")] * (2 if flagged else 1)
    _, answer, requests = start()("Write it up.", Reply(code=code), *done)
    assert [flag.number for flag in answer.flags] == [flagged] * bool(flagged) and answer.files
    assert (f"these numbers: {flagged}." in requests[-1]["messages"][-1]["content"]) == bool(flagged)


def test_a_document_that_is_written_again_is_checked_again(start):
    typed, computed = (Reply(code=WORD.format(each)) for each in ("'Up 37%.'", "f'Up {41 / 100:.0%}.'"))
    events, answer, _ = start()("Write it up.", typed, Reply(text="Done."), computed, Reply(text="Done."))
    assert retries(events) == [("No output holds 37% (report.docx)", True)] and answer.unsupported == []
