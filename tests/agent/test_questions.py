import json
import threading

import pytest

from fumehood import Agent, FileError, ModelError, UsageError
from fumehood.models.scripted import Call, Reply
from fumehood.models.scripted.script import count_tokens
from fumehood_sandbox import backends

DONE = Reply(text="Done.")
SUM = "int(df[df.region == '华东'].amount.sum())"


def results(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


@pytest.mark.parametrize("api", ["chat", "responses", "fenced"])
def test_the_model_sees_its_error_and_corrects_it(start, sales, api):
    def cell(code):
        words = {"text": f"```python\n{code}\n```"} if api == "fenced" else {"code": code}
        return Reply(**words, usage=(100, 10))

    load = cell("import pandas as pd\ndf = pd.read_csv('sales.csv')\nprint('loaded')\ndf['amout']")
    agent, server = start(load, cell(SUM), Reply(text="华东是 125。", usage=(200, 5)), api=api, files=[sales])
    events = list(agent.stream("华东的销售额是多少？"))

    kinds = [event.type for event in events]
    steps = [kind for kind, previous in zip(kinds, [None, *kinds], strict=False) if kind != previous]
    assert steps == ["code", "stdout", "result", "code", "result", "text", "answer"]
    answer = events[-1].answer
    assert (answer.text, answer.limit, answer.files) == ("华东是 125。", None, [])
    assert (answer.usage.steps, answer.usage.input_tokens, answer.usage.output_tokens) == (3, 400, 25)
    assert "KeyError" in json.dumps(server.requests[1])
    assert str(server.requests[2]["input" if api == "responses" else "messages"][-1]).endswith("125'}")


def test_the_model_is_told_about_files_instructions_and_options(start, sales):
    sections = {"agent": {"instructions": "Use euros."}, "model": {"options": {"seed": 1, "temperature": 1}}}
    agent, server = start(
        *[Reply(code="open('more.txt').read()"), DONE] * 3,
        files=[sales],
        sections=sections,
        instructions="Be brief.",
        model_options={"temperature": 0},
        tool_choice="required",
    )
    agent.ask("First?")
    first = server.requests[0]
    system = first["messages"][0]["content"]
    assert all(words in system for words in ("pandas", "network", "language of the question"))
    assert "sales.csv" in first["messages"][1]["content"]
    assert system.endswith("Use euros.\n\nBe brief.")
    assert (first["seed"], first["temperature"]) == (1, 0)
    shown = [(tool["function"]["name"], tool["function"]["description"]) for tool in first["tools"]]
    assert shown == [(tool.name, tool.description) for tool in agent.tools]

    agent.upload(b"fresh", name="more.txt")
    agent.ask("Second?")
    agent.ask("Third?")
    assert [file.name for file in agent.inputs] == ["sales.csv", "more.txt"]
    assert "more.txt" in server.requests[2]["messages"][-1]["content"]
    assert results(server.requests[3])[-1] == "'fresh'"
    assert server.requests[4]["messages"][-1]["content"] == "Third?"
    assert [request.get("tool_choice") for request in server.requests] == ["required", None] * 3


def test_each_call_gets_its_result_or_its_fault(start):
    expected = [
        (Call("run_code", {"code": "x = 6"}), "no output"),
        (Call("run_code", '{"code": "x = 0'), "not a valid JSON"),
        (Call("bash", {"code": "x = 0"}), "no tool 'bash'"),
        (Call("run_code", {"source": "x = 0", "language": "python"}), 'needs {"code"'),
        (Call("run_code", {"code": ["x = 0"]}), 'needs {"code"'),
        (Call("", {"code": "x = 0"}), "names no tool"),
        (Call("calculate", {"expression": "2**70"}), "1180591620717411303424"),
        (Call("calculate", {"expression": "1/0"}), "[error]"),
        (Call("run_code", {"code": "x * 7"}), "42"),
    ]
    agent, server = start(Reply(calls=[call for call, _ in expected]), DONE)
    events = list(agent.stream("Go."))
    for (_, words), result in zip(expected, results(server.requests[1]), strict=True):
        assert words in result
    assert [event.ok for event in events if event.type == "tool"] == [False] * 5 + [True, False]
    assert events[-1].answer.text == "Done."


def test_cut_code_never_runs_and_a_cut_answer_is_marked(start):
    agent, server = start(
        Reply(code="open('ran', 'w')", finish="length"), Reply(text="It is", finish="length")
    )
    answer = agent.ask("Go.")
    assert (answer.text, answer.limit, agent.outputs) == ("It is", "length", [])
    assert "cut off" in results(server.requests[1])[0]


def test_with_tools_off_nothing_runs(start):
    agent, server = start(Reply(code="open('ran', 'w')"), DONE, tool_choice="none")
    assert (agent.ask("Go.").text, agent.outputs) == ("Done.", [])
    assert [request["tool_choice"] for request in server.requests] == ["none", "none"]


def test_a_long_conversation_stays_inside_the_window(start):
    floods = [Reply(code=f"print('head', '销售额' * {count}, 'tail')") for count in (100_000, 90_000)]
    agent, server = start(
        *[*floods, Reply(text="答案。" * 100)] * 10,
        sections={"model": {"context_window": 6000}, "agent": {"max_output_chars": 2000}},
        server={"context_window": 6000},
    )
    assert all(agent.ask(f"问题 {number}").text.startswith("答案") for number in range(10))
    assert len(server.requests) == 30
    assert max(map(count_tokens, server.requests)) < 4500
    last = results(server.requests[-1])[-1]
    assert last.startswith("head") and last.endswith("tail") and len(last) <= 2000


def test_a_failed_question_does_not_spoil_the_next(start):
    refusal = Reply(status=400, error="No.")
    agent, server = start(refusal, Reply(code="x = 3"), refusal, Reply(code="x"), DONE)
    for _ in range(2):
        with pytest.raises(ModelError, match="refused the request"):
            agent.ask("Go.")
    assert agent.ask("Again.").text == "Done."
    assert results(server.requests[-1])[-1] == "3"


def test_misuse_is_named(start):
    agent, _ = start(DONE, DONE)
    for question in ("  ", None):
        with pytest.raises(UsageError, match="question"):
            agent.stream(question)
    unfinished = agent.stream("One.")
    next(unfinished)
    with pytest.raises(UsageError, match="still working"):
        agent.ask("Two.")
    unfinished.close()
    assert agent.ask("Two.").text == "Done."
    agent.close()
    for action in (agent.ask, agent.download, agent.upload):
        with pytest.raises(UsageError, match="closed"):
            action("x")


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ({"model": None}, ModelError),
        ({"files": ["missing.csv"]}, FileError),
        ({"tool_choice": "always"}, UsageError),
        ({"model_options": {"stream": False}}, UsageError),
        ({"instructions": ["Be brief."]}, UsageError),
        ({"policy": "policy.toml"}, UsageError),
    ],
)
def test_cheap_faults_come_first_and_leave_nothing_running(fault, error, monkeypatch):
    monkeypatch.setattr(backends, "connect", lambda policy: pytest.fail("A sandbox was being started."))
    before = set(threading.enumerate())
    with pytest.raises(error):
        Agent(**{"model": "tiny", "base_url": "http://127.0.0.1:1/v1"} | fault)
    assert set(threading.enumerate()) <= before
