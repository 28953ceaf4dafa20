"""Conversations over HTTP, on one server."""

import hashlib
import itertools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import filelock
import psutil
import pytest

from conversing import DONE, ENDLESS, KEY, Talk, audited, listed, until, used
from fumehood.models.scripted import Call, Reply
from fumehood.store.writer import ConversationWriter
from serving import refusal
from support import eventually

NAMES = (f"analyst-{number}" for number in itertools.count())
READ = "open('a.csv').read()"


@pytest.fixture(scope="module")
def server(make_server, model):
    roles = {
        "single": {"quotas": {"sandboxes": 1}},
        "blind": {"files": {"deny": ["a.csv"]}},
        "frugal": {"quotas": {"daily_tokens": 1000}},
        "cramped": {"quotas": {"storage": "100KiB"}, "files": {"max_count": 3}},
        "watched": {"tools": {"require_approval": ["run_code", "calculate", "get_current_time"]}},
    }
    with make_server(
        model=model.section,
        roles=roles,
        files={"deny": ["**/salaries*"]},
        tools={"allow": ["get_current_time"]},
        server={"warm_sandboxes": 0, "max_sandboxes": 3},
    ) as server:
        yield server


@pytest.fixture
def begin(server, model):
    model.script.clear()
    model.stalled.clear()
    model.hung_up.clear()
    return lambda role=None: Talk(server.client(next(NAMES), role), model)


