"""OpenAI's Responses with the code interpreter, through its SDK."""

import asyncio
import base64
import json

import httpx2
import openai
import pytest
from pydantic import BaseModel
from websockets.exceptions import InvalidStatus

from conversing import DONE, ENDLESS, audited
from fumehood.models.scripted import Call, Reply
from responding import AUTO, OUTPUTS, RATE, SALES, as_input, ask, logs, sent, with_file
from support import eventually

TOTAL = Reply(code="print('total', load_table('sales.csv').amount.sum())")
PICTURE = (
    "from PIL import Image\nprint('before')\ndisplay(Image.new('RGB', (4, 4)))\nprint('after')\n"
    "open('my report.txt', 'w').write('r'); open('data.csv', 'w').write('d')\n"
    "_ = open('a.csv', 'w').write('a')"
)


class Total(BaseModel):
    total: int


@pytest.fixture(scope="module")
def server(make_server, model):
    with make_server(model=model.section, agent={"max_steps": 4}) as server:
        yield server


@pytest.fixture
def client(connect, server):
    return connect(server)


@pytest.mark.works("openai.responses.create", note="Every model name means the server's model.")
@pytest.mark.works(
    "openai.responses.retrieve", "openai.responses.input_items.list", "openai.responses.delete"
)
def test_a_question_about_a_file(client, model, server):
    replies = (
        Reply(code=TOTAL.code, text="Let me see.", usage=(900, 20)),
        Reply(text="It is 4425.", usage=(950, 5)),
    )
    fields = {"instructions": "Be terse.", "metadata": {"job": "7"}, "temperature": 0, "include": OUTPUTS}
    response = ask(client, model, *replies, input=with_file("What is the total amount?"), **fields)
    assert (response.status, response.model, response.output_text) == ("completed", "scripted", "It is 4425.")
    assert (response.output[0].code, logs(response)) == (TOTAL.code, "total 4425\n")
    assert (response.usage.input_tokens, response.usage.total_tokens) == (1850, 1875)
    assert (response.evidence_flags, response.metadata) == ([], {"job": "7"})
    assert all(text in sent(model) for text in ("Be terse.", r"load_table(\"sales.csv\")", "3175"))
    assert (model.requests[-1]["model"], model.requests[-1]["temperature"]) == ("scripted", 0)

    assert client.responses.retrieve(response.id, include=OUTPUTS) == response
    assert client.responses.retrieve(response.id).output[0].outputs is None
    [item] = client.responses.input_items.list(response.id)
    assert (item.content[0].filename, item.content[1].text) == ("sales.csv", "What is the total amount?")
    [began] = [each for each in audited(server, "response") if each["response"] == response.id]
    assert began["container"] == response.output[0].container_id
    assert [each["code"] for each in audited(server, "cell") if each["sandbox"] == began["sandbox"]] == [
        TOTAL.code
    ]

    client.responses.delete(response.id)
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(response.id)
    assert not (server.home / "responses" / response.id.removeprefix("resp_")).exists()
    assert audited(server, "deletion")[-1]["response"] == response.id


def test_a_profile_is_evidence_and_comes_once_for_each_version(client, model):
    file = client.files.create(file=("sales.csv", SALES), purpose="user_data")
    container = client.containers.create(name="mine")
    tools = [{"type": "code_interpreter", "container": container.id}]
    content = [{"type": "input_file", "file_id": file.id}, {"type": "input_text", "text": "Describe it."}]
    first = ask(
        client,
        model,
        Reply(text="It goes up to 3175."),
        tools=tools,
        input=[{"role": "user", "content": content}],
    )
    assert first.evidence_flags == []
    second = ask(client, model, DONE, tools=tools, previous_response_id=first.id)
    assert model.last_question == "Go on."
    client.containers.files.create(container.id, file=("sales.csv", b"city,size\nOslo,7\nRome,9\n"))
    ask(client, model, DONE, tools=tools, previous_response_id=second.id)
    assert "city" in model.last_question


