"""Thoughts, calls and links inside a reply's text."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.models.messages import AssistantMessage
from fumehood.models.scripted import Reply
from fumehood.models.text import TextReader

CODE = "if a < b:\n    print('```')"
AS_JSON = json.dumps({"name": "run_code", "arguments": {"code": CODE}})
MARKUP = {
    "hermes": f"<tool_call>\n{AS_JSON}\n</tool_call>",
    "hermes_unclosed": f"<tool_call>\n{AS_JSON}",
    "qwen_coder": f"<tool_call>\n<function=run_code>\n<parameter=code>\n{CODE}\n</parameter>\n</function>",
    "qwen_coder_bare": f"<function=run_code>\n<parameter=code>\n{CODE}\n</parameter>\n</function>",
    "deepseek": '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="run_code">\n<｜DSML｜parameter name="code" '
    f'string="true">{CODE}</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>',
}
DONE = Reply(text="Done.")


def codes(reply):
    return [call.parse().get("code") for call in reply.calls]


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("markup", MARKUP.values(), ids=MARKUP)
def test_a_call_left_in_the_text_is_a_call(talk, markup, api):
    chat = talk(Reply(text=f"Looking.\n{markup}"), DONE, api=api)
    reply = chat.next()
    assert (reply.text, codes(reply), chat.streamed()) == ("Looking.", [CODE], "Looking.\n")
    assert chat.next().text == "Done."


@pytest.mark.parametrize("text", [AS_JSON, f"```json\n{AS_JSON}\n```"])
def test_a_reply_that_is_only_a_call_in_json(talk, text):
    chat = talk(Reply(text=text))
    assert (codes(chat.next()), chat.streamed()) == ([CODE], "")


def test_a_call_sent_both_ways_counts_once(talk):
    assert codes(talk(Reply(text=MARKUP["hermes"], code=CODE)).next()) == [CODE]


@pytest.mark.parametrize("name", ["hermes", "qwen_coder", "deepseek"])
def test_cut_markup_is_marked(talk, name):
    text = MARKUP[name][: MARKUP[name].index("print")]
    assert [call.cut_off for call in talk(Reply(text=text, finish="length")).next().calls] == [True]


@pytest.mark.parametrize(
    "text",
    [
        "The `<tool_call>` and `</think>` tags are in 3 rows.",
        '{"name": "Ann", "total": 3}',
        "Use this:\n```python\nprint(1)\n```\nIt prints 1.",
        "a < b, and it ends in s",
    ],
)
def test_an_answer_that_only_looks_like_a_call_is_whole(talk, text):
    chat = talk(Reply(text=text))
    reply = chat.next()
    assert (reply.text, reply.calls, chat.streamed()) == (text, (), text)


def test_a_think_block_is_reasoning_and_its_code_does_not_run(talk):
    thought = "Maybe\n```python\n1 / 0\n```\nNo."
    chat = talk(Reply(text=f"\n<think>{thought}</think>\n\nIt is 2."), api="fenced")
    reply = chat.next()
    assert (reply.text, reply.calls) == ("It is 2.", ())
    assert (chat.streamed("reasoning"), chat.streamed()) == (thought, "It is 2.")


def test_a_missing_opening_think_tag_is_learnt(talk):
    chat = talk(*[Reply(text="Let me see.\n</think>\n\nIt is 2.")] * 2, DONE)
    assert chat.next().text == "It is 2."
    assert (chat.next().text, chat.streamed()) == ("It is 2.", "It is 2.")
    assert (chat.next().text, chat.streamed()) == ("Done.", "Done.")


def test_fenced_blocks_are_calls_and_invented_output_is_dropped(talk):
    text = f"First:\n```python\n{CODE}\n```\nOutput: 99\n  ```py\n  x = 1\n  ```\n```calculate\n1 + 1\n```"
    chat = talk(Reply(text=text), DONE, api="fenced")
    reply = chat.next()
    assert [call.parse() for call in reply.calls] == [
        {"code": CODE},
        {"code": "x = 1"},
        {"expression": "1 + 1"},
    ]
    assert chat.streamed() == "First:\n"
    assert chat.next().text == "Done."
    request = chat.server.requests[1]
    assert "tools" not in request
    assert [message["role"] for message in request["messages"]] == ["system", "user", "assistant", "user"]
    assert "99" not in json.dumps(request)
    assert request["messages"][-1]["content"].count("Output:\n42") == 3


def test_only_the_open_block_of_a_cut_reply_is_cut(talk):
    chat = talk(Reply(text="```python\na = 1\n```\n```python\nb = 2", finish="length"), api="fenced")
    assert [call.cut_off for call in chat.next().calls] == [False, True]


def test_a_server_that_ignores_tools_gets_fenced_code(talk):
    chat = talk(Reply(text="```python\n1\n```"), DONE)
    assert codes(chat.next(needs_code=True)) == ["1"]
    chat.next(needs_code=True)
    assert ["tools" in request for request in chat.server.requests] == [True, False]


def test_a_model_that_has_called_tools_may_quote_code(talk):
    chat = talk(Reply(code="1"), Reply(text="I ran:\n```python\n1\n```"))
    chat.next(needs_code=True)
    assert chat.next(needs_code=True).calls == ()


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 12), min_size=1))
def test_the_stream_shows_the_same_wherever_it_is_split(sizes):
    text = (
        f"<think>a</think> See [c](sandbox:/mnt/data/c.png), ![d](/mnt/data/d.png) <b>\n{MARKUP['deepseek']}"
    )
    reader = TextReader(["run_code"], fences=True, starts_thinking=False)
    shown, turn = "", 0
    while text:
        size = sizes[turn % len(sizes)]
        shown += "".join(delta.text for delta in reader.feed(text[:size]) if delta.type == "text")
        text, turn = text[size:], turn + 1
    assert shown.strip() == reader.finish(AssistantMessage("")).text == "See [c](c.png), ![d](d.png) <b>"