def fumehood(server, *arguments):
    command = [sys.executable, "-m", "fumehood", *map(str, arguments)]
    done = subprocess.run(command, env=server.environment, cwd=server.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_an_analysis_from_upload_to_report(begin, server):
    talk = begin()
    assert talk.put("销售/一月.csv", b"n\n20\n22\n").json() == {"name": "销售/一月.csv", "size": 8}
    assert (talk.get().json()["title"], talk.turns) == ("", [])
    assert refusal(talk.get("/export")) == (409, "empty")
    assert used(talk.client)["sandboxes"] == 0

    code = "total = sum(map(int, open('销售/一月.csv').readlines()[1:]))\n"
    code += "open('sum.txt', 'w').write(str(total))\n"
    code += "display({'application/json': {'ratio': float('nan')}}, raw=True)\nprint(total)"
    replies = [Reply(text="Adding.", code=code), Reply(calls=[Call("calculate", {"expression": "6*7"})])]
    with talk.stream(*replies, Reply(text="It is 42."), question="总和是\n多少") as stream:
        seen = list(stream)
    kinds = list(dict.fromkeys(event["type"] for event in seen))
    assert [kind for kind in kinds if kind != "display"] == [
        *["accepted", "text", "code", "stdout", "result", "tool", "answer"]
    ]
    assert seen[-1]["answer"]["files"] == [{"name": "sum.txt", "size": 2}]

    answer = talk.ask(Reply(code="open('sum.txt', 'w').write(str(total + 1))"), DONE).json()
    assert (answer["text"], answer["limit"], answer["usage"]["steps"]) == ("Done.", None, 2)
    whole = talk.get()
    first = whole.json()["turns"][0]
    assert whole.json()["title"] == "总和是 多少"
    assert [step["type"] for step in first["steps"]] == ["words", "cell", "tool"]
    assert first["answer"]["claims"][0]["source"] in [step.get("id") for step in first["steps"]]
    assert talk.get("/files").json() == {
        "inputs": [{"name": "销售/一月.csv", "size": 8}],
        "outputs": [{"name": "sum.txt", "size": 2}],
    }
    assert (talk.get("/files/sum.txt").text, talk.get("/files/sum.txt", turn=0).text) == ("43", "42")
    assert talk.get("/files/销售/一月.csv").headers["content-disposition"].startswith("attachment")
    for missing in (talk.get("/files/sum.txt", turn=2), talk.get("/files/record.jsonl")):
        assert refusal(missing) == (404, "not_found")
    assert audited(server, "download")[-1]["name"] == "销售/一月.csv"

    exports = [talk.get("/export", format=format) for format in ("html", "notebook", "script")]
    assert all("It is" in export.text for export in exports)
    assert not any(str(server.folder) in reply.text for reply in [whole, *exports])
    assert refusal(talk.get("/export", format="markdown")) == (422, "invalid")

    assert talk.id in fumehood(server, "history")
    fumehood(server, "export", talk.id)
    assert json.loads(fumehood(server, "replay", talk.id, "--policy", server.policy, "--json"))["same"]

    assert talk.client.delete(talk.path).status_code == 204
    assert not (server.home / "conversations" / talk.id).exists()
    assert used(talk.client)["sandboxes"] == used(talk.client)["storage"] == 0
    assert (audited(server, "deletion")[-1]["conversation"], listed(talk.client)) == (talk.id, [])


def test_an_evicted_conversation_comes_back_with_what_was_uploaded_meanwhile(begin, model):
    talk = begin("single")
    talk.run("import os; os.mkdir('taken'); x = 41")
    with talk.stream(Reply(code=f"begun = 1\n{ENDLESS}")) as stream:
        until(stream, "stdout")
        other = Talk(talk.client, model)
        busy = other.client.post(f"{other.path}/ask", json={"question": "Hm?", "stream": True})
        assert refusal(busy) == (429, "sandboxes")
        talk.client.post(f"{talk.path}/interrupt")
    assert talk.put("a.csv", b"awake").status_code == 201
    assert other.ask(DONE).status_code == 200
    assert talk.put("taken", b"").status_code == talk.put("b.txt", b"asleep").status_code == 201

    result = talk.run(f"x + 1, {READ}, open('b.txt').read(), begun")
    assert (result["events"][:2], result["text"]) == (
        ["accepted", "waking"],
        "(42, 'awake', 'asleep', 1)",
    )
    assert "The file taken could not be attached" in model.last_question
    assert "Newly attached: a.csv" in model.last_question
    assert listed(talk.client) == [talk.id, other.id]
    assert listed(talk.client, limit=1, offset=1) == [other.id]


def test_a_corrected_file_replaces_the_old_one(begin, model):
    talk = begin()
    talk.put("a.csv", b"mistake" * 10_000)
    talk.put("a.csv", b"old")
    assert used(talk.client)["storage"] < 10_000
    assert talk.run(f"data = {READ}; open('out.txt', 'w').close(); data")["text"] == "'old'"
    assert "has changed" not in model.last_question

    talk.put("a.csv", b"old")
    talk.put("b.txt", b"more")
    result = talk.run("open('b.txt').read()")
    assert (result["text"], "waking" in result["events"]) == ("'more'", False)

    assert talk.put("a.csv", b"right").status_code == 201
    assert talk.run("data")["text"] == "'right'"
    assert "The file a.csv has changed" in model.last_question
    assert sorted(each["size"] for each in talk.get().json()["inputs"]) == [4, 5]
    assert (talk.get("/files/a.csv").text, talk.get("/files/a.csv", turn=0).text) == ("right", "old")
    assert refusal(talk.put("out.txt", b"x")) == (409, "exists")


def test_an_upload_can_be_taken_back_until_a_question_has_had_it(begin, server):
    talk = begin()

    def remove(name):
        return talk.client.delete(f"{talk.path}/files/{name}")

    for name, content in {"wrong.csv": b"private" * 10_000, "a.csv": b"twin", "twin.csv": b"twin"}.items():
        talk.put(name, content)
    assert remove("wrong.csv").status_code == remove("twin.csv").status_code == 204
    assert refusal(remove("wrong.csv")) == refusal(talk.get("/files/wrong.csv")) == (404, "not_found")
    assert used(talk.client)["storage"] < 10_000
    assert audited(server, "deletion")[-1]["name"] == "twin.csv"
    assert talk.run(f"import os; x = {READ}; open('out', 'w').close(); x")["text"] == "'twin'"

    talk.put("awake.csv", b"in the sandbox already")
    assert remove("awake.csv").status_code == 204
    assert talk.run("x, sorted(os.listdir())")["text"] == "('twin', ['a.csv', 'out'])"
    talk.put("a.csv", b"corrected")
    assert refusal(remove("a.csv")) == refusal(remove("out")) == (409, "used")
    assert talk.put("wrong.csv", b"right").status_code == 201
    assert talk.get("/files/wrong.csv").text == "right"


def test_names_that_look_the_same_are_one_file_and_case_tells_two_apart(begin):
    talk, whole, in_parts = begin(), "caf\u00e9.csv", "cafe\u0301.csv"
    talk.put(whole, b"old")
    assert talk.put(in_parts, b"new").json()["name"] == whole
    talk.put(whole.upper(), b"other")
    assert [each["name"] for each in talk.get().json()["inputs"]] == [whole, whole.upper()]
    assert talk.get(f"/files/{in_parts}").text == talk.get(f"/files/{whole}").text == "new"


def test_a_wait_for_the_counts_of_tokens_holds_up_nobody_else(begin, server):
    talk, other = begin(), begin()
    lock = filelock.FileLock(server.home / "daily-tokens.lock")
    with ThreadPoolExecutor() as threads, lock, talk.stream(DONE) as stream:
        until(stream, "text")
        waiting = threads.submit(used, talk.client)
        assert all(other.get().is_success for _ in range(20))
        # The server gives up on the lock after a while, and says so. Only that would free a blocked loop.
        assert "daily-tokens.json locked" not in server.log.read_text()
    assert waiting.result()["sandboxes"] <= 1


def test_a_large_upload_never_enters_the_servers_memory(begin, server):
    talk, piece, process = begin(), bytes(range(256)) * 4096, psutil.Process(server.process.pid)
    talk.ask(DONE)  # Loads the model's client.
    talk.put("large.bin", b"replaced below, so that the sandbox is rebuilt")
    before = highest = process.memory_info().rss
    with ThreadPoolExecutor() as threads:
        work = threads.submit(
            lambda: (
                talk.put("large.bin", itertools.repeat(piece, 128)),
                talk.run("import hashlib; hashlib.file_digest(open('large.bin', 'rb'), 'md5').hexdigest()"),
            )
        )

        def has_ended():
            nonlocal highest
            highest = max(highest, process.memory_info().rss)
            return work.done()

        eventually(has_ended, 120)
    assert work.result()[1]["text"] == repr(hashlib.md5(piece * 128).hexdigest())
    assert highest - before < 64 * 2**20
    talk.client.delete(talk.path)


def test_file_rules_and_storage_apply_at_upload(begin, server):
    talk = begin("cramped")
    for name in ("salaries.csv", ".env"):
        assert refusal(talk.put(name, b"x")) == (403, "denied")
    assert audited(server, "denial")[-1]["subject"] == ".env"
    assert refusal(talk.put("%2E%2E/up.csv", b"x")) == (400, "invalid")
    assert refusal(talk.put("large.bin", bytes(101 * 1024))) == (413, "storage")
    with ThreadPoolExecutor() as threads:
        replies = threads.map(lambda name: talk.put(name, name.encode()).status_code, "abcd")
        assert sorted(replies) == [201, 201, 201, 403]
    names = [each["name"] for each in talk.get().json()["inputs"]]
    assert refusal(talk.put(f"{names[0]}/inside", b"x")) == (400, "invalid")
    assert talk.put(names[0], b"replacing adds none").status_code == 201

    talk.run("open('out.bin', 'wb').write(bytes(101 * 1024))")
    assert refusal(talk.ask()) == refusal(talk.client.post("/v1/conversations")) == (413, "storage")
    talk.client.delete(talk.path)
    assert talk.client.post("/v1/conversations").status_code == 201


def requests_about(client, id):
    path = f"/v1/conversations/{id}"
    yield from (client.get(path + rest) for rest in ("", "/files", "/files/a.csv", "/export", "/suggestions"))
    yield client.post(f"{path}/run", json={"code": "1"})
    yield from (client.post(path + rest) for rest in ("/check", "/branch"))
    yield client.put(f"{path}/files/b.csv", content=b"x")
    yield client.delete(f"{path}/files/a.csv")
    yield from (client.post(f"{path}/ask", json={"question": "?", "stream": each}) for each in (True, False))


def test_only_the_owner_finds_it_and_only_by_its_whole_id(begin, server):
    talk, stranger = begin(), begin().client
    talk.put("a.csv", b"private")
    local = ConversationWriter(server.home / "conversations" / "0123456789ab")
    local.create(talk.client.get("/v1/me").json()["name"].removeprefix("key:"))
    local.close()
    wrong = ["last", talk.id[:11], f"{talk.id}%20", "0123456789ab"]
    for client, id in [(stranger, talk.id), *((talk.client, id) for id in wrong)]:
        path = f"/v1/conversations/{id}"
        replies = [*requests_about(client, id), client.post(f"{path}/interrupt"), client.delete(path)]
        assert set(map(refusal, replies)) == {(404, "not_found")}
    assert talk.id not in listed(stranger)
    assert talk.get("/files/a.csv").text == "private"


def test_a_conversation_keeps_its_role(begin, server, model):
    talk = Talk(server.client("moved", "watched"), model)
    talk.put("a.csv", b"private")

    def with_role(role):
        fumehood(server, "keys", "revoke", "moved")
        return server.client("moved", role)

    other = with_role("blind")
    assert set(map(refusal, requests_about(other, talk.id))) == {(403, "role")}
    assert listed(other) == [talk.id]

    talk.client = with_role(None)
    with talk.stream(Reply(code=READ), DONE) as stream:
        talk.client.post(f"/v1/approvals/{until(stream, 'approval')['id']}", json={"approved": True})
        assert until(stream, "result")["result"]["text"] == "'private'"


def test_stopping_ends_the_code_and_leaves_the_conversation_usable(begin):
    talk = begin()
    with talk.stream(Reply(code="x = 42"), Reply(code=ENDLESS)) as stream:
        until(stream, "stdout")
        (turn,) = talk.turns
        assert (turn["answer"], turn["steps"][-1]["status"]) == (None, "unfinished")
        assert talk.get("/export").status_code == 200
        assert refusal(talk.ask()) == refusal(talk.put("a.csv", b"x")) == (409, "busy")
        assert talk.client.post(f"{talk.path}/interrupt").status_code == 204
        assert until(stream, "answer")["answer"]["limit"] == "cancelled"
    with talk.stream(Reply(code=ENDLESS)) as stream:
        until(stream, "stdout")
    eventually(lambda: talk.turns[-1]["answer"])
    assert talk.turns[-1]["steps"][-1]["status"] == "cancelled"
    assert talk.run("x")["text"] == "42"

    with talk.stream(Reply(code=ENDLESS)) as stream:
        until(stream, "stdout")
        assert talk.client.delete(talk.path).status_code == 204
        assert until(stream, "answer")["answer"]["limit"] == "cancelled"
    assert (talk.get().status_code, used(talk.client)["sandboxes"]) == (404, 0)


def test_hanging_up_ends_the_models_stream_and_its_tokens_count(begin, model):
    talk = begin()
    with talk.stream(Reply(text="Let me think", breaks="stalls")) as stream:
        until(stream, "text")
    assert model.hung_up.wait(30)
    eventually(lambda: used(talk.client)["daily_tokens"] > 0)
    assert talk.ask(DONE).json()["text"] == "Done."


def test_stopping_while_it_is_restored_loses_nothing(begin, server, model):
    talk = begin()
    talk.put("a.csv", b"quick")
    talk.run(f"while {READ} == 'slow': pass")
    talk.run("x = 42")
    talk.put("a.csv", b"slow")
    asked = len(model.requests)
    cells = len(audited(server, "cell"))
    with talk.stream() as stream:
        eventually(lambda: len(audited(server, "cell")) > cells, 60)
        talk.client.post(f"{talk.path}/interrupt")
        assert until(stream, "answer")["answer"]["limit"] == "cancelled"
    assert (len(model.requests), len(talk.turns), used(talk.client)["sandboxes"]) == (asked, 2, 0)
    talk.put("a.csv", b"quick again")
    assert talk.run("x")["text"] == "42"


def test_approvals(begin):
    talk = begin("watched")
    calculating = Reply(calls=[Call("calculate", {"expression": "6*7"})])
    replies = [Reply(code="print(tools.get_current_time())"), calculating, Reply(code="print(1)"), DONE]
    asked = []
    with talk.stream(*replies) as stream:
        for event in stream:
            if event["type"] == "approval":
                asked.append(event["tool"])
                talk.client.post(f"/v1/approvals/{event['id']}", json={"approved": len(asked) < 4})
    assert asked == ["run_code", "get_current_time", "calculate", "run_code"]
    approved, direct, refused = talk.turns[0]["steps"]
    assert (approved["calls"][0]["ok"], direct["output"], refused["status"]) == (True, "42", "denied")

    talk.ask(Reply(code="print(1)"), DONE)
    assert '"stream": true' in talk.turns[1]["steps"][0]["error"]["message"]
    with talk.stream(Reply(code="print(1)")) as stream:
        until(stream, "approval")
        talk.client.post(f"{talk.path}/interrupt")
        assert until(stream, "answer")["answer"]["limit"] == "cancelled"


def test_questions_side_by_side_share_the_days_tokens(begin, model):
    talk = begin("frugal")
    with talk.stream(
        Reply(code="import time; print(1, flush=True); time.sleep(600)", usage=(500, 100))
    ) as held:
        until(held, "stdout")
        costly = Reply(calls=[Call("calculate", {"expression": "1"})], usage=(500, 100))
        answer = Talk(talk.client, model).ask(costly, costly).json()
    assert (answer["limit"], answer["usage"]["steps"]) == ("tokens", 1)
    assert "Today's tokens" in answer["text"]
    assert used(talk.client)["daily_tokens"] == 1200
    assert refusal(talk.ask()) == (429, "daily_tokens")


def test_a_failure_of_the_model_holds_no_key_and_no_command(begin):
    talk = begin()
    reply = talk.ask(Reply(code="x = 42", usage=(70, 7)), Reply(status=403, error=f"{KEY} is blocked"))
    assert refusal(reply) == (502, "model")
    assert "refused the API key" in reply.text
    assert not any(word in reply.text for word in (KEY, "fumehood setup", "OPENAI_"))
    assert (used(talk.client)["daily_tokens"], talk.turns[0]["answer"]) == (77, None)
    with talk.stream(Reply(status=500)) as stream:
        assert list(stream)[-1]["error"]["code"] == "model"
    assert talk.run("x")["text"] == "42"


def test_no_failure_of_the_model_shows_its_address_but_the_log_does(make_server, model):
    port = model.base_url.split(":")[2].removesuffix("/v1")
    quoting = f"No route to {model.base_url}/chat/completions (host='127.0.0.1', port={port})."
    settings = {"model": model.section | {"retries": 1}, "agent": {"max_steps": 1}}
    model.script.clear()
    with make_server(**settings, server={"warm_sandboxes": 0}) as server:
        talk, failing = Talk(server.client("ann"), model), [Reply(status=500, error=quoting)] * 2
        shown = [talk.ask(Reply(code="1"), *failing).text, talk.ask(*failing).text]
        with talk.stream(*failing) as stream:
            shown += [json.dumps(event) for event in stream if event["type"] in ("retry", "error")]
        shown += [talk.get().text, talk.client.get(f"/page/conversations/{talk.id}").text]
        shown += [talk.get("/export", format=format).text for format in ("html", "notebook", "script")]
    assert len(shown) == 9 and all("No route to" in text for text in shown)
    assert not any(
        part in text for text in shown for part in ("127.0.0.1", f":{port}", f"={port}", "/v1/chat")
    )
    assert f"{model.base_url} is busy" in server.log.read_text()


@pytest.mark.parametrize("question", ["", " \n", "x" * 50_001, 7], ids=["empty", "blank", "long", "number"])
def test_a_bad_question_costs_no_sandbox(begin, question):
    talk = begin()
    assert refusal(talk.ask(question=question)) == (422, "invalid")
    assert used(talk.client)["sandboxes"] == 0


def test_the_operator_deletes_one_and_another_is_damaged(begin, server, model):
    gone = begin()
    damaged = Talk(gone.client, model)
    fumehood(server, "history", "delete", gone.id)
    with (server.home / "conversations" / damaged.id / "record.jsonl").open("a") as record:
        record.write("not JSON\n")
    assert (gone.get().status_code, listed(gone.client)) == (404, [damaged.id])
    for reply in requests_about(damaged.client, damaged.id):
        assert "cannot be opened" in reply.text
        assert str(server.home) not in reply.text
    assert damaged.client.delete(damaged.path).status_code == 204


def test_an_upload_that_cannot_be_stored_is_refused(begin, server):
    talk = begin()
    contents = server.home / "conversations" / talk.id / "contents"
    contents.rmdir()
    contents.touch()
    assert refusal(talk.put("a.csv", b"x")) == (507, "disk")
    assert talk.get().json()["inputs"] == []
    contents.unlink()
    assert talk.put("a.csv", b"x").status_code == 201


def test_a_typed_answer(begin, model):
    talk = begin()

    def ask(output):
        return talk.client.post(f"{talk.path}/ask", json={"question": "How many?", "output": output})

    assert ask({"type": "count"}).status_code == 400 and talk.turns == []
    model.script += [Reply(code="6 * 7"), Reply(text="[42]")]
    answer = ask({"type": "array", "items": {"type": "integer"}}).json()
    assert (answer["value"], answer["unsupported"], len(answer["evidence"])) == ([42], [], 1)
    model.script += [DONE] * 3
    assert ask({"type": "array"}).json()["error"]["code"] == "output"
