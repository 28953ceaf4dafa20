"""Tool calls, as each kind of server streams them."""

import json

import pytest

from fumehood.models.api.chat import CallAssembler
from fumehood.models.scripted import Call, Reply

CALLS = [
    Call("run_code", {"code": 'print("销售 {}")\nx = 1'}),
    Call("run_code", {"code": "x"}),
    Call("calculate", {"expression": "1 + 1"}),
]
DONE = Reply(text="Done.")
both_apis = pytest.mark.parametrize("api", ["chat", "responses"])


def parsed(reply):
    return [Call(call.name, call.parse()) for call in reply.calls]


@pytest.mark.parametrize(
    "quirks",
    [
        "",
        "interleaved",
        "no_index",
        "index_zero",
        "index_zero whole_calls",
        "index_zero empty_id",
        "no_id",
        "no_id no_index",
        "no_id index_zero whole_calls",
        "same_id",
        "empty_id",
        "repeated_header",
        "repeated_header no_id",
        "repeated_header no_index interleaved",
        "object_arguments",
        "resent_arguments",
        "not_streamed",
    ],
)
@pytest.mark.parametrize("finish", ["tool_calls", "stop"])
def test_parallel_calls_survive(talk, quirks, finish):
    chat = talk(Reply(text="Looking.", calls=CALLS, quirks=quirks.split(), finish=finish), DONE)
    reply = chat.next()
    assert (reply.text, parsed(reply)) == ("Looking.", CALLS)
    assert chat.next().text == "Done."


def test_a_new_id_on_every_fragment_and_a_late_name():
    calls = CallAssembler()
    calls.add({"index": 0, "id": "a", "function": None})
    calls.add({"index": 0, "id": "b", "function": {"name": "run_code", "arguments": '{"code"'}})
    calls.add({"index": 1, "function": {"arguments": ': "1"'}})
    calls.add({"index": 0, "id": "c", "function": {"arguments": "}"}})
    assert [(call.id, call.parse()) for call in calls.finish(cut_off=False)] == [("a", {"code": "1"})]


@pytest.mark.parametrize("quirks", [(), ["not_streamed"]])
def test_the_responses_api_stores_nothing(talk, quirks):
    chat = talk(Reply(text="Looking.", calls=CALLS, quirks=quirks), DONE, api="responses")
    assert parsed(chat.next()) == CALLS
    assert chat.streamed() == "Looking."
    assert chat.next().text == "Done."
    assert [request["store"] for request in chat.server.requests] == [False, False]
    kinds = [item.get("type") for item in chat.server.requests[1]["input"]]
    assert kinds == [None, "message", *["function_call"] * 3, *["function_call_output"] * 3]


@both_apis
def test_reasoning_and_signatures_go_back_verbatim(talk, api):
    thought = " 先看数据。\n\nThen sum. "
    chat = talk(Reply(calls=CALLS, reasoning=thought, signature="c2lnbmVk=="), DONE, DONE, api=api)
    chat.next()
    assert chat.streamed("reasoning") == thought
    assert [chat.next().text, chat.next().text] == ["Done.", "Done."]
    sent = json.dumps(chat.server.requests[-1])
    assert json.dumps(thought) in sent
    assert "c2lnbmVk==" in sent


def test_once_there_is_reasoning_every_reply_has_the_field(talk):
    chat = talk(Reply(code="1", reasoning="Hm."), DONE, DONE)
    for _ in range(3):
        chat.next()
    replies = [sent for sent in chat.server.requests[-1]["messages"] if sent["role"] == "assistant"]
    assert [reply["reasoning_content"] for reply in replies] == ["Hm.", ""]


def test_reasoning_that_was_never_stored_is_not_referred_to(talk):
    chat = talk(Reply(code="1", reasoning="Hm."), DONE, api="responses")
    chat.next()
    assert chat.next().text == "Done."


@both_apis
@pytest.mark.parametrize("call", [Call("run_code", '{"code": "pri'), Call("run code!", "[1]"), Call("", "x")])
def test_a_malformed_call_does_not_poison_the_history(talk, api, call):
    chat = talk(Reply(calls=[call]), DONE, api=api)
    assert [(got.name, got.arguments) for got in chat.next().calls] == [(call.name, call.arguments)]
    assert chat.next().text == "Done."


@pytest.mark.parametrize("arguments", ['{"code": "a\nb"}', json.dumps(json.dumps({"code": "a\nb"}))])
def test_raw_line_breaks_and_double_encoding_are_read(talk, arguments):
    chat = talk(Reply(calls=[Call("run_code", arguments)]), DONE)
    assert chat.next().calls[0].parse() == {"code": "a\nb"}
    assert chat.next().text == "Done."


@both_apis
def test_a_call_in_a_cut_reply_is_marked_even_if_it_parses(talk, api):
    reply = talk(Reply(code="df.drop(", finish="length"), api=api).next()
    assert (reply.limit, reply.calls[0].cut_off) == ("length", True)


@pytest.mark.parametrize(
    ("api", "named"),
    [
        ("chat", {"type": "function", "function": {"name": "run_code"}}),
        ("responses", {"type": "function", "name": "run_code"}),
    ],
)
def test_tool_choice_is_sent_only_when_it_says_something(talk, api, named):
    chat = talk(*[DONE] * 4, api=api)
    for choice in ("auto", "none", "required", "run_code"):
        chat.next(tool_choice=choice)
    assert [sent.get("tool_choice") for sent in chat.server.requests] == [None, "none", "required", named]
