"""Who may use a response, what the model may read of it, and how long it lasts."""

import os
import shutil
import signal
import tomllib
from pathlib import Path

import openai
import pytest
import tomli_w

from conversing import DONE, ENDLESS, audited
from fumehood.models.scripted import Reply
from fumehood.server.openai.responses.routes import router
from responding import OUTPUTS, RATE, as_input, ask, logs, sent, with_file
from support import eventually

SAMPLE = Path(__file__).parents[2] / "release/version-1/responses"
ROLES = {
    "reader": {"tools": {"deny": ["run_code"]}},
    "watched": {"tools": {"require_approval": ["run_code"]}},
    "thrifty": {"quotas": {"daily_tokens": 1000}},
    "cramped": {"quotas": {"storage": "20KiB"}},
}


@pytest.fixture(scope="module")
def server(make_server, model):
    with make_server(model=model.section, roles=ROLES) as server:
        yield server


def test_each_route_needs_the_owners_key(server, connect, model):
    owner = connect(server, key=server.key("owner"))
    response = ask(owner, model, Reply(code="1"), DONE)
    stranger, revoked = server.client("stranger"), server.client("revoked")
    server.revoke("revoked")
    for route in router.routes:
        [method], path = route.methods, route.path.format(id=response.id)
        body = {"json": {"input": "Go on.", "previous_response_id": response.id}} if method == "POST" else {}
        statuses = [
            each.request(method, path, **body).status_code for each in (server.client(), revoked, stranger)
        ]
        assert statuses == [401, 401, 400 if path.endswith(("compact", "input_tokens")) else 404], path
    assert stranger.get(f"/openai/v1/responses/{response.id}?stream=true").status_code == 404
    assert "/openai" not in stranger.get("/v1/openapi.json").text
    assert owner.responses.retrieve(response.id).output_text == "Done."

    server.revoke("owner")
    demoted = connect(server, key=server.key("owner", "watched"))
    for use in (demoted.responses.retrieve, demoted.responses.input_items.list):
        with pytest.raises(openai.PermissionDeniedError, match="only delete"):
            use(response.id)
    with pytest.raises(openai.PermissionDeniedError):
        ask(demoted, model, previous_response_id=response.id)
    demoted.responses.delete(response.id)


def test_a_history_with_anothers_ids_gives_nothing_of_theirs(server, connect, model):
    owner, stranger = connect(server), connect(server)
    first = ask(owner, model, Reply(code="x = 'hid' + 'den-word'; x"), DONE)
    history = [{"role": "user", "content": "Go on."}, *as_input(first), {"role": "user", "content": "And?"}]
    for client, is_owner in ((owner, True), (stranger, False)):
        ask(client, model, Reply(code="x"), DONE, input=history)
        assert ("hidden-word" in sent(model)) == is_owner
    with pytest.raises(openai.NotFoundError):
        ask(stranger, model, input=[{"type": "item_reference", "id": first.output[0].id}])
    with pytest.raises(openai.NotFoundError):
        ask(stranger, model, tools=[{"type": "code_interpreter", "container": first.output[0].container_id}])


@pytest.fixture(scope="module", params=[{}, {"share": "schema"}, {"redact": [r"AB-\d+"]}], ids=str)
def private(request, make_server, model, server):
    """A server with one of the privacy rules, or with none as the control, and that rule."""
    if not request.param:
        yield server, {}
        return
    with make_server(model=model.section, privacy=request.param) as other:
        yield other, request.param


@pytest.mark.parametrize("store", [True, False])
def test_the_privacy_rule_holds_for_a_history_that_is_sent_back(private, connect, model, store):
    server, rule = private
    client, history = (
        connect(server),
        with_file("Show it.", content=b"code,n\nAB-7731,1\nAB-7732,2\n"),
    )
    code = "text = open('sales.csv').read(); print(text)\n"
    code += "open('sales.csv', 'w').write(text.split('\\n', 1)[1] * 2)"
    first = ask(client, model, Reply(code=code), DONE, input=history, store=store, include=OUTPUTS)
    assert "AB-7731" in logs(first)
    assert ("AB-7731" in first.output_text) == ("share" in rule)
    ask(client, model, DONE, input=[*history, *as_input(first), {"role": "user", "content": "And?"}])
    assert ("AB-7731" in sent(model)) == (not rule)
    # The cell has made a value the name of a column.
    ask(client, model, DONE, tools=[{"type": "code_interpreter", "container": first.output[0].container_id}])
    assert ("AB-7731" in sent(model)) == (not rule)