def test_files_are_cited_and_pictures_returned(client, model):
    text = "图 😀: [the report](sandbox:/mnt/data/my%20report.txt), data.csv. Not data.csv.gz or xa.csv."
    response = ask(client, model, Reply(code=PICTURE), Reply(text=text), include=OUTPUTS)
    before, picture, after = response.output[0].outputs
    assert (before.logs, after.logs) == ("before\n", "after\n")
    cited = response.output[1].content[0].annotations
    assert {each.filename: response.output_text[each.start_index : each.end_index] for each in cited} == {
        "my report.txt": "sandbox:/mnt/data/my report.txt",
        "data.csv": "data.csv",
        "a.csv": "",
        "figure-1.png": "",
    }
    content = client.containers.files.content
    assert [content.retrieve(each.file_id, container_id=each.container_id).read() for each in cited] == [
        *(b"r", b"d", b"a"),
        base64.b64decode(picture.url.removeprefix("data:image/png;base64,")),
    ]


def test_a_chain_keeps_its_container_and_may_fork(client, model):
    first = ask(
        client, model, Reply(code="x = 6 * 71; print(x)"), DONE, input="Set x.", instructions="Be odd."
    )
    left = ask(client, model, Reply(text="It was 426."), input="Left?", previous_response_id=first.id)
    assert left.evidence_flags == []
    assert "Set x." in sent(model)
    assert "Be odd." not in sent(model)
    right = ask(client, model, Reply(code="x + 1"), DONE, previous_response_id=first.id, include=OUTPUTS)
    assert (logs(right), right.previous_response_id) == ("427", first.id)
    assert "Left?" not in sent(model)
    listed = client.responses.input_items.list(right.id, order="asc", limit=3)
    assert [item.type for item in listed] == ["message", "code_interpreter_call", "message", "message"]

    client.containers.delete(first.output[0].container_id)
    moved = ask(client, model, Reply(code="x"), DONE, previous_response_id=left.id, include=OUTPUTS)
    assert "NameError" in logs(moved)
    assert "variables and files are gone" in model.last_question
    client.responses.delete(first.id)
    ask(client, model, DONE, previous_response_id=moved.id)
    assert "Set x." not in sent(model)
    assert "Left?" in sent(model)


@pytest.mark.parametrize("store", [True, False])
def test_the_history_may_be_sent_back(client, model, server, store):
    history = with_file("Double it.")
    code = "open('sales.csv', 'a').write('north,1\\n'); print(2 * 4425)"
    first = ask(
        client, model, Reply(code=code), DONE, input=history, store=store, include=[] if store else OUTPUTS
    )
    assert (server.home / "responses" / first.id.removeprefix("resp_")).exists() == store
    history += [*as_input(first), {"role": "user", "content": "And?"}]
    replies = Reply(code="print(open('sales.csv').read().split()[-1])"), Reply(text="It was 8850.")
    second = ask(client, model, *replies, input=history, store=store, include=OUTPUTS)
    assert (logs(second), second.evidence_flags) == ("north,1\n", [])
    roles = [message["role"] for message in model.requests[-1]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "user", "assistant", "tool"]


def test_an_edited_history_counts_as_it_is_sent(client, model):
    first = ask(client, model, Reply(text="Blue."), input="A colour?", tools=[])
    opening = [{"role": "developer", "content": "Rhyme."}, {"role": "user", "content": "A mood?"}]
    ask(client, model, DONE, input=[*opening, {"type": "item_reference", "id": first.output[0].id}], tools=[])
    system, *messages = [message["content"] for message in model.requests[-1]["messages"]]
    assert system.endswith("Rhyme.")
    assert messages[:2] == ["A mood?", "Blue."]


@pytest.mark.works("openai.responses.stream", note="The answer comes in one piece, once it has been checked.")
def test_a_stream_never_has_text_that_is_taken_back(client, model):
    code = "print(7 * 191); _ = open('out.csv', 'w').write('a')"
    model.script.extend([Reply(code=code), Reply(text="It is 9999."), Reply(text="It is 1337, in out.csv.")])
    with client.responses.stream(model="gpt-5", input="Go on.", tools=AUTO, include=OUTPUTS) as stream:
        events, final = list(stream), stream.get_final_response()
    assert [event.type.removeprefix("response.") for event in events] == [
        *("created", "in_progress", "output_item.added", "code_interpreter_call.in_progress"),
        *("code_interpreter_call_code.delta", "code_interpreter_call_code.done"),
        *("code_interpreter_call.interpreting", "code_interpreter_call.completed", "output_item.done"),
        *("output_item.added", "content_part.added", "output_text.delta", "output_text.annotation.added"),
        *("output_text.done", "content_part.done", "output_item.done", "completed"),
    ]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[11].delta == final.output_text == "It is 1337, in out.csv."
    assert logs(final) == "1337\n"
    again = client.responses.retrieve(final.id, stream=True, starting_after=8)
    assert [(each.type, each.sequence_number) for each in again] == [
        (each.type, each.sequence_number) for each in events[9:]
    ]


