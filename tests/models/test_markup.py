"""A call is a call, however the model's family writes it."""

import json

import pytest

from fumehood.models.scripted import Call, Reply

CODE = "print(6 * 7)"
JSON = json.dumps({"code": CODE})
OBJECT = json.dumps({"name": "run_code", "arguments": {"code": CODE}})
SPELLINGS = {
    "Mistral": f"[TOOL_CALLS] [{OBJECT}]",
    "Mistral 3": f"[TOOL_CALLS]run_code[ARGS]{JSON}",
    "Llama": "<|python_tag|>" + OBJECT.replace("arguments", "parameters"),
    "Llama's interpreter": f"<|python_tag|>{CODE}<|eom_id|>",
    "Llama's function": f"<function=run_code>{JSON}</function>",
    "Llama 4": f"[run_code(code={CODE!r})]",
    "gpt-oss": f"<|start|>assistant<|channel|>commentary to=functions.run_code json<|message|>{JSON}<|call|>",
    "Kimi": "<|tool_calls_section_begin|><|tool_call_begin|>functions.run_code:0"
    f"<|tool_call_argument_begin|>{JSON}",
    "GLM": f"<tool_call>run_code\n<arg_key>code</arg_key>\n<arg_value>{CODE}</arg_value>\n</tool_call>",
    "DeepSeek V3": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>run_code<｜tool▁sep｜>"
    f"{JSON}<｜tool▁call▁end｜>",
    "Gemma": f'<|tool_call>call:run_code{{code:<|"|>{CODE}<|"|>}}<tool_call|>',
    "Claude": f'<invoke name="run_code"><parameter name="code">{CODE}</parameter></invoke>',
    "a Python dict": repr(json.loads(OBJECT)),
    "a Python call": f"run_code({CODE!r})",
    "a block of JSON": f"```json\n{OBJECT}\n```",
    "ReAct": json.dumps({"action": "run_code", "action_input": {"code": CODE}}),
}


@pytest.mark.parametrize("before", ["", "I will count.\n"])
@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_a_call_in_the_text_runs(talk, text, before):
    chat = talk(Reply(text=before + text), Reply(text="42."))
    reply = chat.next()
    assert [(call.name, call.parse()) for call in reply.calls] == [("run_code", {"code": CODE})]
    assert reply.text == before.strip()
    assert chat.next().text == "42."


@pytest.mark.parametrize(
    "call",
    [
        Call("python", {"code": CODE}),
        Call("functions.run_code", {"source": CODE}),
        Call("run_code", CODE),
        Call("run_code", {"code": f"```python\n{CODE}\n```"}),
        Call("run_code", {"code": f"``` python\r\n{CODE}\r\n````\r\n"}),
        Call("run_code", {"code": f"```python\n{CODE}"}),
        Call("run_code", {"code": f"{CODE}\n```"}),
        Call("run_code", {"code": f"```py {CODE}```"}),
        Call("run_code", {"code": f"~~~python\n{CODE}\n~~~"}),
    ],
)
def test_a_call_under_another_name_or_in_fences_runs(talk, call):
    [read] = talk(Reply(calls=[call])).next().calls
    assert (read.name, read.parse()) == ("run_code", {"code": CODE})


@pytest.mark.parametrize(
    "text",
    ['{"name": "Python", "input": "snake"}', "Use sum(values).\nprint(1)", "[1, 2]", '{"name": "Ann"}'],
)
def test_data_in_an_answer_is_no_call(talk, text):
    reply = talk(Reply(text=text)).next()
    assert (reply.text, reply.calls) == (text, ())


@pytest.mark.parametrize(
    "code",
    [
        'text = """\n```\nhello\n```\n"""\nprint(42)',
        "text = f'''" + "\n```python\n1\n```" * 50 + "\n'''\nprint(42)",
        "# it's marked with ```\nprint('```')",
    ],
    ids=["string", "many", "comment"],
)
def test_a_fence_inside_a_string_or_a_comment_is_text(talk, code):
    block = f"```python\n{code}\n```"
    [call] = talk(Reply(text=f"{block}\nThat's all."), api="fenced").next().calls
    assert call.parse() == {"code": code}
    for argument in (code, block):
        assert talk(Reply(code=argument)).next().calls[0].parse() == {"code": code}


def test_an_argument_may_hold_several_blocks_and_a_magic_keeps_its_fences(talk):
    [call] = talk(Reply(code="```python\na = 1\n```\n```python\nprint(a)\n```")).next().calls
    assert call.parse() == {"code": "a = 1\nprint(a)"}
    magic = "%%writefile a.md\n```\ntable\n```"
    for argument in (magic, f"````python\n{magic}\n````"):
        assert talk(Reply(code=argument)).next().calls[0].parse() == {"code": magic}