def test_the_privacy_rule_holds_for_a_functions_output(private, connect, model):
    client, rule = connect(private[0]), private[1]
    call = {"type": "function_call", "call_id": "a", "name": "rate", "arguments": "{}"}
    history = [call, {"type": "function_call_output", "call_id": "a", "output": "AB-7731"}]
    ask(client, model, DONE, input=history, tools=[])
    assert ("AB-7731" in sent(model)) == (not rule)
    if "share" in rule:
        for fields in ({"tools": [RATE]}, {"text": {"format": {"type": "json_object"}}}):
            with pytest.raises(openai.BadRequestError, match=r"privacy\.share"):
                ask(client, model, **fields)


def test_the_policy_refuses(server, connect, model):
    with pytest.raises(openai.PermissionDeniedError, match="does not let you run code"):
        ask(connect(server, role="reader"), model)
    response = ask(connect(server, role="watched"), model, Reply(code="print(6 * 7)"), DONE, include=OUTPUTS)
    assert response.output[0].status == "failed"
    assert "approval" in logs(response)


def test_quotas(server, connect, model):
    client = connect(server, role="thrifty")
    ask(client, model, Reply(text="Done.", usage=(990, 10)), tools=[])
    with pytest.raises(openai.RateLimitError, match="daily_tokens"):
        ask(client, model, tools=[])
    client = connect(server, role="cramped")
    first, _ = (ask(client, model, DONE, tools=[]) for _ in range(2))
    with pytest.raises(openai.APIStatusError, match=r"quotas\.storage"):
        ask(client, model, tools=[])
    ask(client, model, DONE, tools=[], store=False)
    client.responses.delete(first.id)
    ask(client, model, DONE, tools=[])


def test_revoking_the_key_stops_work_in_the_background(server, connect, model):
    response = ask(connect(server, key=server.key("leaver")), model, Reply(code=ENDLESS), background=True)
    server.revoke("leaver")
    eventually(lambda: '"status": "cancelled"' in record_of(server, response).read_text(), 60)


def record_of(server, response):
    return server.home / "responses" / response.id.removeprefix("resp_") / "record.jsonl"


def test_restarts(make_server, connect, model):
    with make_server(model=model.section) as server:
        client = connect(server)
        first, old = ask(client, model, Reply(code="x = 6 * 71"), DONE), ask(client, model, DONE, tools=[])
        assert ask(client, model, Reply(code=ENDLESS), background=True).status == "in_progress"
        eventually(lambda: audited(server, "cell")[-1]["code"] == ENDLESS, 60)
        assert server.stop() == 0
        os.utime(record_of(server, old), (0, 0))
        server.start()
        with pytest.raises(openai.NotFoundError):
            client.responses.retrieve(old.id)
        assert audited(server, "deletion")[-1]["reason"] == "retention"
        second = ask(client, model, Reply(code="x"), DONE, previous_response_id=first.id, include=OUTPUTS)
        assert logs(second) == "426"

        killed = ask(client, model, Reply(breaks="silent"), background=True, tools=[])
        eventually(lambda: not model.script, 60)
        server.stop(signal.SIGKILL)
        policy = tomllib.loads(server.policy.read_text()) | {"privacy": {"share": "schema"}}
        server.policy.write_text(tomli_w.dumps(policy))
        server.start()
        assert client.responses.retrieve(killed.id).status == "failed"
        with pytest.raises(openai.PermissionDeniedError, match=r"privacy\.share"):
            ask(client, model, previous_response_id=second.id)


def test_the_first_format_opens_and_a_model_that_writes_fences_has_the_tool(make_server, connect, model):
    server = make_server(model=model.section | {"api": "fenced"})
    shutil.copytree(SAMPLE, server.home / "responses", copy_function=shutil.copy)
    [id] = (f"resp_{folder.name}" for folder in SAMPLE.iterdir())
    with server:
        client = connect(server, key=server.key("sample"))
        assert logs(client.responses.retrieve(id, include=OUTPUTS)) == "total 4425\n"
        replies = Reply(text="```python\nprint(5 * 5)\n```"), Reply(text="It was 4425, and is 25.")
        response = ask(client, model, *replies, previous_response_id=id, include=OUTPUTS)
        assert (logs(response), response.evidence_flags) == ("25\n", [])
        assert ask(client, model, replies[0], tools=[]).output_text == replies[0].text
        with pytest.raises(openai.BadRequestError, match="function tools with the model"):
            ask(client, model, tools=[RATE])