def test_flags_reach_programs_and_people(client, model):
    replies = Reply(code="print(12 * 12)"), *[Reply(text="It is 9999.")] * 2
    *events, last = ask(client, model, *replies, stream=True)
    [flag] = last.response.evidence_flags
    assert (flag["text"], flag["message"]) == ("9999", "No output holds 9999")
    assert events[-1].item.evidence_flags == [flag]
    assert last.response.output_text == "It is 9999.\n\n**Check these numbers:** No output holds 9999."


@pytest.mark.works("openai.responses.parse")
def test_typed_output(client, model):
    def parse(*replies):
        model.script.extend(replies)
        return client.responses.parse(model="gpt-5", input="Go on.", tools=AUTO, text_format=Total)

    response = parse(
        Reply(code="print('total', 25 * 177)"), Reply(text="It is 4425."), Reply(text='{"total": 4425}')
    )
    assert (response.output_parsed, response.evidence_flags) == (Total(total=4425), [])
    response = parse(Reply(code="print(1)"), *[Reply(text='{"total": 9999}')] * 2)
    assert (response.output_parsed.total, response.evidence_flags[0]["text"]) == (9999, "9999")
    response = parse(Reply(text='{"total": ', finish="length"))
    assert (response.status, response.output_parsed) == ("incomplete", None)
    with pytest.raises(openai.UnprocessableEntityError, match="does not fit"):
        parse(*[DONE] * 3)


def test_the_async_client(client, model):
    async def main():
        options = {"http_client": httpx2.AsyncClient(trust_env=False), "_strict_response_validation": True}
        async with openai.AsyncOpenAI(
            base_url=client.base_url, api_key=client.api_key, timeout=120, **options
        ) as other:
            first = await other.responses.create(model="gpt-5", input="Go on.", tools=AUTO)
            async with other.responses.stream(
                model="gpt-5", input="Go on.", tools=AUTO, previous_response_id=first.id, text_format=Total
            ) as stream:
                return await stream.get_final_response()

    model.script.extend(
        [Reply(code="x = 177"), DONE, Reply(code="print(25 * x)"), Reply(text='{"total": 4425}')]
    )
    assert asyncio.run(main()).output_parsed == Total(total=4425)


@pytest.mark.parametrize("tools", [[], [RATE]])
def test_without_the_interpreter_no_code_runs(client, model, server, tools):
    before = len(audited(server, "start")), len(audited(server, "cell"))
    text = "Since 1991:\n```python\nprint(1)\n```"
    response = ask(client, model, Reply(code="print(1)"), Reply(text=text), tools=tools)
    assert ([item.type for item in response.output], response.output_text) == (["message"], text)
    assert len(model.requests[-1].get("tools", [])) == len(tools)
    assert (len(audited(server, "start")), len(audited(server, "cell"))) == before


def test_tool_choice(client, model):
    for choice in ("required", {"type": "code_interpreter"}):
        ask(client, model, Reply(code="1"), DONE, tool_choice=choice)
        assert model.requests[-2]["tool_choice"]["function"]["name"] == "run_code"
    response = ask(client, model, Reply(code="1"), DONE, tool_choice="none")
    assert [item.type for item in response.output] == ["message"]


