import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood import ModelError
from fumehood.models.api.chat import ChatAdapter
from fumehood.models.context import estimate_tokens, fit, measure_request
from fumehood.models.messages import AssistantMessage, Request, ToolCall, ToolMessage, UserMessage
from fumehood.models.scripted import Reply
from fumehood.models.scripted import chat as server_side
from fumehood.models.scripted.script import RejectedRequest, count_tokens


def conversation(questions, word="word "):
    """Each question is a list of steps, and each step a list of its outputs' lengths."""
    messages = []
    for number, steps in enumerate(questions):
        messages.append(UserMessage(f"question {number}"))
        for sizes in steps:
            calls = tuple(ToolCall("run_code", '{"code": "df"}') for _ in sizes)
            messages.append(AssistantMessage("", calls))
            messages += [
                ToolMessage(c.id, f"head {word * n} tail") for c, n in zip(calls, sizes, strict=True)
            ]
        messages.append(AssistantMessage(f"answer {number}"))
    return messages[:-1]


def test_chinese_and_digits_are_not_counted_like_english():
    assert estimate_tokens("销售额" * 100) >= 300
    assert estimate_tokens("1234567890" * 30) >= 300
    assert estimate_tokens("the sales " * 30) < 100


def test_old_output_is_shortened_first():
    request = Request("system", conversation([[[1000]], [[1000]]]))
    cut = fit(request, measure_request(request) - 100).messages
    assert [i for i, message in enumerate(cut) if message != request.messages[i]] == [2]
    assert cut[2].text.startswith("head") and cut[2].text.endswith("tail")


def test_old_answers_outlast_old_steps():
    request = Request("system", conversation([[[100]] * 5] * 3 + [[[100]]]))
    texts = [message.text for message in fit(request, 350).messages]
    assert "left out" in texts[0]
    assert texts[1:-2] == ["answer 0", "question 1", "answer 1", "question 2", "answer 2", "question 3"]
    assert texts[-1] == request.messages[-1].text


STEPS = st.lists(st.lists(st.integers(0, 1500), min_size=1, max_size=3), max_size=5)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(STEPS, min_size=1, max_size=5), st.integers(1700, 6000), st.sampled_from(["word ", "销售"]))
def test_any_cut_fits_is_valid_and_keeps_the_question(questions, room, word):
    cut = fit(Request("system", conversation(questions, word)), room)
    assert measure_request(cut) <= room
    assert any(message.text.endswith(f"question {len(questions) - 1}") for message in cut.messages)
    server_side.check(ChatAdapter().encode(cut), {})


def test_the_scripted_server_refuses_a_history_with_a_part_missing():
    messages = conversation([[[1, 1]], [[1]]])
    for missing in (0, 1, 2, len(messages) - 1):
        with pytest.raises(RejectedRequest):
            broken = Request("system", messages[:missing] + messages[missing + 1 :])
            server_side.check(ChatAdapter().encode(broken), {})


@pytest.mark.parametrize("api", ["chat", "responses", "fenced"])
def test_a_smaller_window_than_declared_is_found_once(talk, api):
    chat = talk(Reply(text="One."), Reply(text="Two."), api=api, server={"context_window": 2000})
    chat.messages += conversation([[[800]] * 4] * 2)
    assert chat.next().text == "One."
    assert "too long" in chat.retries[0]
    assert (chat.next().text, chat.retries) == ("Two.", [])


def test_a_question_that_can_never_fit_is_an_error_and_narrows_nothing(talk):
    chat = talk(Reply(text="One."), server={"context_window": 2000})
    chat.messages.append(UserMessage("word " * 5000))
    with pytest.raises(ModelError, match="context window"):
        chat.next()
    chat.messages += [AssistantMessage("Stopped."), UserMessage("Short?")]
    assert chat.next().text == "One."


def test_the_servers_own_count_corrects_the_estimate(talk):
    chat = talk(Reply(text="One.", usage=(9000, 1)), Reply(text="Two."), context_window=8000)
    chat.messages += conversation([[[1000]] * 3])
    chat.next()
    chat.next()
    first, second = map(count_tokens, chat.server.requests)
    assert second < first * 0.75


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "This model's maximum context length is 16384 tokens."),
        (400, "request (9000 tokens) exceeds the available context size (4096 tokens), try increasing it"),
        (400, "<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 30720]"),
        (None, "Your input exceeds the context window of this model."),
        (413, "Payload too large"),
    ],
)
def test_each_servers_words_for_too_long(talk, status, message):
    refusal = Reply(status=status, error=message) if status else Reply(breaks="errors", error=message)
    chat = talk(refusal, Reply(text="One."), retries=0)
    chat.messages += conversation([[[800]] * 2])
    assert chat.next().text == "One."
    first, second = map(count_tokens, chat.server.requests)
    assert second < first