@pytest.mark.parametrize("how", ["previous", "history", "unstored"])
def test_the_clients_functions(client, model, how):
    fields = {"tools": [*AUTO, RATE], "store": how != "unstored"}
    calls = [
        Call("rate", {"of": "EUR"}),
        Call("run_code", {"code": "x = 1; open('x.txt', 'w')"}),
        Call("rate", {}),
    ]
    first = ask(client, model, Reply(calls=[Call("rate", "{")]), Reply(calls=calls), **fields)
    assert [item.type for item in first.output] == ["code_interpreter_call", "function_call", "function_call"]
    assert (first.status, first.output[1].arguments) == ("completed", '{"of": "EUR"}')
    results = [
        {"type": "function_call_output", "call_id": each.call_id, "output": "1.0825"}
        for each in first.output[1:]
    ]
    earlier = [] if how == "previous" else [{"role": "user", "content": "Go on."}, *as_input(first)]
    fields |= {"previous_response_id": first.id} if how == "previous" else {}
    with pytest.raises(openai.BadRequestError, match="has no function_call_output"):
        ask(client, model, input=earlier + results[:1], **fields)
    second = ask(
        client, model, Reply(code="x"), Reply(text="It is 1.0825."), input=earlier + results, **fields
    )
    assert (second.output_text, second.evidence_flags) == ("It is 1.0825.", [])
    assert second.output[0].container_id == first.output[0].container_id
    assert [each["role"] for each in model.requests[-1]["messages"]].count("user") == 1
    if how != "unstored":
        assert [each.filename for each in second.output[1].content[0].annotations] == ["x.txt"]
        assert client.responses.input_items.list(second.id).data[0].output == "1.0825"
        ask(client, model, DONE, previous_response_id=second.id)
        assert "1.0825" in sent(model)


def test_one_function_call_at_a_time(client, model):
    reply = Reply(calls=[Call("rate", {}), Call("rate", {"of": "EUR"})])
    first = ask(client, model, reply, tools=[RATE], parallel_tool_calls=False)
    [call] = first.output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "2"}
    assert ask(client, model, DONE, tools=[RATE], input=[result], previous_response_id=first.id).output_text


def test_limits_make_a_response_incomplete(client, model):
    response = ask(client, model, *(Reply(code=f"{n}") for n in range(4)), Reply(text="So far, so good."))
    assert (response.status, response.incomplete_details.limit) == ("incomplete", "steps")
    assert response.output_text == "So far, so good."
    replies = Reply(code="1", usage=(900, 30)), Reply(code="2", usage=(900, 20))
    *_, last = ask(client, model, *replies, max_output_tokens=50, stream=True)
    assert (last.type, last.response.incomplete_details.reason) == (
        "response.incomplete",
        "max_output_tokens",
    )
    assert [request["max_completion_tokens"] for request in model.requests[-2:]] == [50, 20]


def test_a_failure_of_the_model(client, model, server):
    *_, last = ask(client, model, Reply(code="print('\\ud800')"), Reply(status=500), stream=True)
    assert (last.type, last.response.error.code) == ("response.failed", "server_error")
    assert model.base_url not in last.response.error.message
    assert client.responses.retrieve(last.response.id).status == "failed"
    assert ask(client, model, DONE, previous_response_id=last.response.id).status == "completed"
    before = set(server.home.glob("responses/*/record.jsonl"))
    with pytest.raises(openai.InternalServerError):
        ask(client, model, Reply(status=500), tools=[])
    assert set(server.home.glob("responses/*/record.jsonl")) == before


@pytest.mark.works("openai.responses.cancel")
def test_in_the_background(client, model):
    response = ask(client, model, Reply(code=ENDLESS), background=True)
    with client.responses.retrieve(response.id, stream=True) as events:
        next(event for event in events if event.type.endswith("interpreting"))
    assert client.responses.retrieve(response.id).output[0].status == "interpreting"
    with pytest.raises(openai.ConflictError, match="still running"):
        ask(client, model, previous_response_id=response.id)
    cancelled = client.responses.cancel(response.id)
    assert (cancelled.status, cancelled.output[0].status) == ("cancelled", "incomplete")
    response = ask(client, model, DONE, background=True, previous_response_id=response.id)
    with client.responses.stream(response_id=response.id) as stream:
        assert stream.get_final_response().output_text == "Done."


def test_deleting_its_container_stops_a_response(client, model):
    with ask(client, model, Reply(code=ENDLESS), stream=True) as events:
        cell = next(event.item for event in events if event.type == "response.output_item.added")
        client.containers.delete(cell.container_id)
        *_, last = events
    assert last.response.status == "cancelled", last.response.error


def test_closing_the_connection_stops_the_work(client, model, server):
    with ask(client, model, Reply(code=ENDLESS), stream=True) as events:
        id = next(events).response.id
        next(event for event in events if event.type.endswith("interpreting"))
    eventually(lambda: client.responses.retrieve(id).status == "cancelled", 60)

    async def hang_up():
        async with httpx2.AsyncClient(trust_env=False, timeout=120, headers=client.auth_headers) as http:
            posting = asyncio.create_task(
                http.post(f"{client.base_url}responses", json={"input": "Go.", "tools": AUTO})
            )
            await asyncio.to_thread(eventually, lambda: audited(server, "cell")[-1]["code"] == code, 60)
            posting.cancel()
            await asyncio.wait([posting])

    model.script.append(Reply(code=(code := f"{ENDLESS} # plain")))
    asyncio.run(hang_up())
    sandbox = audited(server, "cell")[-1]["sandbox"]
    ended = lambda: [each["outcome"] for each in audited(server, "result") if each["sandbox"] == sandbox]  # noqa: E731
    eventually(lambda: ended()[-1:] == ["cancelled"], 60)


def part(**fields):
    return {"input": [{"role": "user", "content": [fields]}]}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tools": [{"type": "web_search"}]}, "does not offer the tool web_search"),
        ({"tools": AUTO * 2}, "each tool once"),
        ({"tools": [RATE | {"name": "run_code"}]}, "name no function run_code"),
        ({"tools": [{"type": "code_interpreter"}]}, "container: Field required"),
        ({"tools": [AUTO[0] | {"container": {"type": "auto", "memory_limit": "64g"}}]}, "limits.memory"),
        ({"tools": [], "input": with_file("Read it.")}, "Add the code_interpreter tool"),
        ({"tool_choice": {"type": "function", "name": "rate"}}, "one of the given tools"),
        ({"conversation": "conv_1"}, "Use previous_response_id"),
        ({"top_logprobs": 3}, "does not offer the parameter top_logprobs"),
        ({"background": True, "store": False}, "must be stored"),
        (
            {"text": {"format": {"type": "json_schema", "name": "a", "schema": {"type": 5}}}},
            "schema cannot be",
        ),
        ({"input": []}, "input is empty"),
        ({"input": [5]}, "input.0"),
        ({"input": [{"type": "computer_call"}]}, "items of the type computer_call"),
        (
            {"input": [{"type": "function_call_output", "call_id": "a", "output": ""}]},
            "No function_call with",
        ),
        (part(type="input_image", image_url="data:image/png;base64,"), "images as input"),
        (part(type="input_file", file_url="http://localhost/a.csv"), "does not offer file_url"),
        (part(type="input_file", filename="a.csv", file_data="a;b!"), "is not base64"),
        (part(type="input_file", file_data="YQ=="), "a filename with file_data"),
    ],
)
def test_what_is_not_offered_is_refused(client, model, fields, message):
    with pytest.raises(openai.BadRequestError, match=message):
        ask(client, model, stream=True, **fields)
    assert not list(client.containers.list())


@pytest.mark.parametrize("value", ["NaN", "[" * 400 + "]" * 400], ids=["nan", "deep"])
def test_a_schema_that_cannot_be_sent_on_is_refused(client, server, value):
    body = json.dumps({"input": "Go on.", "tools": [RATE | {"parameters": {"a": "?"}}]}).replace('"?"', value)
    headers = {"Content-Type": "application/json", **client.auth_headers}
    reply = server.client().post("/openai/v1/responses", content=body, headers=headers)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "invalid")


@pytest.mark.refused(
    "openai.responses.compact", "openai.responses.input_tokens.count", "openai.responses.connect"
)
def test_the_other_methods_are_refused(client):
    with pytest.raises(openai.BadRequestError, match="does not offer compaction"):
        client.responses.compact(model="gpt-5", input="Go on.")
    with pytest.raises(openai.BadRequestError, match="does not offer counting"):
        client.responses.input_tokens.count(model="gpt-5", input="Go on.")
    with (
        pytest.raises(InvalidStatus, match="400"),
        client.responses.connect(websocket_connection_options={"proxy": None}),
    ):
        pass
